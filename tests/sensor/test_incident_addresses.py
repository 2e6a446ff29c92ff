"""Alerts list the hosts that a counter's key omits."""

from packets import SYN, build_tcp
from sensor_runner import analyze_packets
from traffic import IPV4, build_flood


def collect_addresses(alerts, list_name):
    return {address for alert in alerts for address in alert["alert"]["context"][list_name]}


def test_concurrent_sweeps_each_list_their_own_victims():
    victims = {
        "192.168.1.200": [f"192.168.7.{n}" for n in range(1, 51)],
        "192.168.1.201": [f"192.168.8.{n}" for n in range(1, 51)],
    }
    packets = [
        (n / 20, build_tcp((source, 40000), (hosts[n], 23), SYN))
        for n in range(50)
        for source, hosts in victims.items()
    ]
    alerts = analyze_packets(packets).alerts
    for source, hosts in victims.items():
        own_alerts = [alert for alert in alerts if alert["src_ip"] == source]
        assert collect_addresses(own_alerts, "targets") == set(hosts)


def test_a_distributed_flood_lists_its_sources():
    sources = [IPV4.get_external_address(n) for n in range(40)]
    packets = build_flood(
        lambda n: build_tcp((sources[n % 40], 1024 + n), (IPV4.victim, 80), SYN), rate=600, seconds=5
    )
    assert collect_addresses(analyze_packets(packets).alerts, "sources") == set(sources)
