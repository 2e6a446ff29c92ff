"""Guides for scans and sweeps."""

from msgspec.structs import replace

from flowwarden.triage.guides.guide import ISOLATE_DEVICE, Guide, Identity

_SCANNER = "You, or a vulnerability scanner that you run, tested the network."
_CHECK_LOCAL_SOURCE = "If the source is one of your devices, find out which program did this."
_CHECK_EXPOSURE = (
    "If the source is on the internet, check that your router forwards only the ports that you need, and "
    "that UPnP has opened no others."
)

_PORT_SCAN = Guide(
    identity=Identity.HOST_PAIR,
    benign_causes=(
        _SCANNER,
        "The router's security feature, an antivirus program or a network app lists the services of devices.",
    ),
    next_steps=(_CHECK_LOCAL_SOURCE, _CHECK_EXPOSURE, "Turn off the target's services that nobody uses."),
)

SCAN_GUIDES = {
    1: _PORT_SCAN,
    2: Guide(
        identity=Identity.CLIENT_SERVICE,
        benign_causes=(
            "An app searches for a printer, a camera, a speaker or a NAS, often just after it was installed.",
            "Monitoring or home automation software checks which devices are present.",
            _SCANNER,
        ),
        next_steps=(
            _CHECK_LOCAL_SOURCE,
            "A search for ports 22, 23, 445 or 3389 is how worms spread: check the devices that offer them.",
            ISOLATE_DEVICE,
        ),
    ),
    3: Guide(
        identity=Identity.CLIENT_SERVICE,
        benign_causes=(
            "A peer-to-peer program, a game or a VPN app tries a long list of servers that are offline.",
            _SCANNER,
        ),
        next_steps=(
            "A camera, router or other appliance that searches the internet is very likely part of a botnet.",
            _CHECK_LOCAL_SOURCE,
            ISOLATE_DEVICE,
        ),
    ),
    4: Guide(
        identity=Identity.NONE,
        benign_causes=("Every public address is probed all day, by search engines, researchers and bots.",),
        next_steps=(
            "Nothing is needed, unless you expected a firewall to stop these probes before the sensor.",
            "Keep the services that the internet can reach up to date.",
        ),
        capture_filter="tcp[tcpflags] == tcp-syn or (ip6 and ip6[6] == 6 and ip6[53] == 2)",
    ),
    5: replace(
        _PORT_SCAN,
        benign_causes=(_SCANNER,),
        next_steps=(
            "Ordinary programs do not do this. " + _CHECK_LOCAL_SOURCE,
            "Let the target's firewall drop the IP protocols that it does not use.",
        ),
    ),
    30: replace(
        _PORT_SCAN,
        benign_causes=("A health check opens many short connections and sends nothing.", _SCANNER),
    ),
}
