"""Locate the packet that an IP, GRE or UDP tunnel encapsulates.

A tunnel's `find_*` function takes the offset of its header. A port number proves nothing, so every fixed
field of the header is validated too.
"""

import cython
from cython.cimports.flowwarden.decode.constants import (
    CAPWAP_DATA_PORT,
    ETHERTYPE_BRIDGED_ETHERNET,
    ETHERTYPE_ERSPAN,
    ETHERTYPE_ERSPAN_III,
    ETHERTYPE_IPV4,
    GENEVE_PORT,
    GRE,
    GTP_U_PORT,
    HP_ERM_PORT,
    IP_IN_IP,
    IPV6_IN_IP,
    LINUX_VXLAN_PORT,
    LLC_SNAP_PREFIX,
    TZSP_PORT,
    VXLAN_PORT,
)
from cython.cimports.flowwarden.decode.frame_bytes import NO_OFFSET, FrameCursor, read_u8, read_u16, read_u32
from cython.cimports.flowwarden.decode.tunnels import Payload, create_payload
from cython.cimports.flowwarden.schema.records import UDP

NO_PAYLOAD = cython.declare(Payload, Payload(0, 0, NO_OFFSET, NO_OFFSET))

GRE_ROUTING_OR_VERSION = cython.declare(cython.int, 0x4007)
GRE_SEQUENCE = cython.declare(cython.int, 0x1000)
ERSPAN_ETHERNET_FRAME = cython.declare(cython.int, 0)
ERSPAN_IP_FRAME = cython.declare(cython.int, 2)
VXLAN_VALID_ID = cython.declare(cython.int, 0x08)
GENEVE_CONTROL = cython.declare(cython.int, 0x80)
GTP_V1_USER_DATA = cython.declare(cython.int, 0x30FF)  # version 1, protocol type GTP, message type G-PDU
GTP_OPTIONAL_FIELDS = cython.declare(cython.int, 0x07)
GTP_EXTENSION = cython.declare(cython.int, 0x04)
TZSP_ETHERNET = cython.declare(cython.int, 1)
TZSP_WLAN = cython.declare(cython.int, 18)
TZSP_PADDING_TAG = cython.declare(cython.int, 0)
TZSP_END_TAG = cython.declare(cython.int, 1)
CAPWAP_NATIVE_FRAME = cython.declare(cython.int, 0x100)
CAPWAP_KEEP_ALIVE = cython.declare(cython.int, 0x08)
CAPWAP_WLAN_BINDING = cython.declare(cython.int, 1)
WLAN_DATA = cython.declare(cython.int, 0x08)  # protocol version 0, frame type 2
WLAN_QOS = cython.declare(cython.int, 0x80)
WLAN_TO_DS = cython.declare(cython.int, 0x01)
WLAN_FROM_DS = cython.declare(cython.int, 0x02)
WLAN_FOUR_ADDRESSES = cython.declare(cython.int, 0x03)
WLAN_HT_CONTROL = cython.declare(cython.int, 0x80)


@cython.cfunc
@cython.exceptval(-1, check=False)
def find_tunnel_payload(frame: cython.pointer[FrameCursor], payload: cython.pointer[Payload]) -> cython.int:
    """Return whether the cursor's packet encapsulates another, and if so, fill `payload`."""
    key, offset = cython.address(frame.packet.key), frame.offsets.transport
    if key.protocol == UDP and (
        key.source_port == CAPWAP_DATA_PORT
        or key.destination_port
        in (GTP_U_PORT, VXLAN_PORT, CAPWAP_DATA_PORT, GENEVE_PORT, HP_ERM_PORT, LINUX_VXLAN_PORT, TZSP_PORT)
    ):
        payload[0] = find_udp_payload(frame, offset)
    elif key.protocol in (IP_IN_IP, IPV6_IN_IP):
        payload[0] = create_payload(ETHERTYPE_IPV4, offset)
    elif key.protocol == GRE and offset + 4 <= frame.captured_length:
        payload[0] = find_gre_payload(frame, offset)
    else:
        return False
    return payload.ethertype != 0


