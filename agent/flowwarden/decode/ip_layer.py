"""Decode the IP and transport headers of one packet.

Each `decode_*` function takes the offset of its header, fills the cursor's packet and returns an outcome.
"""

import cython
from cython.cimports.flowwarden.decode.constants import (
    DECODED,
    IPV4_FRAGMENT_OFFSET,
    IPV4_MORE_FRAGMENTS,
    IPV6_AUTHENTICATION,
    IPV6_DESTINATION_OPTIONS,
    IPV6_FRAGMENT,
    IPV6_FRAGMENT_OFFSET,
    IPV6_HOP_BY_HOP,
    IPV6_MOBILITY,
    IPV6_ROUTING,
    MALFORMED,
    NOT_IP,
    TRUNCATED,
)
from cython.cimports.flowwarden.decode.frame_bytes import (
    FrameCursor,
    get_frame_bytes,
    load_be16,
    load_be32,
    read_ipv4_address,
    read_ipv6_address,
    read_u8,
    read_u16,
    read_u32,
)
from cython.cimports.flowwarden.schema.records import (
    ICMP,
    ICMP6,
    LATER_FRAGMENT,
    TCP,
    UDP,
    is_icmp_error,
)


@cython.cfunc
@cython.exceptval(-1, check=False)
def decode_ip_packet(frame: cython.pointer[FrameCursor], offset: cython.int) -> cython.int:
    if offset >= frame.captured_length:
        return TRUNCATED
    frame.offsets.ip = offset
    version = read_u8(frame, offset) >> 4
    if version == 4:
        return decode_ipv4(frame, offset)
    return decode_ipv6(frame, offset) if version == 6 else NOT_IP


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def decode_ipv4(frame: cython.pointer[FrameCursor], offset: cython.int) -> cython.int:
    if offset + 20 > frame.captured_length:
        return TRUNCATED
    header = get_frame_bytes(frame, offset, 20)
    header_length: cython.int = (header[0] & 15) * 4
    # Segmentation offload leaves the total length of an oversized packet at 0.
    total_length: cython.int = load_be16(header + 2) or frame.wire_length - offset
    if header_length < 20 or total_length < header_length:
        return MALFORMED
    read_ipv4_address(frame, offset + 12, cython.address(frame.packet.key.source))
    read_ipv4_address(frame, offset + 16, cython.address(frame.packet.key.destination))
    frame.packet.fingerprint = load_be16(header + 4)
    fragment = load_be16(header + 6)
    protocol: cython.int = LATER_FRAGMENT if fragment & IPV4_FRAGMENT_OFFSET else header[9]
    return decode_transport(
        frame, protocol, offset + header_length, total_length - header_length, fragment & IPV4_MORE_FRAGMENTS
    )


