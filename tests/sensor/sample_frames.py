"""Sample traffic, its encapsulations and byte mutations, for the decoder tests and the fuzzers."""

import struct

from hypothesis import strategies as st

from packets import MAC_ADDRESSES, build_connection, build_ethernet, build_ip, build_udp

TRAFFIC = [
    *build_connection(0, ("10.0.0.1", 40000), ("10.0.0.2", 80)),
    *build_connection(1, ("fd00::1", 40001), ("fd00::2", 443)),
    (2, build_udp(("10.0.0.1", 5353), ("10.0.0.2", 53), 40)),
]
TUNNEL_ENDPOINTS = ("192.0.2.1", "192.0.2.2")
VLAN_TAG = b"\x81\x00\x00\x05"
MPLS_HEADER = MAC_ADDRESSES + b"\x88\x47\x00\x02\x01\x40"
MUTATIONS = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=4)


def wrap_in_gre(flags, ethertype, payload):
    return build_ethernet(build_ip(*TUNNEL_ENDPOINTS, 47, struct.pack(">HH", flags, ethertype) + payload))


def wrap_in_vxlan(frame):
    return build_udp(
        (TUNNEL_ENDPOINTS[0], 50000), (TUNNEL_ENDPOINTS[1], 4789), payload=b"\x08" + bytes(7) + frame
    )


def wrap_in_pppoe(frame):
    return (
        MAC_ADDRESSES
        + b"\x88\x64\x11\x00\x00\x01\x00\x00\x00"
        + (b"\x21" if frame[12] == 8 else b"\x57")
        + frame[14:]
    )


def wrap_in_udp(port, payload, source_port=50000):
    return build_udp((TUNNEL_ENDPOINTS[0], source_port), (TUNNEL_ENDPOINTS[1], port), payload=payload)


def wrap_in_gtp(frame, flags=0x30, options=b"", message_type=255):
    payload = options + frame[14:]
    return wrap_in_udp(2152, struct.pack(">BBHI", flags, message_type, len(payload), 1) + payload)


def wrap_in_capwap(payload, flags=0, fragment_offset=0, ports=(5247, 50000)):
    header = struct.pack(">IHH", 4 << 19 | 1 << 9 | flags, 0, fragment_offset << 3) + bytes(8)
    return wrap_in_udp(ports[0], header + payload, ports[1])


def wrap_in_wlan(frame, frame_control=b"\x08\x01", header_size=24):
    return frame_control.ljust(header_size, b"\0") + b"\xaa\xaa\x03\x00\x00\x00" + frame[12:]


def wrap_in_nflog(frame, order):
    prefix = struct.pack(order + "HH", 9, 10) + b"drop\0\0\0\0"
    nested = struct.pack(order + "HH", 8, 0x8012) + bytes(4)
    return b"\x02\0\0\0" + prefix + nested + struct.pack(order + "HH", len(frame) - 10, 9) + frame[14:]


def wrap_in_ppp(frame):
    return (b"\x00\x21" if frame[12] == 8 else b"\x00\x57") + frame[14:]


