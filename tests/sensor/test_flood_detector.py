import pytest

from packets import ACK, SYN, build_ping, build_tcp, build_udp
from sensor.attacks import for_each_ip_version, get_seconds_to_alert
from sensor_runner import analyze_packets
from traffic import build_flood, build_port_scan

pytestmark = for_each_ip_version
SINGLE_SOURCE_FLOODS = {
    "syn": lambda hosts, n: build_tcp((hosts.attacker, 1024 + n), (hosts.victim, 80), SYN),
    "syn from one port": lambda hosts, n: build_tcp((hosts.attacker, 1024), (hosts.victim, 80), SYN),
    "ack": lambda hosts, n: build_tcp((hosts.attacker, 1024 + n), (hosts.victim, 80), ACK),
    "udp": lambda hosts, n: build_udp((hosts.attacker, 1024 + n), (hosts.victim, 5000), 100),
    "udp from one port": lambda hosts, n: build_udp((hosts.attacker, 1024), (hosts.victim, 5000), 100),
    "udp to all ports": lambda hosts, n: build_udp((hosts.attacker, 50000), (hosts.victim, 1 + n), 1000),
    "icmp": lambda hosts, n: build_ping(hosts.attacker, hosts.victim),
}
DISTRIBUTED_FLOODS = {
    "syn": lambda hosts, n: build_tcp((hosts.get_external_address(n), 1024 + n), (hosts.victim, 80), SYN),
    "syn to all ports": lambda hosts, n: build_tcp(
        (hosts.get_external_address(n), 1024 + n), (hosts.victim, 1 + n), SYN
    ),
    "udp": lambda hosts, n: build_udp((hosts.get_external_address(n), 1024 + n), (hosts.victim, 53), 60),
    "icmp": lambda hosts, n: build_ping(hosts.get_external_address(n), hosts.victim),
    "few bots": lambda hosts, n: build_tcp(
        (hosts.get_external_address(n % 30), 1024 + n), (hosts.victim, 80), SYN
    ),
    "reflected udp": lambda hosts, n: build_udp(
        (hosts.get_external_address(n % 50), 123), (hosts.victim, 1024 + n * 7 % 60000), 300
    ),
    "reflected syn-ack": lambda hosts, n: build_tcp(
        (hosts.get_external_address(n), 443), (hosts.victim, 1024 + n), SYN | ACK
    ),
    "smurf": lambda hosts, n: build_ping(hosts.get_external_address(n), hosts.victim, reply=True),
}


@pytest.mark.parametrize("name", SINGLE_SOURCE_FLOODS)
def test_a_single_source_flood_is_one_incident(hosts, name):
    result = analyze_packets(build_flood(lambda n: SINGLE_SOURCE_FLOODS[name](hosts, n), seconds=6))
    assert result.incidents == [("flood", hosts.attacker, hosts.victim)]
    assert get_seconds_to_alert(result) < 5


@pytest.mark.parametrize("name", DISTRIBUTED_FLOODS)
def test_a_distributed_flood_is_one_incident(hosts, name):
    result = analyze_packets(build_flood(lambda n: DISTRIBUTED_FLOODS[name](hosts, n), seconds=6))
    assert [(family, victim) for family, _, victim in result.incidents] == [("flood", hosts.victim)]
    assert result.alerts[-1]["alert"]["context"]["counts"]["sources"] >= 30
    assert get_seconds_to_alert(result) < 5


def test_a_flood_that_overflows_the_table_masks_no_scan_and_its_victim_is_no_source(hosts):
    flood = build_flood(lambda n: DISTRIBUTED_FLOODS["syn"](hosts, n), rate=10_000, seconds=4)
    responses = [
        (1 + n / 1e4, build_tcp((hosts.victim, 80), (hosts.get_external_address(n), 1024 + n), SYN | ACK))
        for n in range(9000)
    ]
    result = analyze_packets(flood + responses + build_port_scan(hosts, gap=0.02), limits={"flows": 1024})
    assert sorted((family, victim) for family, _, victim in result.incidents) == [
        ("flood", hosts.victim),
        ("scan", hosts.victim),
    ]
    assert result.stats["flowwarden"]["flows_evicted"] > 30_000
