"""Grouping of findings, update intervals and incident ids."""

from datetime import datetime

import pytest

from sensor.attacks import for_each_ip_version
from sensor_runner import analyze_packets
from traffic import IPV4, IPV6, build_password_guessing, build_port_scan


@for_each_ip_version
def test_a_slow_scan_is_one_incident_with_growing_update_intervals(hosts):
    result = analyze_packets(build_port_scan(hosts, gap=30))
    times = [datetime.fromisoformat(alert["timestamp"]) for alert in result.alerts]
    assert result.incidents == [("scan", hosts.attacker, hosts.victim)]
    assert 4 <= len(times) <= 6 and times[1] - times[0] < times[2] - times[1] < times[3] - times[2]


@for_each_ip_version
def test_a_scan_after_the_idle_timeout_opens_a_new_incident(hosts):
    second_scan = [(time + 2400, frame) for time, frame in build_port_scan(hosts)]
    assert (
        analyze_packets(build_port_scan(hosts) + second_scan).incidents
        == [("scan", hosts.attacker, hosts.victim)] * 2
    )


@for_each_ip_version
def test_scanning_many_hosts_is_one_incident(hosts):
    victims = [hosts._replace(victim=hosts.get_neighbor(number)) for number in range(40)]
    packets = [
        (time + 3 * n, frame)
        for n, victim_hosts in enumerate(victims)
        for time, frame in build_port_scan(victim_hosts)
    ]
    result = analyze_packets(packets)
    assert len(result.incidents) == 1 and len(result.alerts) <= 10


def test_password_guessing_from_many_sources_opens_few_incidents():
    sources = [IPV4._replace(attacker=IPV4.get_external_address(number)) for number in range(30)]
    result = analyze_packets(
        [packet for hosts in sources for packet in build_password_guessing(hosts, count=20)]
    )
    assert [family for family, _, _ in result.incidents] == ["brute-force"] * 4
    assert max(alert["alert"]["context"]["counts"]["sources"] for alert in result.alerts) == 27


@pytest.mark.parametrize(
    ("hosts", "expected_id"), [(IPV4, 800836414255283), (IPV6, 1412049486876751)], ids=["IPv4", "IPv6"]
)
def test_flow_id_equals_that_of_release_0_1_0(hosts, expected_id):
    alerts = analyze_packets(build_port_scan(hosts)).alerts
    assert [alert["flow_id"] for alert in alerts] == [expected_id] * 2