ENCAPSULATIONS = {
    "vlan": (1, lambda frame: MAC_ADDRESSES + VLAN_TAG + frame[12:]),
    "qinq": (1, lambda frame: MAC_ADDRESSES + b"\x88\xa8\x00\x07" + VLAN_TAG + frame[12:]),
    "snap": (1, lambda frame: MAC_ADDRESSES + b"\x01\x00\xaa\xaa\x03\x00\x00\x00" + frame[12:]),
    "mpls": (1, lambda frame: MAC_ADDRESSES + b"\x88\x47\x00\x01\x00\x40\x00\x02\x01\x40" + frame[14:]),
    "pseudowire": (1, lambda frame: MAC_ADDRESSES + b"\x88\x47\x00\x02\x01\x40" + bytes(4) + frame),
    "pppoe": (1, wrap_in_pppoe),
    "padding": (1, lambda frame: frame + bytes(6)),
    "sll": (113, lambda frame: bytes(14) + frame[12:]),
    "sll2": (276, lambda frame: frame[12:14] + bytes(18) + frame[14:]),
    "raw": (101, lambda frame: frame[14:]),
    "null": (0, lambda frame: b"\x02\x00\x00\x00" + frame[14:]),
    "gre": (1, lambda frame: wrap_in_gre(0x2000, int.from_bytes(frame[12:14]), bytes(4) + frame[14:])),
    "gre bridge": (1, lambda frame: wrap_in_gre(0, 0x6558, frame)),
    "erspan 1": (1, lambda frame: wrap_in_gre(0, 0x88BE, frame)),
    "erspan 2": (1, lambda frame: wrap_in_gre(0x1000, 0x88BE, bytes(12) + frame)),
    "erspan 3": (1, lambda frame: wrap_in_gre(0x1000, 0x22EB, bytes(15) + b"\x01" + bytes(8) + frame)),
    "vxlan": (1, wrap_in_vxlan),
    "ip in ip": (
        1,
        lambda frame: build_ethernet(build_ip(*TUNNEL_ENDPOINTS, 4 if frame[12] == 8 else 41, frame[14:])),
    ),
    "geneve": (1, lambda frame: wrap_in_udp(6081, b"\x00\x00\x65\x58" + bytes(4) + frame)),
    "geneve ip, options": (
        1,
        lambda frame: wrap_in_udp(6081, b"\x02\x40" + frame[12:14] + bytes(12) + frame[14:]),
    ),
    "gtp-u": (1, wrap_in_gtp),
    "gtp-u sequence": (1, lambda frame: wrap_in_gtp(frame, 0x32, b"\0\1\0\x85")),
    "gtp-u extensions": (1, lambda frame: wrap_in_gtp(frame, 0x34, b"\0\0\0\x85\1\0\0\x40\2" + bytes(7))),
    "tzsp": (1, lambda frame: wrap_in_udp(37008, b"\1\0\0\1\1" + frame)),
    "tzsp tags": (1, lambda frame: wrap_in_udp(37008, b"\1\0\0\1\0\x29\2\1\1\1" + frame)),
    "tzsp 802.11": (1, lambda frame: wrap_in_udp(37008, b"\1\0\0\x12\1" + wrap_in_wlan(frame))),
    "capwap": (1, wrap_in_capwap),
    "capwap from controller": (1, lambda frame: wrap_in_capwap(frame, ports=(50000, 5247))),
    "capwap 802.11": (1, lambda frame: wrap_in_capwap(wrap_in_wlan(frame), 0x100)),
    "capwap 802.11 swapped": (1, lambda frame: wrap_in_capwap(wrap_in_wlan(frame, b"\x01\x88", 26), 0x100)),
    "hp erm": (1, lambda frame: wrap_in_udp(7932, bytes(12) + frame)),
    "vn-tag": (1, lambda frame: MAC_ADDRESSES + b"\x89\x26\0\0\0\1\x81\0\0\5" + frame[12:]),
    "aruba": (1, lambda frame: wrap_in_gre(0, 0x8200, wrap_in_wlan(frame, b"\x88\x01", 26))),
    "aruba four addresses, ht": (
        1,
        lambda frame: wrap_in_gre(0, 0x8370, wrap_in_wlan(frame, b"\x88\x83", 36)),
    ),
    "erspan 3 ip": (1, lambda frame: wrap_in_gre(0, 0x22EB, b"\x20" + bytes(9) + b"\x08\x00" + frame[14:])),
    **{
        f"mpls ethernet, mac {first_byte:02x}": (
            1,
            lambda frame, byte=first_byte: MPLS_HEADER + bytes([byte]) + frame[1:],
        )
        for first_byte in (0x00, 0x48, 0x60, 0xAC)
    },
    "mpls ip, trailer": (1, lambda frame: MPLS_HEADER + frame[14:] + bytes(16)),
    "nflog little-endian": (239, lambda frame: wrap_in_nflog(frame, "<")),
    "nflog big-endian": (239, lambda frame: wrap_in_nflog(frame, ">")),
    "ppp": (9, wrap_in_ppp),
    "ppp compressed protocol": (9, lambda frame: wrap_in_ppp(frame)[1:]),
    "ppp address and control": (9, lambda frame: b"\xff\x03" + wrap_in_ppp(frame)),
    "ppp in hdlc": (50, lambda frame: b"\xff\x03" + wrap_in_ppp(frame)),
    "cisco hdlc": (104, lambda frame: b"\x0f\x00" + frame[12:]),
}


def mutate_bytes(content, mutations, length):
    content = bytearray(content)
    for offset, value in mutations:
        content[offset % len(content)] = value
    return bytes(content[:length])
