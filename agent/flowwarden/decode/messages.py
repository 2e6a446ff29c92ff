"""Select the parser for a decoded frame's message, and limit the cursor to that message.

Each parser takes the offset of its message, adds what is readable to `events`, and returns COMPLETE,
INCOMPLETE or INVALID.
"""

import cython
from cython.cimports.flowwarden.decode.constants import (
    DHCP_CLIENT_PORT,
    DHCP_SERVER_PORT,
    DHCPV6_CLIENT_PORT,
    DHCPV6_SERVER_PORT,
    DNS_PORT,
    ICMP6_ECHO_REPLY,
    ICMP6_ECHO_REQUEST,
    ICMP6_NEIGHBOR_ADVERTISEMENT,
    ICMP6_NEIGHBOR_SOLICITATION,
    ICMP6_ROUTER_ADVERTISEMENT,
    ICMP_ECHO_REPLY,
    ICMP_ECHO_REQUEST,
    MDNS_PORT,
)
from cython.cimports.flowwarden.decode.event_list import COMPLETE, INCOMPLETE, INVALID, EventList
from cython.cimports.flowwarden.decode.frame_bytes import NO_OFFSET, FrameCursor, read_u8, read_u16
from cython.cimports.flowwarden.decode.messages import MALFORMED_MESSAGE, PARSED, TRUNCATED_MESSAGE
from cython.cimports.flowwarden.decode.protocols.arp import parse_arp
from cython.cimports.flowwarden.decode.protocols.dhcp import parse_dhcp
from cython.cimports.flowwarden.decode.protocols.dhcpv6 import parse_dhcpv6
from cython.cimports.flowwarden.decode.protocols.dns import parse_dns, parse_mdns
from cython.cimports.flowwarden.decode.protocols.echo import parse_echo
from cython.cimports.flowwarden.decode.protocols.neighbor_discovery import (
    parse_neighbor_message,
    parse_router_advertisement,
)
from cython.cimports.flowwarden.schema.records import ICMP, ICMP6, UDP


@cython.cfunc
@cython.exceptval(-1, check=False)
def parse_message(frame: cython.pointer[FrameCursor], events: cython.pointer[EventList]) -> cython.int:
    is_cut: cython.bint
    if frame.offsets.arp != NO_OFFSET:
        is_cut = frame.captured_length < frame.wire_length
        status = parse_arp(frame, frame.offsets.arp, events)
    else:
        is_cut = frame.captured_length < frame.offsets.transport_end or frame.packet.is_first_fragment
        frame.captured_length = min(frame.captured_length, frame.offsets.transport_end)
        parse = parse_udp if frame.packet.key.protocol == UDP else parse_icmp
        status = parse(frame, frame.offsets.transport, events)
    if status == COMPLETE:
        return PARSED
    return TRUNCATED_MESSAGE if status == INCOMPLETE and is_cut else MALFORMED_MESSAGE


@cython.cfunc
@cython.exceptval(-1, check=False)
def parse_udp(
    frame: cython.pointer[FrameCursor], offset: cython.int, events: cython.pointer[EventList]
) -> cython.int:
    source_port, port = frame.packet.key.source_port, frame.packet.key.destination_port
    # The destination port comes first, because a rogue server can choose any source port.
    if port in (DHCP_SERVER_PORT, DHCP_CLIENT_PORT):
        parse = parse_dhcp
    elif port in (DHCPV6_SERVER_PORT, DHCPV6_CLIENT_PORT):
        parse = parse_dhcpv6
    elif DNS_PORT in (port, source_port):
        parse = parse_dns
    elif source_port == MDNS_PORT:
        parse = parse_mdns
    else:
        return COMPLETE
    length = read_u16(frame, offset + 4)
    if length < 8:
        return INVALID
    frame.offsets.transport_end = offset + length
    frame.captured_length = min(frame.captured_length, offset + length)
    return parse(frame, offset + 8, events)


@cython.cfunc
@cython.exceptval(-1, check=False)
def parse_icmp(
    frame: cython.pointer[FrameCursor], offset: cython.int, events: cython.pointer[EventList]
) -> cython.int:
    protocol, icmp_type = frame.packet.key.protocol, frame.packet.icmp_type
    if protocol == ICMP and icmp_type in (ICMP_ECHO_REQUEST, ICMP_ECHO_REPLY):
        return parse_echo(frame, offset, events)
    if protocol != ICMP6 or read_u8(frame, frame.offsets.ip) >> 4 != 6:
        return COMPLETE
    if icmp_type in (ICMP6_ECHO_REQUEST, ICMP6_ECHO_REPLY):
        return parse_echo(frame, offset, events)
    if icmp_type in (ICMP6_NEIGHBOR_SOLICITATION, ICMP6_NEIGHBOR_ADVERTISEMENT):
        return parse_neighbor_message(frame, offset, events)
    if icmp_type == ICMP6_ROUTER_ADVERTISEMENT:
        return parse_router_advertisement(frame, offset, events)
    return COMPLETE
