"""Guides for attacks on the local link: ARP, neighbour discovery, routers and DHCP."""

from msgspec.structs import replace

from flowwarden.triage.guides.guide import ISOLATE_DEVICE, LOCATE_MAC, Guide, Identity

# The ICMPv6 types of neighbour discovery. Offset 40 assumes no extension header.
_NEIGHBOR_FILTER = "(icmp6 and (ip6[40] == 135 or ip6[40] == 136))"
_ROUTER_FILTER = "(icmp6 and ip6[40] == 134) or (ip6 and (ip6[6] == 44 or ip6[6] == 60))"
_DHCP_FILTER = "udp port 67 or udp port 68"
_DHCP6_FILTER = "udp port 546 or udp port 547"

_SECOND_ROUTER = "A second router, or a Wi-Fi extender in router mode, is plugged in by one of its LAN ports."
_SHARED_CONNECTION = "A computer shares its connection, or runs virtual machines on a bridged network."
_ASSUME_INTERCEPTION = (
    "Until it stops, assume that unencrypted traffic is read. Accept no certificate warning."
)
_ENABLE_RA_GUARD = "Turn on RA guard, if your switch has it."

_SPOOFING = Guide(
    identity=Identity.SOURCE,
    benign_causes=(
        "Two devices have the same address, usually because one has a fixed address in the DHCP range.",
        "A parental-control or security box redirects traffic through itself in this way, by design.",
        "A failover pair or a sleep proxy answers for another device.",
    ),
    next_steps=(LOCATE_MAC, _ASSUME_INTERCEPTION, ISOLATE_DEVICE),
    capture_filter="arp",
)
_ROGUE_DHCP = Guide(
    identity=Identity.SOURCE,
    benign_causes=(
        _SECOND_ROUTER,
        "You turned on DHCP in a DNS filter, a NAS or a new router, and the old server still runs.",
        _SHARED_CONNECTION,
    ),
    next_steps=(
        LOCATE_MAC,
        "Turn off its DHCP server, or disconnect it. Then reconnect the devices that got its settings.",
        "Turn on DHCP snooping, if your switch has it.",
    ),
    capture_filter=_DHCP_FILTER,
)
_STARVATION = Guide(
    identity=Identity.SOURCE,
    benign_causes=(
        "A faulty device restarts in a loop, each time with a new random MAC.",
        "A host starts many short-lived containers or virtual machines, or tests the DHCP server.",
    ),
    next_steps=(
        "Find the switch port or Wi-Fi client that the requests come from, and disconnect it.",
        "Delete the unused leases in the DHCP server, so that real devices get an address.",
        "Look for a rogue DHCP server, which often follows this attack.",
    ),
    capture_filter=_DHCP_FILTER,
)
_SWEEP = Guide(
    identity=Identity.SOURCE,
    benign_causes=(
        "The router, a network app or home automation software lists the devices that are present.",
        "A set-up program searches for a printer, a camera or a NAS.",
    ),
    next_steps=(
        "Find out which program on the source does this.",
        "A sweep is often an intruder's first step: look for later incidents of the same device.",
    ),
    capture_filter="arp",
)

LAN_GUIDES = {
    50: _SPOOFING,
    51: replace(_SPOOFING, capture_filter=_NEIGHBOR_FILTER),
    52: Guide(
        identity=Identity.SOURCE,
        benign_causes=("A router, firewall or Wi-Fi bridge with proxy ARP answers for every address.",),
        next_steps=(
            LOCATE_MAC,
            "Turn off proxy ARP or proxy ND on it, or disconnect it. Until then, devices cannot join.",
        ),
        capture_filter=f"arp or {_NEIGHBOR_FILTER}",
    ),
    53: _ROGUE_DHCP,
    54: replace(
        _ROGUE_DHCP,
        next_steps=(
            *_ROGUE_DHCP.next_steps,
            "Windows prefers a DNS server from DHCPv6, even on an IPv4 network. If the server is not yours, "
            "change the passwords of the Windows users.",
        ),
        capture_filter=_DHCP6_FILTER,
    ),
    55: Guide(
        identity=Identity.SOURCE,
        benign_causes=("You added or replaced a router.", _SECOND_ROUTER, _SHARED_CONNECTION),
        next_steps=(
            LOCATE_MAC,
            "Turn off its router advertisements, or disconnect it.",
            _ASSUME_INTERCEPTION,
            _ENABLE_RA_GUARD,
        ),
        capture_filter=_ROUTER_FILTER,
    ),
    56: Guide(
        identity=Identity.SOURCE,
        benign_causes=(
            "The router's uplink keeps failing, or two programs on it advertise different settings.",
            "A security appliance cancels the advertisements of routers that it does not know.",
        ),
        next_steps=(
            "Look in the router's log for a lost uplink at this time.",
            "If it has none, find the switch port or Wi-Fi client that sends these, and disconnect it.",
            _ENABLE_RA_GUARD,
        ),
        capture_filter=_ROUTER_FILTER,
    ),
    57: _STARVATION,
    58: replace(_STARVATION, capture_filter=_DHCP6_FILTER),
    59: _SWEEP,
    60: replace(_SWEEP, capture_filter=_NEIGHBOR_FILTER),
}
