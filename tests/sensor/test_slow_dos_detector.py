import pytest

from sensor.attacks import for_each_ip_version, get_seconds_to_alert
from sensor_runner import analyze_packets
from traffic import build_slow_connections

pytestmark = for_each_ip_version


def test_slow_connections_alert_before_their_flows_end(hosts):
    result = analyze_packets(build_slow_connections(hosts, 100))
    assert result.incidents == [("slow-dos", hosts.attacker, hosts.victim)]
    assert get_seconds_to_alert(result) < 30


def test_slow_connections_are_detected_midstream(hosts):
    result = analyze_packets(
        [(time, frame) for time, frame in build_slow_connections(hosts, 100) if time > 6]
    )
    assert result.incidents == [("slow-dos", hosts.attacker, hosts.victim)]


@pytest.mark.parametrize("interval_seconds", [100, 152, 200])
def test_slow_connections_are_detected_with_minutes_between_segments(hosts, interval_seconds):
    result = analyze_packets(build_slow_connections(hosts, 100, pause=interval_seconds))
    assert result.incidents == [("slow-dos", hosts.attacker, hosts.victim)]
