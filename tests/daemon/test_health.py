import json
import os
import re
import signal
from collections import Counter, defaultdict

import jsonschema
import pytest

from flowwarden.daemon import status_socket
from flowwarden.daemon.health import HealthMonitor
from namespaces import read_records, wait_until


def test_status_shows_health_and_exits_with_the_status_of_each_state(network, build_scan, flowwarden):
    daemon = network.start_daemon()
    network.peer_host.send_packets(build_scan("127.0.0.9"))
    daemon.wait_for_alert("127.0.0.9")
    result = flowwarden("status", "--config", daemon.settings_path)
    rows = dict(re.split(r"\s{2,}", line, maxsplit=1) for line in result.stdout.splitlines())
    assert (result.returncode, rows["Sensor"], rows["Calibration"]) == (0, "watching", "none")
    assert re.fullmatch(r"[1-9]\d* a second, 120 in all", rows["Packets"])
    assert rows["Flow table"].startswith("60 of 65,536") and rows["Alerts"].startswith("1 raised")
    assert rows["Detectors"] == "0 counters and 0 conversations evicted"
    assert rows["Bundle"] == daemon.read_alerts()[0]["alert"]["context"]["bundle"]
    assert {"Uptime", "Drops", "Flows"} < rows.keys()

    network.sensor_host.run_ip("link set eth0 down")
    wait_until(lambda: daemon.get_report().failures)
    result = flowwarden("status", "--config", daemon.settings_path, "--json")
    assert (result.returncode, json.loads(result.stdout)["state"]) == (1, "blind")

    daemon.process.kill()
    daemon.process.wait()
    result = flowwarden("status", "--config", daemon.settings_path)
    assert (result.returncode, result.stderr) == (3, "") and "DOWN" in result.stdout


def test_a_sensor_that_hangs_is_down(network, monkeypatch):
    daemon = network.start_daemon()
    daemon.process.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(status_socket, "_TIMEOUT_SECONDS", 0.2)
    assert "does not respond" in status_socket.query_sensor(daemon.state_dir).cause


def test_the_idle_timeout_makes_the_sensor_unhealthy(network, build_scan):
    daemon = network.start_daemon(health={"silence_minutes": 0.025})
    assert "no packet" in wait_until(lambda: daemon.get_report().failures)[0]
    network.peer_host.send_packets(build_scan("127.0.0.9"))
    wait_until(lambda: not daemon.get_report().failures)


def test_stats_and_prometheus_hold_the_same_counters_as_status(network, build_scan, tmp_path):
    metrics_path = tmp_path / "flowwarden.prom"
    daemon = network.start_daemon(health={"stats_minutes": 0.01, "prometheus_file": str(metrics_path)})
    network.peer_host.send_packets(build_scan("127.0.0.9"))
    daemon.wait_for_alert("127.0.0.9")
    daemon.reload()
    stats = daemon.get_report().counters
    wait_until(
        lambda: any(
            r["stats"] | {"uptime": 0} == stats | {"uptime": 0} for r in read_records(daemon.stats_path)
        )
    )
    assert {record["event_type"] for record in daemon.read_alerts()} == {"alert"}

    lines = metrics_path.read_text().splitlines()
    values = dict(line.split() for line in lines if not line.startswith("#"))
    types = [line for line in lines if line.startswith("# TYPE")]
    assert metrics_path.stat().st_mode & 0o777 == 0o644
    for comment in types:
        assert re.fullmatch(r"# TYPE (flowwarden_\w+_total counter|flowwarden_\w+ gauge)", comment)
    assert {name.partition("{")[0] for name in values} == {comment.split()[2] for comment in types}
    expected = {"decoder_pkts_total": "120", "detect_alert_total": "1", "flow_active": "60", "blind": "0"}
    assert {name: values[f"flowwarden_{name}"] for name in expected} == expected


def test_metrics_export_keeps_the_mode_of_an_existing_file(network, tmp_path):
    metrics_path = tmp_path / "flowwarden.prom"
    metrics_path.touch(0o600)
    network.start_daemon(health={"prometheus_file": str(metrics_path)})
    assert "flowwarden_blind 0" in metrics_path.read_text() and metrics_path.stat().st_mode & 0o777 == 0o600


def test_metrics_export_does_not_replace_a_pipe(network, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    report = network.start_daemon(health={"prometheus_file": str(tmp_path / "pipe")}).get_report()
    assert "Not a regular file" in report.warnings[0] and (tmp_path / "pipe").is_fifo()


def test_a_metrics_file_that_cannot_be_written_is_a_warning(network, tmp_path):
    report = network.start_daemon(
        health={"prometheus_file": str(tmp_path / "absent/flowwarden.prom")}
    ).get_report()
    assert not report.failures and "absent/flowwarden.prom: No such file" in report.warnings[0]


def test_live_records_validate_against_suricatas_schema(shared, network, build_scan):
    validator = jsonschema.Draft7Validator(json.loads((shared / "data" / "eve-schema.json").read_text()))
    daemon = network.start_daemon()
    network.peer_host.send_packets(build_scan("127.0.0.9"))
    daemon.stop()
    (stats,) = read_records(daemon.stats_path)
    assert json.dumps(stats).count('":') < 128
    del stats["stats"]["flowwarden"]
    for record in (stats, daemon.read_alerts()[0]):
        validator.validate(record)


def test_a_warning_is_logged_once_and_expires(caplog):
    def build_counters(packet_count, drop_count):
        return {
            "decoder": {"pkts": packet_count},
            "flow": {"total": 0},
            "capture": {"kernel_drops": drop_count},
            "flowwarden": Counter(),
        }

    monitor = HealthMonitor()
    for second in range(1, 300):
        monitor.add_sample(build_counters(100 * second, min(second, 9)), second)
    assert len(caplog.messages) == 1 and caplog.messages == monitor.get_warnings()
    assert monitor.get_rates() == (100, 0)
    monitor.add_sample(build_counters(10**6, 9), 400)
    assert monitor.get_warnings() == []


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [
        ("one_way_capture", "one direction"),
        ("counters_evicted", "detector's table"),
        ("incidents_evicted", "incidents"),
        ("alerts_lost", "were lost"),
    ],
)
def test_a_loss_or_a_one_way_capture_is_a_warning(name, expected_text):
    monitor, counters = HealthMonitor(), defaultdict(Counter, flowwarden=Counter([name]))
    monitor.add_sample(counters, 1)
    (warning,) = monitor.get_warnings()
    assert expected_text in warning
