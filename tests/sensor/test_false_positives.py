"""Benign traffic that resembles an attack raises no alert from any detector."""

import random

import pytest

from packets import ACK, SYN, build_connection, build_handshake, build_rejected, build_tcp, build_udp
from sensor.attacks import for_each_ip_version
from sensor_runner import analyze_packets
from traffic import build_flood, build_polling, build_port_scan, build_slow_connections

pytestmark = for_each_ip_version


def build_peer_to_peer(hosts):
    packets = []
    for n in range(3000):
        endpoints = (hosts.attacker, 6881), (hosts.get_external_address(n), 6881)
        packets += [
            (n * 0.05, build_udp(*endpoints, 100)),
            (n * 0.05 + 0.1, build_udp(*endpoints[::-1], 300)),
        ][: 1 + (n % 5 == 0)]
    return packets


def build_busy_server(hosts):
    rng, packets = random.Random(3), []
    for n in range(3000):
        endpoints = (hosts.get_external_address(n), 40000), (hosts.victim, 443)
        sizes = (rng.randint(200, 900), -rng.randint(300, 1400))
        packets += (
            build_connection(n / 1000, *endpoints, sizes)
            if n % 4
            else build_handshake(n / 1000, *endpoints)[:2]
        )
    return packets


def get_multicast_group(hosts):
    return "ff02::fb" if ":" in hosts.victim else "224.0.0.251"


BENIGN_TRAFFIC = {
    "retries to a closed port": lambda hosts: [
        packet
        for n in range(3000)
        for packet in build_rejected(n * 0.05, (hosts.attacker, 30000 + n), (hosts.victim, 5432))
    ],
    "multicast": lambda hosts: build_flood(
        lambda n: build_udp((hosts.attacker, 5000), (get_multicast_group(hosts), 1 + n % 500), 100)
    ),
    "peer to peer": build_peer_to_peer,
    "busy server": build_busy_server,
    "long polling behind NAT": lambda hosts: build_slow_connections(hosts, 100, sends_slowly=False),
    "polling": build_polling,
    "traceroute": lambda hosts: build_port_scan(hosts, None, range(33434, 33524)),
    "late replies": lambda hosts: [
        (n * 0.1, build_udp((hosts.victim, 53), (hosts.attacker, 2000 + 300 * n), 90)) for n in range(200)
    ],
    "one-way video": lambda hosts: build_flood(
        lambda n: build_udp((hosts.attacker, 5004), (hosts.victim, 5004), 1316)
    ),
    "one side of a download": lambda hosts: build_flood(
        lambda n: build_tcp((hosts.attacker, 40000), (hosts.victim, 443), ACK)
    ),
    "uplink down behind NAT": lambda hosts: [
        (n * 0.5, build_tcp((hosts.attacker, 30000 + n), (hosts.get_external_address(n % 600), 443), SYN))
        for n in range(3000)
    ],
}


@pytest.mark.parametrize("name", BENIGN_TRAFFIC)
def test_benign_traffic_raises_no_alert(hosts, name):
    assert analyze_packets(BENIGN_TRAFFIC[name](hosts)).alerts == []
