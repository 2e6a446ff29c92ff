"""DHCP messages (RFC 2131), with the options that identify a client or redirect its traffic (RFC 2132)."""

import cython
from cython.cimports.flowwarden.decode.constants import DHCP_CLIENT_PORT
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
    read_ipv4_address,
    read_mac,
    read_u8,
    read_u32,
)
from cython.cimports.flowwarden.decode.protocols.dhcp import (
    CLASSLESS_ROUTES,
    CLIENT_FQDN,
    CLIENT_ID,
    DNS_SERVERS,
    END,
    HOST_NAME,
    MESSAGE_TYPE,
    MICROSOFT_CLASSLESS_ROUTES,
    OVERLOAD,
    PAD,
    REQUESTED_ADDRESS,
    ROUTERS,
    SERVER_ID,
    DhcpOptions,
)
from cython.cimports.flowwarden.decode.protocols.dhcp_event import (
    add_dhcp_event,
    read_host_label,
    read_host_name,
    start_dhcp_event,
)
from cython.cimports.flowwarden.schema.protocol_events import DhcpEvent
from cython.cimports.flowwarden.schema.records import Address

BOOT_REQUEST = cython.declare(cython.int, 1)
BOOT_REPLY = cython.declare(cython.int, 2)
SERVER_NAME_OFFSET = cython.declare(cython.int, 44)
FILE_OFFSET = cython.declare(cython.int, 108)
COOKIE_OFFSET = cython.declare(cython.int, 236)
MAGIC_COOKIE = cython.declare(cython.uint, 0x63825363)
DUID_CLIENT_ID = cython.declare(cython.int, 255)  # RFC 4361
FQDN_DNS_ENCODING = cython.declare(cython.int, 0x04)


@cython.cfunc
@cython.exceptval(-1, check=False)
def parse_dhcp(
    frame: cython.pointer[FrameCursor], offset: cython.int, events: cython.pointer[EventList]
) -> cython.int:
    if offset + COOKIE_OFFSET > frame.offsets.transport_end:
        return INVALID
    if offset < frame.captured_length and read_u8(frame, offset) not in (BOOT_REQUEST, BOOT_REPLY):
        return INVALID
    if (
        offset + COOKIE_OFFSET + 4 <= frame.captured_length
        and read_u32(frame, offset + COOKIE_OFFSET) != MAGIC_COOKIE
    ):
        return COMPLETE  # BOOTP
    event = cython.declare(DhcpEvent)
    start_dhcp_event(frame, cython.address(event), 4, DHCP_CLIENT_PORT)
    status: cython.int = INCOMPLETE
    if offset + 34 <= frame.captured_length:
        status = read_message(frame, offset, cython.address(event))
    add_dhcp_event(events, cython.address(event))
    return status


@cython.cfunc
@cython.exceptval(-1, check=False)
def read_message(
    frame: cython.pointer[FrameCursor], offset: cython.int, event: cython.pointer[DhcpEvent]
) -> cython.int:
    cookie_offset: cython.int = offset + COOKIE_OFFSET
    event.is_from_server = read_u8(frame, offset) == BOOT_REPLY
    event.transaction_id = read_u32(frame, offset + 4)
    event.client_mac = read_mac(frame, offset + 28) if read_u8(frame, offset + 2) >= 6 else 0
    read_first_address(frame, offset + 24, cython.address(event.relay))
    read_first_address(frame, offset + 16, cython.address(event.client_address))

    options = DhcpOptions(event=event, overload=0, fqdn_offset=0, fqdn_size=0)
    status = read_options(frame, cookie_offset + 4, frame.offsets.transport_end, cython.address(options))
    overload: cython.int = options.overload
    if overload & 1:
        status |= read_options(frame, offset + FILE_OFFSET, cookie_offset, cython.address(options))
    if overload & 2:
        status |= read_options(
            frame, offset + SERVER_NAME_OFFSET, offset + FILE_OFFSET, cython.address(options)
        )
    read_first_address(frame, offset + 12, cython.address(event.client_address))
    if options.fqdn_size and not event.host_name_length:
        read_fqdn(frame, options.fqdn_offset, options.fqdn_size, event)
    return status


