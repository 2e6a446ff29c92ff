"""ICMP tunnels and shells, and the uses of ping that resemble them."""

import random

import pytest

from protocol_packets import build_arp_reply, build_echo
from sensor.covert_attacks import CLIENT, PEER, build_echo_exchanges, build_ip_over_icmp
from sensor_runner import analyze_packets

RANDOM_SIZES = random.Random(0).choices(range(8, 1400), k=600)
MTU_SEARCH = [736, 1104, 1288, 1380, 1426, 1449, 1437, 1431, 1434, 1432, 1433]


def build_shell():
    """As icmpsh: empty polls, a command in a reply, and its output in requests of up to 64 bytes."""
    sizes = []
    for command_size, output_size in [(7, 21), (9, 50), (4, 33), (13, 8), (18, 41), (11, 60)]:
        sizes += [(0, 0)] * 50 + [(0, command_size), (64, 0), (64, 0), (output_size, 0)]
    return build_echo_exchanges(sizes, 0.2)


TUNNELS = {
    "IP over ICMP": build_ip_over_icmp,
    "shell": build_shell,
    "the server's kernel replies too": lambda: build_echo_exchanges(
        [(60, 60, size) for size in RANDOM_SIZES[:40]]
    ),
    "replies without requests": lambda: build_echo_exchanges(
        [(60, 60)] + [(None, size) for size in RANDOM_SIZES[:60]]
    ),
    "both hosts send requests": lambda: (
        build_echo_exchanges([(size, size) for size in RANDOM_SIZES[:60]], 1, CLIENT, PEER, 0)
        + build_echo_exchanges([(size, size) for size in RANDOM_SIZES[60:120]], 2, PEER, CLIENT, 0)
    ),
    "one sequence number and no replies": lambda: build_echo_exchanges(
        [(size,) for size in RANDOM_SIZES[:80]], sequence_step=0
    ),
}
PINGS = {
    "large ping": lambda: build_echo_exchanges([(1400, 1400)] * 300, 0.2),
    "unanswered ping": lambda: build_echo_exchanges([(1000,)] * 300),
    "monitor with one sequence number": lambda: build_echo_exchanges([(56, 56)] * 300, sequence_step=0),
    "duplicate replies": lambda: build_echo_exchanges([(size, size, size) for size in RANDOM_SIZES]),
    "a host that truncates": lambda: build_echo_exchanges([(size, min(size, 68)) for size in RANDOM_SIZES]),
    "a host that pads": lambda: build_echo_exchanges([(0, 18)] * 300),
    "fragments under unequal MTUs": lambda: build_echo_exchanges([(1392, 1472)] * 300),
    "repeated MTU search by a script": lambda: build_echo_exchanges(
        [(size, size) if size <= 1432 else (size,) for size in MTU_SEARCH * 40], 10, sequence_step=0
    ),
    "size sweep by a script": lambda: build_echo_exchanges(
        [(size,) for size in range(1500, 1000, -2)], sequence_step=0
    ),
    "mtr with random sizes": lambda: build_echo_exchanges(
        [(size, size) if index % 8 == 7 else (size,) for index, size in enumerate(RANDOM_SIZES)], 0.1
    ),
    "random sizes in a lossy capture": lambda: build_echo_exchanges(
        [(size if index % 7 else None, size) for index, size in enumerate(RANDOM_SIZES)]
    ),
    "only the replies are captured": lambda: build_echo_exchanges([(None, size) for size in RANDOM_SIZES]),
}


@pytest.mark.parametrize("name", TUNNELS)
def test_a_tunnel_is_one_incident(name):
    assert analyze_packets(TUNNELS[name]()).incidents == [("tunnel", CLIENT, PEER)]


def test_the_summary_gives_sizes_that_were_exchanged_over_ipv6():
    packets = build_echo_exchanges([(size, 1500) for size in RANDOM_SIZES[:30]], 1, "fd00::10", "2001:db8::1")
    alert = analyze_packets(packets).alerts[0]
    assert (alert["src_ip"], alert["proto"], alert["icmp_type"]) == ("fd00::10", "IPv6-ICMP", 128)
    endings = tuple(f"a reply of 1,500 bytes answered a request of {size:,}." for size in RANDOM_SIZES[:30])
    assert alert["alert"]["context"]["summary"].endswith(endings)


@pytest.mark.parametrize("name", PINGS)
def test_a_ping_raises_no_alert(name):
    assert analyze_packets(PINGS[name]()).incidents == []


def test_a_ping_monitor_whose_replies_are_not_captured_is_no_sweep():
    hosts = {number: f"192.168.70.{number}" for number in range(100, 160)}
    pings = [(1 + number / 100, build_echo(CLIENT, host)) for number, host in hosts.items()]
    replies = [
        (number / 100, build_arp_reply(0x1000 + number, host, 1, CLIENT)) for number, host in hosts.items()
    ]
    assert "Host sweep" in analyze_packets(pings).signatures
    assert analyze_packets(replies + pings).incidents == []
