"""Decode a frame's link headers, and those inside its tunnels, down to its innermost IP packet.

Each `decode_*` function takes the offset of its header, fills the cursor's packet and returns an outcome.
"""

import cython
from cython.cimports.flowwarden.decode.constants import (
    ARP_FRAME,
    CISCO_HDLC_BROADCAST,
    CISCO_HDLC_UNICAST,
    DECODED,
    ETHERTYPE_ARP,
    ETHERTYPE_BRIDGED_ETHERNET,
    ETHERTYPE_IPV4,
    ETHERTYPE_IPV6,
    ETHERTYPE_MPLS,
    ETHERTYPE_MPLS_MULTICAST,
    ETHERTYPE_PPPOE,
    ETHERTYPE_QINQ,
    ETHERTYPE_QINQ_LEGACY,
    ETHERTYPE_VLAN,
    ETHERTYPE_VN_TAG,
    LLC_SNAP_PREFIX,
    MALFORMED,
    MAX_802_3_LENGTH,
    NFLOG_PAYLOAD,
    NOT_IP,
    PPP_ADDRESS,
    PPP_IPV4,
    PPP_IPV6,
    TRUNCATED,
    UNSUPPORTED_LINK,
)
from cython.cimports.flowwarden.decode.frame_bytes import (
    FrameCursor,
    HeaderOffsets,
    get_frame_bytes,
    read_u8,
    read_u16,
    read_u32,
)
from cython.cimports.flowwarden.decode.ip_layer import decode_ip_packet
from cython.cimports.flowwarden.decode.tunnels import (
    Payload,
    create_payload,
    find_tunnel_payload,
)
from cython.cimports.flowwarden.schema.records import (
    FRAGMENTED_TUNNEL,
    TCP,
    Packet,
)

from flowwarden.decode.link_types import Framing

MAX_TUNNEL_DEPTH = cython.declare(cython.int, 4)
# An Ethernet payload is padded to this size, and may be followed by a 4-byte checksum.
MIN_ETHERNET_PAYLOAD = cython.declare(cython.int, 46)

ETHERNET = cython.declare(cython.int, Framing.ETHERNET)
RAW_IP = cython.declare(cython.int, Framing.RAW_IP)
LOOPBACK = cython.declare(cython.int, Framing.LOOPBACK)
LINUX_SLL = cython.declare(cython.int, Framing.LINUX_SLL)
LINUX_SLL2 = cython.declare(cython.int, Framing.LINUX_SLL2)
PPP = cython.declare(cython.int, Framing.PPP)
NFLOG = cython.declare(cython.int, Framing.NFLOG)


@cython.cfunc
@cython.exceptval(-1, check=False)
def decode_link(frame: cython.pointer[FrameCursor], framing: cython.int, offset: cython.int) -> cython.int:
    if framing == ETHERNET:
        if offset < frame.captured_length:
            frame.packet.is_link_broadcast = read_u8(frame, offset) & 1
        frame.offsets.destination_mac, frame.offsets.source_mac = offset, offset + 6
        return decode_ethertype(frame, offset + 12, offset + 14)
    if framing == LINUX_SLL:
        read_cooked_header(frame, offset + 1, offset + 5)
        return decode_ethertype(frame, offset + 14, offset + 16)
    if framing == LINUX_SLL2:
        read_cooked_header(frame, offset + 10, offset + 11)
        return decode_ethertype(frame, offset, offset + 20)
    if framing == LOOPBACK:
        return decode_ip(frame, offset + 4)  # the address family's number differs between systems
    if framing == PPP:
        return decode_hdlc(frame, offset)
    if framing == NFLOG:
        return decode_nflog(frame, offset + 4)
    return decode_ip(frame, offset) if framing == RAW_IP else UNSUPPORTED_LINK


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def decode_ethertype(
    frame: cython.pointer[FrameCursor], type_offset: cython.int, offset: cython.int
) -> cython.int:
    while offset <= frame.captured_length:
        ethertype = read_u16(frame, type_offset)
        if ethertype in (ETHERTYPE_IPV4, ETHERTYPE_IPV6):
            return decode_ip(frame, offset)
        if ethertype == ETHERTYPE_ARP:
            frame.offsets.arp = offset
            return ARP_FRAME
        if ethertype in (ETHERTYPE_MPLS, ETHERTYPE_MPLS_MULTICAST):
            return decode_mpls(frame, offset)
        if ethertype == ETHERTYPE_PPPOE:
            return decode_ppp(frame, offset + 6)
        if ethertype in (ETHERTYPE_VLAN, ETHERTYPE_QINQ, ETHERTYPE_QINQ_LEGACY):
            frame.offsets.vlan_tag, type_offset, offset = offset, offset + 2, offset + 4
        elif ethertype == ETHERTYPE_VN_TAG:
            type_offset, offset = offset + 4, offset + 6
        elif (
            ethertype <= MAX_802_3_LENGTH
            and offset + 8 <= frame.captured_length
            and read_u32(frame, offset) >> 8 == LLC_SNAP_PREFIX
        ):
            type_offset, offset = offset + 6, offset + 8
        else:
            return NOT_IP
    return TRUNCATED


@cython.cfunc
@cython.exceptval(-1, check=False)
def decode_mpls(frame: cython.pointer[FrameCursor], offset: cython.int) -> cython.int:
    while offset + 5 <= frame.captured_length:
        is_bottom_of_stack = read_u8(frame, offset + 2) & 1
        offset += 4
        if is_bottom_of_stack:
            return decode_mpls_payload(frame, offset)
    return TRUNCATED


