"""Two families of incident from one device within a day make the second one HIGH."""

import pytest

from sensor.attacks import ATTACKS
from sensor_runner import analyze_packets
from traffic import IPV4, build_port_scan

HIGH, MEDIUM = 1, 2


@pytest.mark.parametrize(
    ("scanner", "attacker", "delay_hours", "expected_severity"),
    [
        ("10.0.0.66", "10.0.0.66", 20, HIGH),
        ("10.0.0.66", "10.0.0.66", 25, MEDIUM),
        ("10.0.0.66", "10.0.0.67", 1, MEDIUM),
        ("198.18.0.1", "198.18.0.1", 1, MEDIUM),
    ],
    ids=["within a day", "later", "another device", "outside host"],
)
def test_the_second_family_of_a_device_is_high(scanner, attacker, delay_hours, expected_severity):
    attack = ATTACKS["slow connections"](IPV4._replace(attacker=attacker))
    packets = build_port_scan(IPV4._replace(attacker=scanner))
    alerts = analyze_packets(packets + [(time + delay_hours * 3600, frame) for time, frame in attack]).alerts
    severities = {
        each["alert"]["severity"] for each in alerts if each["alert"]["metadata"]["family"] == ["slow-dos"]
    }
    assert severities == {expected_severity}
