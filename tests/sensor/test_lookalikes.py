"""Pairs of an attack and the benign traffic that resembles it, for the threshold detectors."""

import random

import pytest

from packets import (
    ACK,
    PSH,
    RST,
    SYN,
    build_connection,
    build_fragment,
    build_handshake,
    build_icmp_error,
    build_ping,
    build_rejected,
    build_tcp,
    build_udp,
)
from sensor.attacks import ATTACKS, for_each_ip_version, get_seconds_to_alert
from sensor_runner import analyze_packets
from traffic import IPV4, build_flood, build_port_scan, build_slow_connections

ATTACKER, VICTIM = IPV4.attacker, IPV4.victim
FIXED_PORTS = (ATTACKER, 4444), (VICTIM, 443)
LINK_BROADCAST = b"\xff" * 6


def build_empty_connection(time, client, server):
    """The client completes the handshake, and resets the connection at once."""
    return [
        (time, build_tcp(client, server, SYN, sequence=0)),
        (time + 0.0001, build_tcp(server, client, SYN | ACK, sequence=1)),
        (time + 0.0002, build_tcp(client, server, ACK, sequence=2)),
        (time + 0.0003, build_tcp(client, server, RST | ACK, sequence=2)),
    ]


def build_polls(poll_host, host_count, interval, round_count):
    """`poll_host` takes a time, a client and a host address."""
    return [
        packet
        for n in range(host_count * round_count)
        for packet in poll_host(
            n * interval / host_count, (ATTACKER, 1024 + n), IPV4.get_neighbor(n % host_count)
        )
    ]


def build_half_open_check(time, client, host):
    return [
        *build_handshake(time, client, (host, 9001))[:2],
        (time + 0.002, build_tcp(client, (host, 9001), RST)),
    ]


def build_replies(request_destination, reply_port):
    """Each request comes from a new socket, and gets its reply from `reply_port(index)`."""
    packets = []
    for n in range(100):
        client = (ATTACKER, 2000 + n)
        packets += [
            (n / 5, build_udp(client, request_destination, 50)),
            (n / 5 + 0.1, build_udp((VICTIM, reply_port(n)), client, 90)),
        ]
    return packets


def build_fragmented_datagram(index):
    frame = build_udp(*FIXED_PORTS, 1472)
    return build_fragment(frame, index % 44 * 1480, has_more=index % 44 < 43)


def build_outage():
    server = (VICTIM, 6379)
    retries = [p for n in range(6000) for p in build_rejected(1 + n / 600, (ATTACKER, 2000 + n), server)]
    return build_connection(0, (ATTACKER, 1999), server) + retries


BENIGN = {
    "pinging known hosts": lambda: build_polls(
        lambda time, client, host: [
            (time, build_ping(ATTACKER, host)),
            (time + 0.001, build_ping(host, ATTACKER, True)),
        ],
        100,
        10,
        3,
    ),
    "polling a stopped service for a day": lambda: (
        build_polls(lambda time, client, host: build_rejected(time, client, (host, 9100)), 19, 300, 288)
        + build_polls(
            lambda time, client, host: build_rejected(time + 7200, client, (host, 9100)), 30, 300, 260
        )
    ),
    "polling a stopped service beside a running one": lambda: build_polls(
        lambda time, client, host: (
            build_rejected(time, client, (host, 9256)) + build_connection(time + 2, client, (host, 9100))
        ),
        60,
        15,
        1,
    ),
    "half-open health checks": lambda: build_polls(build_half_open_check, 100, 2, 10),
    "retrying a vendor's address pool": lambda: [
        (n * 20, build_tcp((ATTACKER, 1024 + n), (f"203.0.113.{n % 60 + 1}", 8883), SYN)) for n in range(600)
    ],
    "retries during an outage": build_outage,
    "queries to a dead resolver": lambda: build_flood(
        lambda n: build_udp((ATTACKER, 1024 + n), ("203.0.113.53", 53), 45), rate=300, seconds=15
    ),
    "SSDP replies": lambda: build_replies(("239.255.255.250", 1900), lambda n: 40000 + n),
    "TFTP replies": lambda: build_replies((VICTIM, 69), lambda n: 40000 + n),
    "DHCP offers": lambda: [
        (n, build_udp((VICTIM, 67), (IPV4.get_neighbor(1 + n), 68), 300)) for n in range(60)
    ],
    "subnet broadcasts": lambda: build_flood(
        lambda n: LINK_BROADCAST + build_udp((ATTACKER, 1024 + n), ("192.168.1.127", 5000), 100)[6:]
    ),
    "fragmented datagrams": lambda: build_flood(build_fragmented_datagram, rate=20_000, seconds=2),
    "one direction of a QUIC download": lambda: build_flood(
        lambda n: build_udp((VICTIM, 443), (ATTACKER, 51000), 1350), rate=15_000, seconds=2
    ),
    "browsers with unused connections": lambda: (
        [
            packet
            for n in range(600)
            for packet in build_handshake(
                n / 100, (IPV4.get_external_address(n % 100), 1024 + n), (VICTIM, 443)
            )
        ]
        + [(60, build_ping(ATTACKER, VICTIM))]
    ),
}


