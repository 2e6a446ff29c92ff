"""The names of protocol numbers."""

from flowwarden.schema.protocols import ARP, ICMP, ICMP6, TCP, UDP

PROTOCOL_NAMES = {
    ICMP: "ICMP", 2: "IGMP", TCP: "TCP", UDP: "UDP", 41: "IPv6", 46: "RSVP", 47: "GRE",
    50: "ESP", 51: "AH", ICMP6: "IPv6-ICMP", 89: "OSPFIGP", 103: "PIM", 112: "VRRP", 132: "SCTP", ARP: "ARP",
}  # fmt: skip
"""IANA keywords, as in Suricata."""


def format_protocol(protocol: int) -> str:
    return PROTOCOL_NAMES.get(protocol, f"protocol {protocol}")
