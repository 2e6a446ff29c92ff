"""DHCPv6 messages (RFC 8415). A relayed message is reported as the message that it encapsulates."""

import cython
from cython.cimports.flowwarden.decode.constants import DHCPV6_CLIENT_PORT
from cython.cimports.flowwarden.decode.event_list import (
    COMPLETE,
    INCOMPLETE,
    INVALID,
    EventList,
    is_absent,
)
from cython.cimports.flowwarden.decode.frame_bytes import (
    FrameCursor,
    hash_bytes,
    read_ipv6_address,
    read_mac,
    read_u8,
    read_u16,
    read_u32,
)
from cython.cimports.flowwarden.decode.protocols.dhcp_event import (
    add_dhcp_event,
    read_host_label,
    start_dhcp_event,
)
from cython.cimports.flowwarden.schema.protocol_events import DhcpEvent

RELAY_FORWARD = cython.declare(cython.int, 12)
RELAY_REPLY = cython.declare(cython.int, 13)
RELAY_HEADER_BYTES = cython.declare(cython.int, 34)
MAX_RELAY_DEPTH = cython.declare(cython.int, 9)  # hop counts 0 to HOP_COUNT_LIMIT

CLIENT_ID = cython.declare(cython.int, 1)
IA_NA = cython.declare(cython.int, 3)
IA_ADDRESS = cython.declare(cython.int, 5)
RELAY_MESSAGE = cython.declare(cython.int, 9)
DNS_SERVERS = cython.declare(cython.int, 23)
CLIENT_FQDN = cython.declare(cython.int, 39)

ETHERNET_DUID_LLT = cython.declare(cython.uint, 0x0001_0001)  # the DUID's type and hardware type
ETHERNET_DUID_LL = cython.declare(cython.uint, 0x0003_0001)


@cython.cfunc
@cython.exceptval(-1, check=False)
def parse_dhcpv6(
    frame: cython.pointer[FrameCursor], offset: cython.int, events: cython.pointer[EventList]
) -> cython.int:
    event = cython.declare(DhcpEvent)
    start_dhcp_event(frame, cython.address(event), 6, DHCPV6_CLIENT_PORT)
    status = read_message(frame, offset, cython.address(event))
    if event.message_type or (status == INCOMPLETE and frame.captured_length < frame.offsets.transport_end):
        add_dhcp_event(events, cython.address(event))
    return status


@cython.cfunc
@cython.exceptval(-1, check=False)
def read_message(
    frame: cython.pointer[FrameCursor], offset: cython.int, event: cython.pointer[DhcpEvent]
) -> cython.int:
    end: cython.int = frame.offsets.transport_end
    depth: cython.int = 0
    while is_readable(frame, offset + 4, end) and read_u8(frame, offset) in (RELAY_FORWARD, RELAY_REPLY):
        event.is_from_server, event.relay = read_u8(frame, offset) == RELAY_REPLY, event.source
        depth += 1
        if depth > MAX_RELAY_DEPTH:
            return INVALID
        option_offset = find_option(frame, offset + RELAY_HEADER_BYTES, end, RELAY_MESSAGE)
        if not option_offset:
            return INCOMPLETE
        read_ipv6_address(frame, offset + 2, cython.address(event.relay))
        offset, end = option_offset + 4, min(end, option_offset + 4 + read_u16(frame, option_offset + 2))
    if not is_readable(frame, offset + 4, end):
        return INCOMPLETE
    if depth and is_absent(cython.address(event.relay)):  # a relay on the link may omit its link address
        event.relay = event.source
    event.message_type, event.transaction_id = read_u8(frame, offset), read_u32(frame, offset) & 0xFFFFFF
    offset += 4
    while is_readable(frame, offset + 4, end):
        size = read_u16(frame, offset + 2)
        if not is_readable(frame, offset + 4 + size, end):
            break
        read_option(frame, read_u16(frame, offset), offset + 4, size, event)
        offset += 4 + size
    return COMPLETE if offset == end else INCOMPLETE


@cython.cfunc
def read_option(
    frame: cython.pointer[FrameCursor],
    code: cython.int,
    offset: cython.int,
    size: cython.int,
    event: cython.pointer[DhcpEvent],
) -> cython.void:
    if code == CLIENT_ID and size >= 4 and not event.client_id:
        event.client_id = hash_bytes(frame, offset, size)
        duid_type = read_u32(frame, offset)
        if (duid_type == ETHERNET_DUID_LLT and size == 14) or (duid_type == ETHERNET_DUID_LL and size == 10):
            event.client_mac = read_mac(frame, offset + size - 6)
    elif code == IA_NA and is_absent(cython.address(event.client_address)):
        option_offset = find_option(frame, offset + 12, offset + size, IA_ADDRESS)
        if option_offset and option_offset + 20 <= offset + size:
            read_ipv6_address(frame, option_offset + 4, cython.address(event.client_address))
    elif code == DNS_SERVERS and size >= 16 and is_absent(cython.address(event.dns_server)):
        read_ipv6_address(frame, offset, cython.address(event.dns_server))
    elif code == CLIENT_FQDN and not event.host_name_length:
        read_host_label(frame, offset + 1, size - 1, event)


@cython.cfunc
@cython.exceptval(-1, check=False)
def find_option(
    frame: cython.pointer[FrameCursor], offset: cython.int, end: cython.int, code: cython.int
) -> cython.int:
    """Return the offset of the option's header, or 0."""
    while is_readable(frame, offset + 4, end):
        if read_u16(frame, offset) == code:
            return offset
        offset += 4 + read_u16(frame, offset + 2)
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_readable(frame: cython.pointer[FrameCursor], field_end: cython.int, end: cython.int) -> cython.bint:
    return field_end <= end and field_end <= frame.captured_length