@cython.cfunc
@cython.exceptval(-1, check=False)
def decode_ipv6(frame: cython.pointer[FrameCursor], offset: cython.int) -> cython.int:
    if offset + 40 > frame.captured_length:
        return TRUNCATED
    read_ipv6_address(frame, offset + 8, cython.address(frame.packet.key.source))
    read_ipv6_address(frame, offset + 24, cython.address(frame.packet.key.destination))
    frame.packet.fingerprint = 0
    payload_length = read_u16(frame, offset + 4)
    end: cython.int = offset + 40 + payload_length if payload_length else frame.wire_length
    protocol: cython.int = read_u8(frame, offset + 6)
    is_fragment: cython.bint = False
    offset += 40
    while protocol in (
        IPV6_HOP_BY_HOP,
        IPV6_ROUTING,
        IPV6_FRAGMENT,
        IPV6_AUTHENTICATION,
        IPV6_DESTINATION_OPTIONS,
        IPV6_MOBILITY,
    ):
        if offset + 8 > frame.captured_length:
            return TRUNCATED
        length_field: cython.int = read_u8(frame, offset + 1)
        if protocol == IPV6_FRAGMENT:
            if read_u16(frame, offset + 2) & IPV6_FRAGMENT_OFFSET:
                frame.packet.fingerprint = read_u32(frame, offset + 4) + read_u16(frame, offset + 2)
                return decode_transport(frame, LATER_FRAGMENT, offset, 0, True)
            is_fragment, length_field = True, 0
        size: cython.int = (
            (length_field + 2) * 4 if protocol == IPV6_AUTHENTICATION else (length_field + 1) * 8
        )
        protocol, offset = read_u8(frame, offset), offset + size
    if offset > end:
        return MALFORMED
    return decode_transport(frame, protocol, offset, end - offset, is_fragment)


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def decode_transport(
    frame: cython.pointer[FrameCursor],
    protocol: cython.int,
    offset: cython.int,
    length: cython.int,
    is_fragment: cython.bint,
) -> cython.int:
    """Only TCP and UDP get ports and lengths."""
    packet = frame.packet
    frame.offsets.transport, frame.offsets.transport_end = offset, offset + length
    packet.key.protocol, packet.window, packet.is_first_fragment = protocol, 0, is_fragment != 0
    packet.key.source_port = packet.key.destination_port = packet.header_length = packet.payload_length = 0
    packet.flags, packet.icmp_type, packet.icmp_code = 0, 255, 0
    if protocol == TCP:
        return decode_tcp(frame, offset, length, is_fragment)
    if protocol == UDP:
        return decode_udp(frame, offset, length)
    if protocol in (ICMP, ICMP6) and offset + 4 <= frame.captured_length:
        decode_icmp(frame, offset)
    return DECODED


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def decode_tcp(
    frame: cython.pointer[FrameCursor], offset: cython.int, length: cython.int, is_fragment: cython.bint
) -> cython.int:
    packet = frame.packet
    if is_fragment and 8 <= length < 20 and offset + 8 <= frame.captured_length:
        # A scanner may fragment the header to hide its flags. The ports are still usable.
        packet.header_length, packet.fingerprint = length, read_u32(frame, offset + 4)
    elif offset + 16 > frame.captured_length:
        return TRUNCATED
    else:
        header = get_frame_bytes(frame, offset, 16)
        packet.header_length = (header[12] >> 4) * 4
        if packet.header_length < 20 or (packet.header_length > length and not is_fragment):
            return MALFORMED
        packet.flags, packet.window = header[13], load_be16(header + 14)
        packet.fingerprint = load_be32(header + 4) + load_be32(header + 8)
    return decode_ports(frame, offset, length)


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def decode_udp(frame: cython.pointer[FrameCursor], offset: cython.int, length: cython.int) -> cython.int:
    if offset + 8 > frame.captured_length:
        return TRUNCATED
    if length < 8:
        return MALFORMED
    frame.packet.header_length = 8
    frame.packet.fingerprint = frame.packet.fingerprint << 16 | read_u16(frame, offset + 6)
    return decode_ports(frame, offset, length)


@cython.cfunc
def decode_icmp(frame: cython.pointer[FrameCursor], offset: cython.int) -> cython.void:
    packet = frame.packet
    packet.icmp_type, packet.icmp_code = read_u8(frame, offset), read_u8(frame, offset + 1)
    packet.fingerprint = packet.fingerprint << 16 | read_u16(frame, offset + 2)
    if is_icmp_error(packet) and offset + 8 < frame.captured_length:
        offset += 8 + ((read_u8(frame, offset + 8) & 15) * 4 if packet.key.protocol == ICMP else 40)
        if offset + 4 <= frame.captured_length:
            packet.fingerprint = read_u32(frame, offset)


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def decode_ports(frame: cython.pointer[FrameCursor], offset: cython.int, length: cython.int) -> cython.int:
    ports = read_u32(frame, offset)
    frame.packet.key.source_port, frame.packet.key.destination_port = ports >> 16, ports & 0xFFFF
    frame.packet.payload_length = max(length - frame.packet.header_length, 0)
    return DECODED