@cython.cfunc
def find_gre_payload(frame: cython.pointer[FrameCursor], offset: cython.int) -> Payload:
    flags, ethertype = read_u16(frame, offset), read_u16(frame, offset + 2)
    if flags & GRE_ROUTING_OR_VERSION:  # source routing, or PPTP
        return NO_PAYLOAD
    offset += 4 + 4 * ((flags >> 15 & 1) + (flags >> 13 & 1) + (flags >> 12 & 1))  # checksum, key, sequence
    if ethertype == ETHERTYPE_ERSPAN:
        # Type II has a sequence number and a header; type I has neither.
        return create_payload(ETHERTYPE_BRIDGED_ETHERNET, offset + (8 if flags & GRE_SEQUENCE else 0))
    if ethertype == ETHERTYPE_ERSPAN_III:
        return find_erspan_iii_payload(frame, offset)
    if 0x8200 <= ethertype <= 0x8370 and ethertype % 16 == 0:  # Aruba uses one for each WLAN
        return find_wlan_payload(frame, offset)
    return create_payload(ethertype, offset)


@cython.cfunc
def find_erspan_iii_payload(frame: cython.pointer[FrameCursor], offset: cython.int) -> Payload:
    if offset + 12 > frame.captured_length:
        return NO_PAYLOAD
    flags = read_u16(frame, offset + 10)
    frame_type: cython.int = flags >> 10 & 31
    offset += 20 if flags & 1 else 12  # with or without the platform's subheader
    if frame_type == ERSPAN_IP_FRAME:
        return create_payload(ETHERTYPE_IPV4, offset)
    return (
        create_payload(ETHERTYPE_BRIDGED_ETHERNET, offset)
        if frame_type == ERSPAN_ETHERNET_FRAME
        else NO_PAYLOAD
    )


@cython.cfunc
def find_udp_payload(frame: cython.pointer[FrameCursor], offset: cython.int) -> Payload:
    if offset + 16 > frame.captured_length:  # the functions below read 8 bytes without a further check
        return NO_PAYLOAD
    source_port, port = read_u16(frame, offset), read_u16(frame, offset + 2)
    length: cython.int = read_u16(frame, offset + 4) - 8
    offset += 8
    if CAPWAP_DATA_PORT in (source_port, port):  # the controller replies to the access point's port
        payload = find_capwap_payload(frame, offset)
        if payload.ethertype:
            return payload
    if port in (VXLAN_PORT, LINUX_VXLAN_PORT) and read_u8(frame, offset) & VXLAN_VALID_ID:
        return create_payload(ETHERTYPE_BRIDGED_ETHERNET, offset + 8)
    if port == GENEVE_PORT:
        return find_geneve_payload(frame, offset)
    if port == GTP_U_PORT:
        return find_gtp_payload(frame, offset, length)
    if port == TZSP_PORT:
        return find_tzsp_payload(frame, offset)
    if port == HP_ERM_PORT:  # no field is fixed, so only the inner headers validate it
        return create_payload(ETHERTYPE_BRIDGED_ETHERNET, offset + 12)
    return NO_PAYLOAD


@cython.cfunc
def find_geneve_payload(frame: cython.pointer[FrameCursor], offset: cython.int) -> Payload:
    """RFC 8926."""
    version_and_length = read_u8(frame, offset)
    if version_and_length >> 6 or read_u8(frame, offset + 1) & GENEVE_CONTROL:
        return NO_PAYLOAD
    return create_payload(read_u16(frame, offset + 2), offset + 8 + 4 * version_and_length)


