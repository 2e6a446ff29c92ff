"""Allowlist entries with host bits."""

import json
from ipaddress import ip_address, ip_network

import pytest

from flowwarden.settings.loader import get_settings_warnings
from flowwarden.settings.schema import AllowlistEntry, DetectionSettings, Settings, parse_allowlist_networks
from flowwarden.site.home_networks import build_home_networks
from packets import build_pcap
from sensor_runner import analyze_packets

DETECTION = {"allowlist": [{"sources": ["127.0.0.8/24"]}]}
WARNING = "write 127.0.0.8 for that host, or 127.0.0.0/24 for the whole network"


@pytest.mark.parametrize(
    ("text", "expected_network", "warning_count"),
    [
        ("10.77.56.99/24", "10.77.56.99/32", 1),
        ("10.77.56.99/255.255.255.0", "10.77.56.99/32", 1),
        ("fd00::5/64", "fd00::5/128", 1),
        ("10.77.56.0/24", "10.77.56.0/24", 0),
        ("10.77.56.99", "10.77.56.99/32", 0),
    ],
)
def test_entry_with_host_bits_is_one_host(text, expected_network, warning_count):
    assert parse_allowlist_networks([text]) == [ip_network(expected_network)]
    settings = Settings(detection=DetectionSettings(allowlist=[AllowlistEntry(destinations=[text])]))
    assert len(get_settings_warnings(settings)) == warning_count


@pytest.mark.parametrize("key", ["hosts", "sources", "targets"])
def test_other_hosts_of_the_subnet_still_alert(build_scan, key):
    assert analyze_packets(build_scan("127.0.0.9"), detection={"allowlist": [{key: ["127.0.0.8/24"]}]}).alerts


def test_home_network_with_host_bits_is_the_whole_network():
    detection = DetectionSettings(home_networks=["10.77.56.99/24"])
    home_networks = build_home_networks(detection, [])
    assert ip_address("10.77.56.1") in home_networks and ip_address("10.77.57.1") not in home_networks
    assert get_settings_warnings(Settings(detection=detection)) == []


def test_check_and_analyze_warn_once(flowwarden, build_scan, tmp_path):
    settings_path, capture_path = tmp_path / "site.yaml", tmp_path / "scan.pcap"
    settings_path.write_text(json.dumps({"state_dir": str(tmp_path), "detection": DETECTION}))
    capture_path.write_bytes(build_pcap(build_scan("127.0.0.8")))
    for command in (("settings", "--check"), ("analyze", capture_path)):
        result = flowwarden(*command, "--config", settings_path)
        assert result.returncode == 0 and result.stderr.count(WARNING) == 1


def test_daemon_warns_until_the_entry_is_corrected(network, build_scan, flowwarden):
    daemon = network.start_daemon(detection=DETECTION)
    assert daemon.stderr_path.read_text().count(WARNING) == 1
    assert WARNING in flowwarden("status", "--config", daemon.settings_path).stdout
    network.peer_host.send_packets(build_scan("127.0.0.8") + build_scan("127.0.0.9"))
    daemon.wait_for_alert("127.0.0.9")
    assert not daemon.read_alerts_from("127.0.0.8")
    daemon.write_settings()
    daemon.reload()
    assert daemon.get_report().warnings == []