@pytest.mark.parametrize("name", BENIGN)
def test_a_benign_lookalike_raises_no_alert(name):
    assert analyze_packets(BENIGN[name]()).alerts == []


FLOODS = {
    "identical ACKs": lambda n: build_tcp(*FIXED_PORTS, ACK, sequence=1000),
    "ACKs with random sequence numbers": lambda n: build_tcp(
        *FIXED_PORTS, PSH | ACK, sequence=random.Random(n).getrandbits(32)
    ),
    "RSTs": lambda n: build_tcp(*FIXED_PORTS, RST, sequence=n * 65536 % 2**32),
    "ICMP errors": lambda n: build_icmp_error(ATTACKER, VICTIM, build_udp((VICTIM, 40000), (ATTACKER, 53))),
    "later fragments": lambda n: build_fragment(build_udp(*FIXED_PORTS, 1472), 1480, has_more=True),
}


@pytest.mark.parametrize("name", FLOODS)
def test_a_flood_that_opens_no_connection_is_found(name):
    result = analyze_packets(build_flood(FLOODS[name], rate=10_000, seconds=3))
    assert result.incidents == [("flood", ATTACKER, VICTIM)] and get_seconds_to_alert(result) < 10


@for_each_ip_version
def test_the_icmp_errors_of_a_flooded_host_do_not_blame_it(hosts):
    packets = build_flood(lambda n: build_udp((hosts.attacker, 1024 + n), (hosts.victim, 7), 100), rate=4000)
    errors = [
        (time + 0.0001, build_icmp_error(hosts.victim, hosts.attacker, frame)) for time, frame in packets
    ]
    assert analyze_packets(packets + errors).incidents == [("flood", hosts.attacker, hosts.victim)]


def test_a_flood_on_a_unicast_address_that_ends_in_255_is_found():
    result = analyze_packets(
        build_flood(lambda n: build_udp((ATTACKER, 1024 + n), ("10.0.0.255", 5000), 100))
    )
    assert result.incidents == [("flood", ATTACKER, "10.0.0.255")]


def test_a_flood_spread_over_a_subnet_is_one_incident():
    def build_syn(n):
        return build_tcp((IPV4.get_external_address(n), 40000), (f"10.9.9.{n % 250 + 1}", 80), SYN)

    result = analyze_packets(build_flood(build_syn, rate=10_000, seconds=4))
    assert [(family, destination) for family, _, destination in result.incidents] == [("flood", "10.9.9.0")]


@for_each_ip_version
def test_an_ip_protocol_scan_is_found(hosts):
    assert analyze_packets(ATTACKS["protocol scan"](hosts)).signatures == {"IP protocol scan"}


def test_a_connect_scan_is_found_although_every_port_accepts():
    packets = [
        p for n in range(200) for p in build_empty_connection(n / 100, (ATTACKER, 40000), (VICTIM, 1 + n))
    ]
    assert analyze_packets(packets).incidents == [("scan", ATTACKER, VICTIM)]


@pytest.mark.parametrize("size", [0, 40], ids=["empty", "rejected"])
def test_a_udp_scan_from_port_53_is_found(size):
    packets = [(n / 10, build_udp((ATTACKER, 53), (VICTIM, 1024 + n), size)) for n in range(100)]
    errors = [(time + 0.001, build_icmp_error(VICTIM, ATTACKER, frame)) for time, frame in packets if size]
    assert analyze_packets(packets + errors).incidents == [("scan", ATTACKER, VICTIM)]


def test_a_sweep_of_hosts_that_all_reject_is_found_within_10_seconds():
    packets = build_polls(lambda time, client, host: build_rejected(time, client, (host, 23)), 40, 1, 1)
    result = analyze_packets([*packets, (60, build_ping(ATTACKER, VICTIM))])
    assert result.signatures == {"Host sweep"} and get_seconds_to_alert(result) < 10


def test_slow_requests_from_many_sources_are_found():
    sources = [IPV4._replace(attacker=IPV4.get_external_address(n)) for n in range(20)]
    result = analyze_packets([packet for hosts in sources for packet in build_slow_connections(hosts, 5)])
    assert result.signatures == {"Connections held open by many sources"}
    assert result.alerts[-1]["alert"]["context"]["counts"]["sources"] == 20


def test_a_slow_scan_is_found_although_noise_overflows_the_tables():
    def build_noise(n):
        return build_tcp((IPV4.get_external_address(n), 1024), (f"198.51.100.{n % 254 + 1}", 23), SYN)

    packets = build_flood(build_noise, rate=30, seconds=600) + build_port_scan(
        IPV4, ports=range(1, 41), gap=15
    )
    result = analyze_packets(packets, limits={"flows": 4096})
    assert ("scan", ATTACKER, VICTIM) in result.incidents


def test_evicted_counters_are_counted():
    scanners = [IPV4._replace(attacker=f"10.1.0.{n}") for n in range(1, 101)]
    packets = [
        (n + time, frame)
        for n, hosts in enumerate(scanners)
        for time, frame in build_port_scan(hosts, ports=range(1, 11))
    ]
    assert analyze_packets(packets).stats["flowwarden"]["counters_evicted"] == 0
    assert analyze_packets(packets, limits={"flows": 256}).stats["flowwarden"]["counters_evicted"] >= 80
