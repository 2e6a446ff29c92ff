"""IPv6 neighbour solicitations, neighbour advertisements and router advertisements (RFC 4861)."""

import cython
from cython.cimports.flowwarden.decode.constants import ICMP6_NEIGHBOR_ADVERTISEMENT
from cython.cimports.flowwarden.decode.event_list import (
    COMPLETE,
    INCOMPLETE,
    INVALID,
    NEIGHBOR_EVENT,
    ROUTER_EVENT,
    EventList,
    add_event,
    is_absent,
)
from cython.cimports.flowwarden.decode.frame_bytes import (
    NO_OFFSET,
    FrameCursor,
    read_ipv6_address,
    read_mac,
    read_u8,
    read_u16,
    read_u32,
    read_vlan_id,
)
from cython.cimports.flowwarden.schema.protocol_events import (
    NEIGHBOR_ADVERTISEMENT,
    NEIGHBOR_SOLICITATION,
    NeighborEvent,
    RouterEvent,
)
from cython.cimports.libc.string import memset

SOURCE_LINK_ADDRESS = cython.declare(cython.int, 1)
TARGET_LINK_ADDRESS = cython.declare(cython.int, 2)
PREFIX_INFORMATION = cython.declare(cython.int, 3)
MTU = cython.declare(cython.int, 5)
ROUTE_INFORMATION = cython.declare(cython.int, 24)  # RFC 4191
RECURSIVE_DNS_SERVER = cython.declare(cython.int, 25)  # RFC 8106
MULTICAST_MAC_PREFIX = cython.declare(cython.ulonglong, 0x3333_0000_0000)


@cython.cfunc
@cython.exceptval(-1, check=False)
def parse_neighbor_message(
    frame: cython.pointer[FrameCursor], offset: cython.int, events: cython.pointer[EventList]
) -> cython.int:
    if offset + 24 > frame.captured_length:
        return INCOMPLETE
    event, packet = cython.declare(NeighborEvent), frame.packet
    memset(cython.address(event), 0, cython.sizeof(event))
    event.sender, event.is_fragmented = packet.key.source, packet.is_first_fragment == 1
    event.hop_limit, event.vlan_id = read_u8(frame, frame.offsets.ip + 7), read_vlan_id(frame)
    read_ipv6_address(frame, offset + 8, cython.address(event.target))
    event.source_mac = read_mac(frame, frame.offsets.source_mac)
    event.destination_mac = read_mac(frame, frame.offsets.destination_mac)
    if frame.offsets.destination_mac == NO_OFFSET and packet.is_link_broadcast:
        event.destination_mac = MULTICAST_MAC_PREFIX | cython.cast(cython.uint, packet.key.destination.low)
    event.message_type, address_option = NEIGHBOR_SOLICITATION, SOURCE_LINK_ADDRESS
    if packet.icmp_type == ICMP6_NEIGHBOR_ADVERTISEMENT:
        event.message_type, address_option = NEIGHBOR_ADVERTISEMENT, TARGET_LINK_ADDRESS
        flags = read_u8(frame, offset + 4)
        event.is_router, event.is_solicited, event.is_override = flags >> 7, flags >> 6 & 1, flags >> 5 & 1
    offset += 24
    while size := get_option_size(frame, offset):
        if read_u8(frame, offset) == address_option and size == 8 and not event.claimed_mac:
            event.claimed_mac = read_mac(frame, offset + 2)
        offset += size
    event.claimed_mac = event.claimed_mac or event.source_mac
    add_event(events, NEIGHBOR_EVENT, cython.address(event), cython.sizeof(event))
    return get_options_status(frame, offset)


@cython.cfunc
@cython.exceptval(-1, check=False)
def parse_router_advertisement(
    frame: cython.pointer[FrameCursor], offset: cython.int, events: cython.pointer[EventList]
) -> cython.int:
    if offset + 8 > frame.captured_length:
        return INCOMPLETE
    event = cython.declare(RouterEvent)
    memset(cython.address(event), 0, cython.sizeof(event))
    event.source, event.source_mac = frame.packet.key.source, read_mac(frame, frame.offsets.source_mac)
    event.flags, event.router_lifetime = read_u8(frame, offset + 5), read_u16(frame, offset + 6)
    event.hop_limit, event.min_route_length = read_u8(frame, frame.offsets.ip + 7), 255
    event.is_fragmented, event.vlan_id = frame.packet.is_first_fragment == 1, read_vlan_id(frame)
    event.has_extension_header = offset != frame.offsets.ip + 40
    offset += 16
    while size := get_option_size(frame, offset):
        read_router_option(frame, offset, size, cython.address(event))
        offset += size
    event.claimed_mac = event.claimed_mac or event.source_mac
    add_event(events, ROUTER_EVENT, cython.address(event), cython.sizeof(event))
    return get_options_status(frame, offset)


@cython.cfunc
def read_router_option(
    frame: cython.pointer[FrameCursor],
    offset: cython.int,
    size: cython.int,
    event: cython.pointer[RouterEvent],
) -> cython.void:
    option = read_u8(frame, offset)
    if option == SOURCE_LINK_ADDRESS and size == 8 and not event.claimed_mac:
        event.claimed_mac = read_mac(frame, offset + 2)
    elif option == PREFIX_INFORMATION and size >= 32:
        if not event.prefix_count:
            event.prefix_length = min(read_u8(frame, offset + 2), 128)
            read_ipv6_address(frame, offset + 16, cython.address(event.prefix))
        event.prefix_count += event.prefix_count < 255
    elif option == MTU and not event.mtu:
        event.mtu = read_u32(frame, offset + 4)
    elif option == ROUTE_INFORMATION:
        event.min_route_length = min(event.min_route_length, read_u8(frame, offset + 2))
    elif option == RECURSIVE_DNS_SERVER and size >= 24 and is_absent(cython.address(event.dns_server)):
        read_ipv6_address(frame, offset + 8, cython.address(event.dns_server))


@cython.cfunc
@cython.exceptval(-1, check=False)
def get_option_size(frame: cython.pointer[FrameCursor], offset: cython.int) -> cython.int:
    """Return 0 unless a whole option, of at least 8 bytes, is readable."""
    if offset + 2 > frame.captured_length:
        return 0
    size: cython.int = 8 * read_u8(frame, offset + 1)
    return size if offset + size <= frame.captured_length else 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def get_options_status(frame: cython.pointer[FrameCursor], offset: cython.int) -> cython.int:
    """`offset` is the end of the last readable option."""
    if offset == frame.offsets.transport_end:
        return COMPLETE
    return INVALID if offset + 2 <= frame.captured_length and not read_u8(frame, offset + 1) else INCOMPLETE
