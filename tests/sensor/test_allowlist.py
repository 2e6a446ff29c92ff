from ipaddress import ip_network

import pytest

from packets import build_rejected
from sensor.attacks import ATTACKS
from sensor_runner import analyze_packets
from traffic import IPV4, IPV6, build_port_scan


@pytest.mark.parametrize("hosts", [IPV4, IPV6], ids=["IPv4", "IPv6"])
@pytest.mark.parametrize("attack", ATTACKS)
def test_the_allowlist_covers_every_detector_by_source_or_destination(hosts, attack):
    packets = ATTACKS[attack](hosts)
    assert analyze_packets(packets, detection={"allowlist": [{"sources": [hosts.victim]}]}).alerts
    for host in (
        hosts.attacker,
        str(ip_network((hosts.victim, 24 if "." in hosts.victim else 64), strict=False)),
    ):
        result = analyze_packets(packets, detection={"allowlist": [{"hosts": [host]}]})
        assert result.alerts == [] and result.stats["flowwarden"]["events_allowlisted"] > 0


def test_an_entry_matches_only_if_all_its_fields_match():
    def get_alerts(packets, **entry):
        return analyze_packets(packets, detection={"allowlist": [entry]}).alerts

    assert not get_alerts(ATTACKS["flood"](IPV4), ports=[80], families=["flood"])
    assert get_alerts(ATTACKS["flood"](IPV4), ports=[81], families=["flood"])
    assert get_alerts(ATTACKS["flood"](IPV4), ports=[80], families=["scan"])
    assert not get_alerts(ATTACKS["password guessing"](IPV4), ports=[21], families=["brute-force"])
    assert get_alerts(ATTACKS["password guessing"](IPV4), ports=[21], families=["flood"])


def test_allowlisted_events_are_not_counted():
    def get_alerts(packets, **entry):
        return analyze_packets(packets, detection={"allowlist": [entry]}).alerts

    alerts = get_alerts(build_port_scan(IPV4), ports=list(range(1, 101)))
    assert alerts[-1]["alert"]["context"]["counts"]["events"] == 100
    assert not get_alerts(build_port_scan(IPV4), ports=list(range(1, 191)))
    one_failure = build_rejected(3.5, (IPV4.attacker, 50000), (IPV4.victim, 22))
    assert not get_alerts(ATTACKS["flood"](IPV4) + one_failure, ports=[80])


def test_an_allowlisted_host_does_not_hide_a_sweep():
    targets = [IPV4.get_neighbor(number) for number in (19, 20, 99)]
    assert analyze_packets(ATTACKS["sweep"](IPV4), detection={"allowlist": [{"targets": targets}]}).alerts
