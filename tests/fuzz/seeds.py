"""The fuzzers' seed corpus. `python -m fuzz.seeds TARGET DIRECTORY` writes one target's seeds."""

import struct
import sys
from compression import bz2, gzip, lzma, zstd
from pathlib import Path

from fuzz.message_targets import MESSAGE_SEEDS
from fuzz.targets import FRAME_HEADER, LINK_TYPES
from packets import (
    build_ethernet,
    build_ip,
    build_pcap,
    build_pcapng,
    build_pcapng_block,
    build_ping,
    build_rejected,
)
from protocol_packets import CLIENT_MAC, build_arp_request, build_dns_query
from sensor.sample_frames import ENCAPSULATIONS, TRAFFIC
from traffic import IPV4, IPV6, build_password_guessing, build_port_scan, build_slow_connections


def _build_capture_seeds():
    packets, frame = TRAFFIC[::8], TRAFFIC[0][1]
    nanoseconds, offset = struct.pack("<HHB3x", 9, 1, 9), struct.pack("<HHq", 14, 8, 3600)
    rare_blocks = [
        build_pcapng_block(1, struct.pack("<HHI", 1, 0, 96) + nanoseconds + offset + bytes(4)),
        build_pcapng_block(2, struct.pack("<HHIIII", 1, 0, 0, 0, len(frame), len(frame)) + frame),
        build_pcapng_block(3, struct.pack("<I", len(frame)) + frame),
        build_pcapng_block(5, bytes(12)),
    ]
    captures = [build(packets, order=order) for build in (build_pcap, build_pcapng) for order in "<>"]
    return [
        *captures,
        *(gzip.compress(capture, level, mtime=0) for capture in captures[::2] for level in (0, 9)),
        *(module.compress(captures[0]) for module in (bz2, lzma, zstd)),
        build_pcap(packets, nanoseconds=True, snap=54),
        build_pcapng(packets) + b"".join(rare_blocks),
        build_pcapng(packets) + build_pcapng(packets, link=113, order=">"),
        *(
            build_pcapng([]) + build_pcapng_block(block_type, bytes(size))
            for block_type in (1, 2, 3, 6)
            for size in range(0, 24, 4)
        ),
    ]


def _encode_frames(packets, link_type=1):
    parts, previous_time = [], 0
    for time, frame in sorted(packets):
        step, captured, previous_time = round(((time - previous_time) * 10**6) ** (1 / 3)), frame[:180], time
        parts += [
            FRAME_HEADER.pack(LINK_TYPES.index(link_type), step, len(frame) - len(captured), len(captured)),
            captured,
        ]
    return b"".join(parts)


def _build_frame_seeds():
    extensions = b"\x2c" + bytes(7) + b"\x11\x00\x00\x01" + bytes(4) + bytes(8)
    seeds = [
        _encode_frames([(time, wrap(frame)) for time, frame in TRAFFIC[::8]], link_type)
        for link_type, wrap in ENCAPSULATIONS.values()
    ]
    messages = (
        build_arp_request(CLIENT_MAC, "10.0.0.1", "10.0.0.2"),
        build_dns_query("10.0.0.1", "10.0.0.2", "a.test"),
    )
    seeds += [
        _encode_frames([(0, wrap(frame)) for frame in messages], link_type)
        for link_type, wrap in ENCAPSULATIONS.values()
    ]
    seeds.append(_encode_frames([(0, build_ethernet(build_ip(IPV6.attacker, IPV6.victim, 0, extensions)))]))
    for hosts in (IPV4, IPV6):
        scenarios = [
            [
                (0, build_ping(hosts.attacker, hosts.victim)),
                (1, build_ping(hosts.victim, hosts.attacker, reply=True)),
            ],
            build_rejected(0, (hosts.attacker, 40000), (hosts.victim, 22)),
            build_port_scan(hosts, ports=range(1, 7), answered=False),
            build_password_guessing(hosts, count=1),
            build_slow_connections(hosts, 1, sends_slowly=False),
        ]
        seeds += map(_encode_frames, scenarios)
    return seeds


SEEDS = {"parser": _build_capture_seeds(), "decoder": _build_frame_seeds(), **MESSAGE_SEEDS}

if __name__ == "__main__":
    target, directory = sys.argv[1:]
    Path(directory).mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[target]):
        Path(directory, f"seed-{index}").write_bytes(seed)
