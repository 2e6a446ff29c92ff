"""Convert a pcap of IPv4 over Ethernet into the benchmarks' other inputs. Never replay them on a network.

python benchmarks/convert_capture.py CONVERSION SOURCE.pcap OUTPUT
"""

import gzip
import heapq
import json
import shutil
import struct
import subprocess
import sys
from itertools import islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import packets
from traffic import IPV4, build_password_guessing, build_port_scan


def read_packets(path):
    with path.open("rb") as file:
        file.seek(24)
        while header := file.read(16):
            seconds, microseconds, size, _ = struct.unpack("<IIII", header)
            yield seconds - packets.START_SECONDS + microseconds / 1e6, file.read(size)


def write_capture(path, stream, encode=packets.build_pcap):
    header = encode([])
    with path.open("wb") as file:
        file.write(header)
        while chunk := list(islice(stream, 50_000)):
            file.write(encode(chunk)[len(header) :])


def make_frame_converter(transform_frame):
    return lambda source, output: write_capture(
        output, ((time, transform_frame(frame)) for time, frame in read_packets(source))
    )


def convert_to_ipv6(frame):
    header_length, prefix = 4 * (frame[14] & 15), b"\xfd" + bytes(11)
    length = max(int.from_bytes(frame[16:18]) - header_length, 0)
    ipv6_header = struct.pack(">IHBB", 6 << 28, length, frame[23], 64)
    return packets.build_ethernet(
        ipv6_header + prefix + frame[26:30] + prefix + frame[30:34] + frame[14 + header_length :]
    )


VXLAN_HEADERS = packets.build_udp(("127.0.0.1", 50000), ("127.0.0.2", 4789), payload=b"\x08" + bytes(7))


def make_colliding_key(frame):
    """Copy the source address and port to the destination, so that an XOR of the endpoints collides."""
    return convert_to_ipv6(frame[:30] + frame[26:30] + frame[34:36] * 2 + frame[38:])


def insert_attacks(source, output):
    attacks = build_port_scan(IPV4, gap=0.05) + build_password_guessing(
        IPV4._replace(attacker="192.168.1.67"), count=30
    )
    accelerated_attacks = sorted((time / 6 + 1, frame) for time, frame in attacks)
    write_capture(
        output, heapq.merge(read_packets(source), accelerated_attacks, key=lambda packet: packet[0])
    )


def compress_capture(source, output):
    with source.open("rb") as input_file, gzip.open(output, "wb", compresslevel=1) as output_file:
        shutil.copyfileobj(input_file, output_file)


def split_capture(source, output):
    output.mkdir()
    stream = read_packets(source)
    for index, chunk in enumerate(iter(lambda: list(islice(stream, 500)), [])):
        (output / f"{index:05}.pcap").write_bytes(packets.build_pcap(chunk))


def make_log_writer(megabytes):
    def write_log(_source, output):
        demo_output = subprocess.check_output([sys.executable, "-m", "flowwarden", "demo", "--json"])
        lines = [line for line in demo_output.splitlines(True) if json.loads(line)["event_type"] == "alert"]
        block = b"".join(lines) * 100
        with output.open("wb") as file:
            file.writelines([block] * (megabytes * 10**6 // len(block)))

    return write_log


CONVERSIONS = {
    "pcapng": lambda source, output: write_capture(output, read_packets(source), packets.build_pcapng),
    "gzip": compress_capture,
    "ipv6": make_frame_converter(convert_to_ipv6),
    "vxlan": make_frame_converter(lambda frame: VXLAN_HEADERS + frame),
    "colliding": make_frame_converter(make_colliding_key),
    "attacks": insert_attacks,
    "files": split_capture,
    "truncated": lambda source, output: write_capture(output, islice(read_packets(source), 20_000)),
    "log-100": make_log_writer(100),
    "log-1000": make_log_writer(1000),
}

if __name__ == "__main__":
    conversion, source, output = sys.argv[1:]
    CONVERSIONS[conversion](Path(source), Path(output))
