"""The signatures of attacks on ARP, neighbour discovery and DHCP."""

from msgspec.structs import replace

from flowwarden.common.time_units import HOUR_US
from flowwarden.schema.families import Severity
from flowwarden.schema.signatures import GroupBy, Signature

ARP_SPOOFING = Signature(
    id_offset=50,
    title="ARP spoofing",
    family="spoofing",
    severity=Severity.MEDIUM,
    group_by=GroupBy.SOURCE,
    count_label="forged claims",
    detector_label="protocol rules",
)
NEIGHBOR_SPOOFING = replace(ARP_SPOOFING, id_offset=51, title="Neighbour discovery spoofing")
ADDRESS_DENIAL = replace(
    ARP_SPOOFING, id_offset=52, title="Denial of duplicate address detection", count_label="addresses denied"
)
# A server speaks only when a client asks, which may be hours apart.
ROGUE_DHCP = replace(
    ARP_SPOOFING, id_offset=53, title="Rogue DHCP server", count_label="replies", idle_timeout_us=24 * HOUR_US
)
ROGUE_DHCP6 = replace(ROGUE_DHCP, id_offset=54, title="Rogue DHCPv6 server")
ROGUE_ROUTER = replace(
    ROGUE_DHCP, id_offset=55, title="Rogue router advertisement", count_label="advertisements"
)
ROUTER_KILL = replace(
    ARP_SPOOFING, id_offset=56, title="Forged withdrawal of a router", count_label="advertisements"
)
DHCP_STARVATION = replace(
    ARP_SPOOFING, id_offset=57, title="DHCP starvation", family="flood", count_label="forged clients"
)
DHCP6_STARVATION = replace(DHCP_STARVATION, id_offset=58, title="DHCPv6 starvation")
ARP_SWEEP = Signature(
    id_offset=59,
    title="ARP sweep",
    family="scan",
    severity=Severity.LOW,
    group_by=GroupBy.SOURCE,
    count_label="addresses asked for",
    detector_label="protocol rules",
    counts_hosts=True,
)
NEIGHBOR_SWEEP = replace(ARP_SWEEP, id_offset=60, title="Neighbour discovery sweep")
