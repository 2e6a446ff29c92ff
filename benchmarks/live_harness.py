"""Shared by the live benchmarks: isolated test hosts, a capture to replay, and process measurements."""

import os
import random
import re
import struct
import sys
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from flowwarden.common.resources import PROFILES

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from namespaces import SENSOR_ADDRESS, create_network, read_records, wait_until  # noqa: F401 (re-exported)
from packets import SYN, build_connection, build_pcap, build_rejected, build_tcp, build_udp, sort_by_time  # noqa: F401

CAPTURE_HELP = "an Ethernet pcap of untruncated packets within 127.0.0.0/8 (default: generated)"


@contextmanager
def create_linked_hosts():
    if os.geteuid():
        raise SystemExit("this needs root, to create network namespaces")
    with TemporaryDirectory() as directory, create_network(Path(directory)) as network:
        network.add_veth_pair()
        yield network


def start_daemon(network, profile):
    settings = yaml.safe_load((PROFILES / f"{profile}.yaml").read_text())
    return network.start_daemon(**settings)


def get_loopback_address(index):
    return str(ip_address("127.1.0.0") + index)


def build_scan(index):
    source = str(ip_address("127.255.0.1") + index)
    return source, [
        packet
        for port in range(1, 61)
        for packet in build_rejected(0, (source, 50000), ("127.255.255.2", port))
    ]


def prepare_capture(capture, directory):
    """Return `capture` after checking its addresses, or else a capture generated in `directory`."""
    if capture:
        _check_addresses(capture)
        return capture.resolve()
    rng, packets = random.Random(0), []
    for index in range(40_000):
        client, time = (get_loopback_address(rng.randrange(2000)), 1024 + index), index / 200
        server = get_loopback_address(5000 + rng.randrange(500))
        if index % 3:
            sizes = [rng.randint(80, 600), *[-1400] * int(rng.expovariate(1 / 20)), -rng.randint(1, 1400)]
            packets += build_connection(time, client, (server, 443), sizes)
        else:
            packets += [
                (time, build_udp(client, (server, 53), 40)),
                (time + 0.01, build_udp((server, 53), client, 120)),
            ]
    (directory / "load.pcap").write_bytes(build_pcap(sort_by_time(packets)))
    return directory / "load.pcap"


def _check_addresses(path):
    with path.open("rb") as file:
        is_safe = file.read(24)[::20] == b"\xd4\x01"
        while is_safe and (header := file.read(16)):
            frame = file.read(struct.unpack_from("<I", header, 8)[0])
            is_safe = frame[12:14] == b"\x08\x00" and frame[26:31:4] == b"\x7f\x7f"
    if not is_safe:
        raise SystemExit(f"{path} is not an Ethernet pcap with all its addresses in 127.0.0.0/8")


def build_replay_command(capture, seconds, *options):
    return [
        "tcpreplay",
        "--quiet",
        "--no-flow-stats",
        "-i",
        "eth0",
        "--loop=0",
        f"--duration={seconds}",
        *options,
        capture,
    ]


def get_sent_packet_count(network):
    return int(
        re.search(
            r"TX:.*\n\s*\d+\s+(\d+)", network.peer_host.run_command("ip", "-s", "link", "show", "eth0").stdout
        )[1]
    )


def get_cpu_seconds(process):
    return (
        sum(
            int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")
        )
        / 1e9
    )


def get_memory_megabytes(process, field="VmRSS"):
    """Resident memory includes the capture ring buffer."""
    return (
        int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6
    )