@cython.cfunc
@cython.exceptval(-1, check=False)
def decode_mpls_payload(frame: cython.pointer[FrameCursor], offset: cython.int) -> cython.int:
    """MPLS does not name its payload, and a MAC address can start like an IP header or a control word."""
    version: cython.int = read_u8(frame, offset) >> 4
    if version in (4, 6) and offset + 6 <= frame.captured_length:
        length: cython.int = read_u16(frame, offset + 2) if version == 4 else 40 + read_u16(frame, offset + 4)
        if length <= frame.wire_length - offset <= max(length, MIN_ETHERNET_PAYLOAD) + 4:
            return decode_ip(frame, offset)
    if version == 0:  # a pseudowire with a control word
        outcome = decode_tunnel(frame, create_payload(ETHERTYPE_BRIDGED_ETHERNET, offset + 4))
        if outcome in (DECODED, ARP_FRAME):
            return outcome
    outcome = decode_tunnel(frame, create_payload(ETHERTYPE_BRIDGED_ETHERNET, offset))
    return decode_ip(frame, offset) if outcome not in (DECODED, ARP_FRAME) and version in (4, 6) else outcome


@cython.cfunc
@cython.exceptval(-1, check=False)
def decode_hdlc(frame: cython.pointer[FrameCursor], offset: cython.int) -> cython.int:
    """PPP may omit the address and control bytes."""
    if offset >= frame.captured_length:
        return TRUNCATED
    address = read_u8(frame, offset)
    if address in (CISCO_HDLC_UNICAST, CISCO_HDLC_BROADCAST):
        return decode_ethertype(frame, offset + 2, offset + 4)
    return decode_ppp(frame, offset + 2 if address == PPP_ADDRESS else offset)


@cython.cfunc
@cython.exceptval(-1, check=False)
def decode_ppp(frame: cython.pointer[FrameCursor], offset: cython.int) -> cython.int:
    if offset + 2 > frame.captured_length:
        return TRUNCATED
    if read_u8(frame, offset) in (PPP_IPV4, PPP_IPV6):  # a compressed protocol field
        return decode_ip(frame, offset + 1)
    return decode_ip(frame, offset + 2) if read_u16(frame, offset) in (PPP_IPV4, PPP_IPV6) else NOT_IP


@cython.cfunc
@cython.exceptval(-1, check=False)
def decode_nflog(frame: cython.pointer[FrameCursor], offset: cython.int) -> cython.int:
    """Each attribute starts with its length and type, in the byte order of the capturing host."""
    while offset + 4 <= frame.captured_length:
        header = get_frame_bytes(frame, offset, 4)
        # The type's high byte holds only two flags, which shows the byte order.
        low_byte: cython.int = 0 if header[2] & 0x3F else 1
        if header[2 + low_byte] == NFLOG_PAYLOAD:
            return decode_ip(frame, offset + 4)
        length: cython.int = header[1 - low_byte] << 8 | header[low_byte]
        if length < 4:
            return MALFORMED
        offset += (length + 3) & ~3
    return TRUNCATED


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def decode_ip(frame: cython.pointer[FrameCursor], offset: cython.int) -> cython.int:
    outcome = decode_ip_packet(frame, offset)
    payload = cython.declare(Payload)
    if (
        outcome == DECODED
        and frame.packet.key.protocol != TCP
        and find_tunnel_payload(frame, cython.address(payload))
    ):
        decode_tunnel(frame, payload)
    return outcome


@cython.cfunc
@cython.exceptval(-1, check=False)
def decode_tunnel(frame: cython.pointer[FrameCursor], payload: Payload) -> cython.int:
    """Decode the encapsulated packet. On failure or for ARP, restore the outer packet."""
    outer_packet: Packet = frame.packet[0]
    outer_offsets: HeaderOffsets = frame.offsets
    frame.offsets.source_mac = payload.source_mac_offset
    frame.offsets.destination_mac = payload.destination_mac_offset
    ethertype, offset = payload.ethertype, payload.offset
    outcome: cython.int = NOT_IP
    frame.tunnel_depth += 1
    if frame.tunnel_depth <= MAX_TUNNEL_DEPTH:
        if ethertype == ETHERTYPE_BRIDGED_ETHERNET:
            outcome = decode_link(frame, ETHERNET, offset)
        elif ethertype in (ETHERTYPE_IPV4, ETHERTYPE_IPV6):
            outcome = decode_ip(frame, offset)
        elif ethertype == ETHERTYPE_MPLS:
            outcome = decode_mpls(frame, offset)
        elif ethertype == ETHERTYPE_ARP:
            frame.offsets.arp, outcome = offset, ARP_FRAME
    frame.tunnel_depth -= 1
    if outcome != DECODED:
        frame.packet[0] = outer_packet
        if outcome != ARP_FRAME:
            frame.offsets = outer_offsets
    elif outer_packet.is_first_fragment:
        frame.packet.is_first_fragment = FRAGMENTED_TUNNEL
    return outcome


@cython.cfunc
def read_cooked_header(
    frame: cython.pointer[FrameCursor], type_offset: cython.int, length_offset: cython.int
) -> cython.void:
    """Packet types 1 and 2 are broadcast and multicast. The source's link address follows its length."""
    if length_offset < frame.captured_length:
        frame.packet.is_link_broadcast = 1 <= read_u8(frame, type_offset) <= 2
        if read_u8(frame, length_offset) == 6:
            frame.offsets.source_mac = length_offset + 1
