"""Write a capture in which an attacker fills the sensor's tables. Read it as a file, and never replay it.

`arp`, `dhcp` and `dns` have a random MAC or name in each packet, at 100,000 packets a second. In `scanners`,
each source probes 50 ports of one host, with 100 sources active at a time.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from packets import SYN, build_pcap, build_tcp
from protocol_packets import CLIENT_MAC, build_arp_request, build_dhcp_request, build_dns_query

START_US = 1_700_000_000 * 10**6
FILE_HEADER_BYTES, RECORD_HEADER_BYTES = 24, 16
PORTS_PER_SCANNER, ACTIVE_SCANNER_COUNT = 50, 100


def split_bytes(values, dtype):
    return values.astype(dtype).view(np.uint8).reshape(len(values), -1)


# Each function returns a frame, the bytes to replace at some of its offsets, and the packet interval in µs.


def forge_arp(rng, count):
    macs, senders, targets = (rng.integers(256, size=(count, size), dtype=np.uint8) for size in (5, 3, 3))
    frame = build_arp_request(CLIENT_MAC, "10.0.0.2", "10.0.0.1")
    return frame, {7: macs, 23: macs, 29: senders, 39: targets}, 10


def forge_dhcp(rng, count):
    macs = rng.integers(256, size=(count, 5), dtype=np.uint8)
    return build_dhcp_request(CLIENT_MAC), {7: macs, 71: macs}, 10


def forge_dns(rng, count):
    labels = rng.integers(ord("a"), ord("z") + 1, size=(count, 24), dtype=np.uint8)
    return build_dns_query("10.0.0.2", "10.0.0.1", "a" * 24 + ".example.com"), {55: labels}, 10


def forge_scanners(rng, count):
    group, position = np.divmod(np.arange(count), PORTS_PER_SCANNER * ACTIVE_SCANNER_COUNT)
    port_index, member = np.divmod(position, ACTIVE_SCANNER_COUNT)
    scanner = group * ACTIVE_SCANNER_COUNT + member
    targets = rng.integers(0x0AC80000, 0x0AC90000, size=scanner.max() + 1)
    replacements = {
        26: split_bytes(0x0A010001 + scanner, ">u4"),
        30: split_bytes(targets[scanner], ">u4"),
        36: split_bytes(1 + port_index, ">u2"),
    }
    return build_tcp(("10.0.0.2", 50000), ("10.0.0.1", 80), SYN), replacements, 200


KINDS = {"arp": forge_arp, "dhcp": forge_dhcp, "dns": forge_dns, "scanners": forge_scanners}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("packet_count", type=int)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    frame, replacements, interval_us = KINDS[args.kind](np.random.default_rng(args.seed), args.packet_count)
    template = build_pcap([(0, frame)])
    records = np.tile(np.frombuffer(template, np.uint8, offset=FILE_HEADER_BYTES), (args.packet_count, 1))
    times = np.divmod(START_US + np.arange(args.packet_count) * interval_us, 10**6)
    records[:, :8] = split_bytes(np.column_stack(times), "<u4")
    for offset, values in replacements.items():
        start = RECORD_HEADER_BYTES + offset
        records[:, start : start + values.shape[1]] = values
    with args.output.open("wb") as output:
        output.write(template[:FILE_HEADER_BYTES])
        records.tofile(output)


if __name__ == "__main__":
    main()