@cython.cfunc
def find_gtp_payload(frame: cython.pointer[FrameCursor], offset: cython.int, length: cython.int) -> Payload:
    """3GPP TS 29.281. `length` is that of the UDP payload."""
    if read_u16(frame, offset) & 0xF0FF != GTP_V1_USER_DATA or read_u16(frame, offset + 2) != length - 8:
        return NO_PAYLOAD
    flags = read_u8(frame, offset)
    offset += 12 if flags & GTP_OPTIONAL_FIELDS else 8
    # The last byte of each header is the type of the next extension header, or 0.
    while flags & GTP_EXTENSION and offset < frame.captured_length and read_u8(frame, offset - 1):
        word_count = read_u8(frame, offset)
        if not word_count:
            return NO_PAYLOAD
        offset += 4 * word_count
    return create_payload(ETHERTYPE_IPV4, offset)


@cython.cfunc
def find_tzsp_payload(frame: cython.pointer[FrameCursor], offset: cython.int) -> Payload:
    if read_u8(frame, offset) != 1 or read_u8(frame, offset + 1) > 1:  # version 1; received or transmitted
        return NO_PAYLOAD
    encapsulation = read_u16(frame, offset + 2)
    offset += 4
    while offset + 2 <= frame.captured_length:
        tag = read_u8(frame, offset)
        if tag == TZSP_END_TAG:
            if encapsulation == TZSP_ETHERNET:
                return create_payload(ETHERTYPE_BRIDGED_ETHERNET, offset + 1)
            return find_wlan_payload(frame, offset + 1) if encapsulation == TZSP_WLAN else NO_PAYLOAD
        offset += 1 if tag == TZSP_PADDING_TAG else 2 + read_u8(frame, offset + 1)
    return NO_PAYLOAD


@cython.cfunc
def find_capwap_payload(frame: cython.pointer[FrameCursor], offset: cython.int) -> Payload:
    """RFC 5415. The preamble is 0 unless the payload is encrypted."""
    preamble, flags = read_u8(frame, offset), read_u16(frame, offset + 2)
    header_length: cython.int = 4 * (read_u8(frame, offset + 1) >> 3)
    fragment_offset: cython.int = read_u16(frame, offset + 6) >> 3
    if preamble or header_length < 8 or fragment_offset or flags & CAPWAP_KEEP_ALIVE:
        return NO_PAYLOAD
    offset += header_length
    if not flags & CAPWAP_NATIVE_FRAME:
        return create_payload(ETHERTYPE_BRIDGED_ETHERNET, offset)
    return find_wlan_payload(frame, offset) if flags >> 9 & 31 == CAPWAP_WLAN_BINDING else NO_PAYLOAD


@cython.cfunc
def find_wlan_payload(frame: cython.pointer[FrameCursor], offset: cython.int) -> Payload:
    """An IEEE 802.11 data frame. Encrypted and aggregated ones have no SNAP header at this offset."""
    if offset + 2 > frame.captured_length:
        return NO_PAYLOAD
    frame_type, flags = read_u8(frame, offset), read_u8(frame, offset + 1)
    if frame_type & 15 != WLAN_DATA:  # Cisco's access points swap the two bytes
        frame_type, flags = flags, frame_type
    has_four_addresses: cython.bint = flags & WLAN_FOUR_ADDRESSES == WLAN_FOUR_ADDRESSES
    source_offset: cython.int = offset + (24 if has_four_addresses else 16 if flags & WLAN_FROM_DS else 10)
    destination_offset: cython.int = offset + (16 if flags & WLAN_TO_DS else 4)
    offset += 30 if has_four_addresses else 24
    if frame_type & WLAN_QOS:
        offset += 6 if flags & WLAN_HT_CONTROL else 2
    if frame_type & 15 != WLAN_DATA or offset + 8 > frame.captured_length:
        return NO_PAYLOAD
    if read_u32(frame, offset) >> 8 != LLC_SNAP_PREFIX:
        return NO_PAYLOAD
    return Payload(read_u16(frame, offset + 6), offset + 8, source_offset, destination_offset)
