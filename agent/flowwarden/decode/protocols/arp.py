"""ARP requests and replies for IPv4 over Ethernet (RFC 826)."""

import cython
from cython.cimports.flowwarden.decode.constants import ARP_MESSAGE_BYTES
from cython.cimports.flowwarden.decode.event_list import (
    COMPLETE,
    INCOMPLETE,
    INVALID,
    NEIGHBOR_EVENT,
    EventList,
    add_event,
)
from cython.cimports.flowwarden.decode.frame_bytes import (
    NO_OFFSET,
    FrameCursor,
    read_ipv4_address,
    read_mac,
    read_u16,
    read_u32,
    read_vlan_id,
)
from cython.cimports.flowwarden.schema.protocol_events import ARP_REPLY, ARP_REQUEST, NeighborEvent
from cython.cimports.libc.string import memset

IPV4_OVER_ETHERNET = cython.declare(cython.uint, 0x0800_06_04)  # the protocol type and both address lengths
REQUEST = cython.declare(cython.int, 1)
REPLY = cython.declare(cython.int, 2)
BROADCAST_MAC = cython.declare(cython.ulonglong, 0xFFFF_FFFF_FFFF)


@cython.cfunc
@cython.exceptval(-1, check=False)
def parse_arp(
    frame: cython.pointer[FrameCursor], offset: cython.int, events: cython.pointer[EventList]
) -> cython.int:
    """The hardware type is ignored, as some hosts accept any."""
    if offset + ARP_MESSAGE_BYTES > frame.captured_length:
        return INCOMPLETE
    if read_u32(frame, offset + 2) != IPV4_OVER_ETHERNET:
        return INVALID
    operation = read_u16(frame, offset + 6)
    if operation not in (REQUEST, REPLY):
        return COMPLETE
    event = cython.declare(NeighborEvent)
    memset(cython.address(event), 0, cython.sizeof(event))
    event.message_type = ARP_REQUEST if operation == REQUEST else ARP_REPLY
    event.claimed_mac, event.vlan_id = read_mac(frame, offset + 8), read_vlan_id(frame)
    read_ipv4_address(frame, offset + 14, cython.address(event.sender))
    read_ipv4_address(frame, offset + 24, cython.address(event.target))
    event.source_mac = read_mac(frame, frame.offsets.source_mac)
    event.destination_mac = read_mac(frame, frame.offsets.destination_mac)
    if frame.offsets.destination_mac == NO_OFFSET and frame.packet.is_link_broadcast:
        event.destination_mac = BROADCAST_MAC
    add_event(events, NEIGHBOR_EVENT, cython.address(event), cython.sizeof(event))
    return COMPLETE
