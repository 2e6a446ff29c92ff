"""Build packets and capture files. A packet is a time in seconds and an Ethernet frame."""

import struct
from ipaddress import ip_address
from itertools import count

FIN, SYN, RST, PSH, ACK, URG = 1, 2, 4, 8, 16, 32
START_SECONDS = 1_700_000_000
MAC_ADDRESSES = bytes.fromhex("020000000002 020000000001")

_identifiers = count()


def build_ip(source, destination, protocol, payload):
    source, destination = ip_address(source), ip_address(destination)
    if source.version == 6:
        return (
            struct.pack(">IHBB", 6 << 28, len(payload), protocol, 64)
            + source.packed
            + destination.packed
            + payload
        )
    header = struct.pack(
        ">BBHHHBBH", 0x45, 0, 20 + len(payload), next(_identifiers) % 2**16, 0, 64, protocol, 0
    )
    return header + source.packed + destination.packed + payload


def build_ethernet(datagram):
    return MAC_ADDRESSES + (b"\x86\xdd" if datagram[0] >> 4 == 6 else b"\x08\x00") + datagram


def build_tcp(source, destination, flags, size=0, window=8192, sequence=None):
    """`source` and `destination` are (address, port). By default, the sequence number always advances."""
    sequence = next(_identifiers) if sequence is None else sequence
    header = struct.pack(">HHIIBBHHH", source[1], destination[1], sequence, 0, 0x50, flags, window, 0, 0)
    return build_ethernet(build_ip(source[0], destination[0], 6, header + bytes(size)))


def build_udp(source, destination, size=0, payload=b""):
    payload = payload or bytes(size)
    header = struct.pack(">HHHH", source[1], destination[1], 8 + len(payload), 0)
    return build_ethernet(build_ip(source[0], destination[0], 17, header + payload))


def build_ping(source, destination, reply=False):
    protocol, icmp_type = (58, 128 + reply) if ":" in source else (1, 0 if reply else 8)
    return build_ethernet(build_ip(source, destination, protocol, bytes([icmp_type]) + bytes(63)))


def build_icmp_error(source, destination, quoted_frame):
    """Port unreachable."""
    protocol, header = (58, b"\x01\x04") if ":" in source else (1, b"\x03\x03")
    return build_ethernet(build_ip(source, destination, protocol, header + bytes(6) + quoted_frame[14:62]))


def build_fragment(frame, offset, has_more):
    """Mark an IPv4 frame as the fragment at `offset` bytes."""
    return frame[:20] + struct.pack(">H", has_more << 13 | offset // 8) + frame[22:]


def build_handshake(time, client, server):
    return [
        (time, build_tcp(client, server, SYN)),
        (time + 0.001, build_tcp(server, client, SYN | ACK)),
        (time + 0.002, build_tcp(client, server, ACK)),
    ]


def build_connection(time, client, server, messages=(200, -900), pause=0.01):
    """Build a complete TCP connection. A negative size in `messages` is sent by the server."""
    packets = build_handshake(time, client, server)
    for size in messages:
        time += pause
        endpoints = (client, server) if size > 0 else (server, client)
        packets.append((time, build_tcp(*endpoints, PSH | ACK, abs(size))))
    teardown = [
        build_tcp(client, server, FIN | ACK),
        build_tcp(server, client, FIN | ACK),
        build_tcp(client, server, ACK),
    ]
    return packets + [(time + 0.003 * step, frame) for step, frame in enumerate(teardown, 1)]


def build_rejected(time, client, server):
    return [(time, build_tcp(client, server, SYN)), (time + 0.0001, build_tcp(server, client, RST | ACK))]


def sort_by_time(packets):
    return sorted(packets, key=lambda packet: packet[0])


def build_pcap(packets, link=1, order="<", nanoseconds=False, snap=None):
    parts = [
        struct.pack(order + "IHHiIII", 0xA1B23C4D if nanoseconds else 0xA1B2C3D4, 2, 4, 0, 0, 262144, link)
    ]
    for time, frame in packets:
        seconds, microseconds = divmod(round((START_SECONDS + time) * 10**6), 10**6)
        captured = frame[:snap]
        parts += [
            struct.pack(
                order + "IIII",
                seconds,
                microseconds * (1000 if nanoseconds else 1),
                len(captured),
                len(frame),
            ),
            captured,
        ]
    return b"".join(parts)


def build_pcapng_block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    return struct.pack(order + "II", kind, len(body) + 12) + body + struct.pack(order + "I", len(body) + 12)


def build_pcapng(packets, link=1, order="<"):
    parts = [
        build_pcapng_block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order),
        build_pcapng_block(1, struct.pack(order + "HHI", link, 0, 0), order),
    ]
    for time, frame in packets:
        high, low = divmod(round((START_SECONDS + time) * 10**6), 2**32)
        parts.append(
            build_pcapng_block(
                6, struct.pack(order + "IIIII", 0, high, low, len(frame), len(frame)) + frame, order
            )
        )
    return b"".join(parts)
