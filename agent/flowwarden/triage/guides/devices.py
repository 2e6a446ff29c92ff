"""Guides for signs that a device is compromised, and for a new device."""

from flowwarden.triage.guides.guide import CHECK_DEVICE, ISOLATE_DEVICE, LOCATE_MAC, Guide, Identity

_CHECK_PEER = "Find out who owns the peer's domain or address, and whether the device's maker uses it."
_UPDATE = "A firmware update or a new app has brought a new cloud service."
_DNS_FILTER = "{source} and port 53"

DEVICE_GUIDES = {
    35: Guide(
        identity=Identity.CONVERSATION,
        benign_causes=("The device polls its maker's cloud service, or sends telemetry.",),
        next_steps=(_CHECK_PEER, CHECK_DEVICE, ISOLATE_DEVICE),
    ),
    36: Guide(
        identity=Identity.CONVERSATION,
        benign_causes=("Somebody uses a remote support or administration tool.",),
        next_steps=("Ask whether somebody worked on either host at this time.", CHECK_DEVICE, ISOLATE_DEVICE),
    ),
    37: Guide(
        identity=Identity.CONVERSATION,
        benign_causes=("The program or protocol is harmless, but unlike those that the model has learned.",),
        next_steps=(
            "Find out which program uses this port on the source.",
            "If many of these are harmless, `flowwarden calibrate` learns what is usual on your network.",
        ),
    ),
    70: Guide(
        identity=Identity.HOST_PAIR,
        benign_causes=(
            "An antivirus program or a web or mail filter sends its lookups under its maker's domain.",
            "A script measures DNS.",
        ),
        next_steps=(
            "Find out who owns the domain, and whether their software is on the device.",
            "If not, block the domain at your resolver, and treat the device's data as copied.",
            ISOLATE_DEVICE,
        ),
        capture_filter=_DNS_FILTER,
    ),
    71: Guide(
        identity=Identity.CONVERSATION,
        benign_causes=("You run a VPN over ICMP.", "A test tool sends pings of random sizes."),
        next_steps=(
            "Find the program that sends them, on whichever end is yours. On Linux, `ss -wp` shows it.",
            "If you do not know it, block ICMP to the peer, and disconnect the local device.",
        ),
    ),
    72: Guide(
        identity=Identity.SOURCE,
        benign_causes=(
            "A script or a DNS benchmark checks a list of domains.",
            "A filter resolves the names in its blocklist.",
        ),
        next_steps=(
            "If the source is a router or a resolver, its query log shows the real client and the names.",
            "Malware finds its operator in this way, so scan or reinstall the client.",
            ISOLATE_DEVICE,
        ),
        capture_filter=_DNS_FILTER,
    ),
    73: Guide(
        identity=Identity.CLIENT_SERVICE,
        benign_causes=(
            "Peer-to-peer software or a cryptocurrency node looks for peers on a fixed port.",
            "A monitor or a scan that you run has a long list of addresses.",
        ),
        next_steps=("Look up the port, and check whether such software is on the device.", ISOLATE_DEVICE),
    ),
    80: Guide(
        identity=Identity.HOST_PAIR,
        benign_causes=(
            _UPDATE,
            "You linked the device to a new service, such as a voice assistant or a VPN.",
        ),
        next_steps=(_CHECK_PEER, CHECK_DEVICE, ISOLATE_DEVICE),
    ),
    81: Guide(
        identity=Identity.HOST_PAIR,
        benign_causes=(
            "A first backup, a photo sync or a large file transfer.",
            "A video call, or somebody who watches a camera from outside.",
        ),
        next_steps=(
            "Ask whether somebody used the device at this time.",
            _CHECK_PEER,
            "If you cannot explain it, block the peer, disconnect the device, and treat its data as copied.",
        ),
    ),
    82: Guide(
        identity=Identity.HOST_PAIR,
        benign_causes=(_UPDATE, "Somebody uses a feature of the device for the first time."),
        next_steps=(
            _CHECK_PEER,
            "If the device's use has changed for good, `flowwarden devices relearn` gives it a new baseline.",
            "If it has other incidents too, treat it as compromised.",
        ),
    ),
    90: Guide(
        identity=Identity.SOURCE,
        benign_causes=(
            "You bought a device, or a guest joined the Wi-Fi.",
            "A known phone or laptop changed its private MAC, or moved between cable and Wi-Fi.",
        ),
        next_steps=(
            "If you know it, name it with `flowwarden devices rename`, or join it to its earlier entry with "
            "`flowwarden devices merge`.",
            LOCATE_MAC,
            "If it is not yours, change the Wi-Fi password.",
        ),
        capture_filter="{source}",
    ),
    91: Guide(
        identity=Identity.NONE,
        benign_causes=(
            "Many guests arrived, or many containers or virtual machines started.",
            "The sensor sees more of the network than before, as after a change of the mirror port.",
        ),
        next_steps=(
            "Look through the latest entries of `flowwarden devices`.",
            "Many without a name or traffic point to one device that keeps changing its MAC.",
        ),
        capture_filter="arp or udp port 67",
    ),
}