@cython.cfunc
@cython.exceptval(-1, check=False)
def read_options(
    frame: cython.pointer[FrameCursor],
    offset: cython.int,
    end: cython.int,
    options: cython.pointer[DhcpOptions],
) -> cython.int:
    readable_end: cython.int = min(end, frame.captured_length)
    while offset < readable_end:
        code = read_u8(frame, offset)
        if code == END:
            return COMPLETE
        if code == PAD:
            offset += 1
            continue
        if offset + 2 > readable_end:
            return INCOMPLETE
        size = read_u8(frame, offset + 1)
        if offset + 2 + size > readable_end:
            return INCOMPLETE
        if size:
            read_option(frame, code, offset + 2, size, options)
        offset += 2 + size
    return COMPLETE if offset == end else INCOMPLETE


@cython.cfunc
def read_option(
    frame: cython.pointer[FrameCursor],
    code: cython.int,
    offset: cython.int,
    size: cython.int,
    options: cython.pointer[DhcpOptions],
) -> cython.void:
    """Of a repeated option, the first applies."""
    event = options.event
    if code == MESSAGE_TYPE:
        event.message_type = event.message_type or read_u8(frame, offset)
    elif code == OVERLOAD:
        options.overload = read_u8(frame, offset)
    elif code == HOST_NAME and not event.host_name_length:
        read_host_name(frame, offset, size, 0, event)
    elif code == CLIENT_FQDN and size > 3 and not options.fqdn_size:
        options.fqdn_offset, options.fqdn_size = offset, size
    elif code == CLIENT_ID and not event.client_id:
        # Without its prefix, a DUID has the same hash as in DHCPv6.
        prefix_size: cython.int = 5 if size > 5 and read_u8(frame, offset) == DUID_CLIENT_ID else 0
        event.client_id = hash_bytes(frame, offset + prefix_size, size - prefix_size)
    elif code in (CLASSLESS_ROUTES, MICROSOFT_CLASSLESS_ROUTES):
        read_routes(frame, offset, offset + size, event)
    elif size >= 4:
        if code == ROUTERS:
            read_first_address(frame, offset, cython.address(event.router))
        elif code == DNS_SERVERS:
            read_first_address(frame, offset, cython.address(event.dns_server))
        elif code == REQUESTED_ADDRESS:
            read_first_address(frame, offset, cython.address(event.client_address))
        elif code == SERVER_ID:
            read_first_address(frame, offset, cython.address(event.server_id))


@cython.cfunc
def read_routes(
    frame: cython.pointer[FrameCursor], offset: cython.int, end: cython.int, event: cython.pointer[DhcpEvent]
) -> cython.void:
    """RFC 3442: each route is a prefix length, the prefix's significant bytes and a router."""
    event.has_static_routes = True
    while offset + 5 <= end:
        prefix_length = read_u8(frame, offset)
        if not prefix_length and read_u32(frame, offset + 1):
            read_ipv4_address(frame, offset + 1, cython.address(event.router))
            return
        offset += 5 + (prefix_length + 7) // 8


@cython.cfunc
def read_fqdn(
    frame: cython.pointer[FrameCursor], offset: cython.int, size: cython.int, event: cython.pointer[DhcpEvent]
) -> cython.void:
    """RFC 4702. The host name is the first label."""
    if read_u8(frame, offset) & FQDN_DNS_ENCODING:
        read_host_label(frame, offset + 3, size - 3, event)
    else:
        read_host_name(frame, offset + 3, size - 3, ord("."), event)


@cython.cfunc
@cython.inline
def read_first_address(
    frame: cython.pointer[FrameCursor], offset: cython.int, address: cython.pointer[Address]
) -> cython.void:
    """Keep an `address` that is already set. 0.0.0.0 sets none."""
    if is_absent(address) and read_u32(frame, offset):
        read_ipv4_address(frame, offset, address)
