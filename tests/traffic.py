"""Build attacks and similar benign traffic. Write them to files only: many addresses are not local."""

import random
from ipaddress import ip_address
from typing import NamedTuple

from packets import (
    ACK,
    PSH,
    RST,
    SYN,
    build_connection,
    build_handshake,
    build_rejected,
    build_tcp,
    build_udp,
)


class Hosts(NamedTuple):
    attacker: str
    victim: str
    external: str

    def get_neighbor(self, number):
        return str(ip_address(self.victim) + number)

    def get_external_address(self, number):
        """Each `number` gives an address in another network."""
        return str(ip_address(self.external) + (number * 257 << (0 if "." in self.external else 64)))


IPV4 = Hosts("192.168.1.66", "192.168.2.10", "100.64.0.1")
IPV6 = Hosts("fd00:1::66", "fd00:2::10", "2001:db8::1")


def build_port_scan(hosts, flags=SYN, ports=range(1, 201), gap=0.01, answered=True):
    packets = []
    for number, port in enumerate(ports):
        endpoints = (hosts.attacker, 51000), (hosts.victim, port)
        packets.append(
            (number * gap, build_udp(*endpoints) if flags is None else build_tcp(*endpoints, flags))
        )
        if answered and flags is not None:
            packets.append((number * gap + 1e-6, build_tcp(*endpoints[::-1], RST | ACK)))
    return packets


def build_sweep(hosts, probe):
    return [(number * 0.02, probe(hosts.attacker, hosts.get_neighbor(number))) for number in range(100)]


def build_flood(packet, rate=2000, seconds=3):
    return [(number / rate, packet(number)) for number in range(rate * seconds)]


def build_slow_connections(hosts, count, sends_slowly=True, pause=10):
    packets = []
    for number in range(count):
        client, server, start = (hosts.attacker, 40000 + number), (hosts.victim, 80), number * 0.05
        packets += build_handshake(start, client, server)
        for time in range(0, 6 * pause, pause) if sends_slowly else [0]:
            packets.append((start + time + 0.01, build_tcp(client, server, PSH | ACK, 20 if time else 200)))
            packets.append((start + time + 0.02, build_tcp(server, client, ACK)))
        packets.append((start + 6 * pause + 1, build_tcp(server, client, PSH | ACK, 300)))
    return packets


def build_password_guessing(hosts, port=21, count=40):
    """Each connection is a failed FTP login: banner, user name, password, and a delayed rejection."""
    rng, packets = random.Random(1), []
    for number in range(count):
        client, server, start = (hosts.attacker, 40000 + number), (hosts.victim, port), number * 3.1
        exchange = build_connection(
            start, client, server, (-20, 12, -34, rng.randint(11, 18), -22, 6, -14), 0.001
        )
        packets += [(time + 3 * (step >= 7), frame) for step, (time, frame) in enumerate(exchange)]
    return packets


def build_polling(hosts, count=300, period=5):
    endpoints = [((hosts.attacker, 30000 + number), (hosts.victim, 8080)) for number in range(count)]
    return [
        packet for number, pair in enumerate(endpoints) for packet in build_connection(number * period, *pair)
    ]


def build_background_scan(hosts, target, hours=3):
    rng, packets = random.Random(2), []
    for number in range(hours * 400):
        for port in rng.sample([22, 23, 80, 443, 445, 3389, *range(8000, 8200)], rng.choice([1, 1, 1, 5])):
            packets += build_rejected(
                number * 9, (hosts.get_external_address(rng.randrange(500)), 50000), (target, port)
            )
    return packets


def select_sender(packets, address):
    """Return what a tap captures if it sees only the packets from one IPv4 address."""
    return [(time, frame) for time, frame in packets if frame[26:30] == ip_address(address).packed]
