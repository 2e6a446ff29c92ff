"""Faults of interfaces, disks, clocks and bundles, and overload, against the real daemon."""

import shutil
import signal
import time
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import pytest

from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.site.calibration import CALIBRATION_FILE_NAME
from namespaces import read_records, wait_until
from packets import SYN, build_connection, build_pcap, build_tcp, build_udp, sort_by_time

HOUR, YEAR = 3600, 365 * 86400


def get_cpu_seconds(daemon):
    return int(Path(f"/proc/{daemon.process.pid}/schedstat").read_text().split()[0]) / 1e9


def scan_and_wait_for_alert(network, daemon, build_scan, source):
    wait_until(lambda: not daemon.get_report().failures)
    network.peer_host.send_packets(build_scan(source))
    return daemon.wait_for_alert(source)


def test_an_interface_that_is_absent_at_boot_is_waited_for(unlinked_network, build_scan):
    daemon = unlinked_network.start_daemon()
    assert daemon.get_report().failures == ["cannot capture on eth0: absent"]
    assert "(available: lo" in daemon.stderr_path.read_text()
    unlinked_network.add_veth_pair()
    assert scan_and_wait_for_alert(unlinked_network, daemon, build_scan, "127.0.0.9")


@pytest.mark.parametrize(("host_name", "error"), [("sensor_host", "down"), ("peer_host", "without carrier")])
def test_an_interface_that_goes_down_is_waited_for_without_busy_waiting(
    network, build_scan, host_name, error
):
    daemon = network.start_daemon()
    start_seconds = get_cpu_seconds(daemon)
    getattr(network, host_name).run_ip("link set eth0 down")
    daemon.wait_for_message(f"will retry: {error}")
    assert daemon.get_report().failures == [f"cannot capture on eth0: {error}"]
    assert get_cpu_seconds(daemon) - start_seconds < 0.2
    getattr(network, host_name).run_ip("link set eth0 up")
    assert scan_and_wait_for_alert(network, daemon, build_scan, "127.0.0.9")


@pytest.mark.parametrize("is_detected", [True, False], ids=["after a poll", "between two polls"])
def test_an_interface_that_is_deleted_and_recreated_keeps_flows_and_counters(
    network, build_scan, is_detected
):
    daemon = network.start_daemon()
    sent_count = network.peer_host.send_packets(build_scan("127.0.0.9", range(1, 16)))
    daemon.wait_for_packets(sent_count)
    network.sensor_host.run_ip("link delete eth0")
    if is_detected:
        daemon.wait_for_message("will retry: absent")
    network.add_veth_pair()
    daemon.reload()
    wait_until(lambda: not daemon.get_report().failures)
    sent_count += network.peer_host.send_packets(build_scan("127.0.0.9", range(16, 31)))
    assert daemon.wait_for_alert("127.0.0.9")  # each half of the scan is below the threshold
    assert daemon.stop()["capture"]["kernel_packets"] == sent_count


def test_alerts_are_queued_while_the_disk_is_full(network, build_scan, inject_fault, tmp_path):
    (tmp_path / "log").mkdir()
    network.sensor_host.run_command("mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", tmp_path / "log")
    # The tmpfs is visible only in the sensor host's mount namespace.
    network.directory = Path(f"/proc/{network.sensor_host.pid}/root{tmp_path}")
    daemon = network.start_daemon(program=inject_fault("disable_burst_grouping"))
    padding_path = network.directory / "log/padding"
    with suppress(OSError):
        padding_path.write_bytes(bytes(10**5))
    sources = [f"127.0.1.{number}" for number in range(1, 9)]
    network.peer_host.send_packets([packet for source in sources for packet in build_scan(source)])
    wait_until(lambda: daemon.get_sensor_counters()["alerts_waiting"] == len(sources))
    assert "No space left" in daemon.get_report().failures[0]
    padding_path.unlink()
    wait_until(lambda: not daemon.get_report().failures)
    assert sorted(alert["src_ip"] for alert in daemon.read_alerts()) == sources
    assert daemon.stop()["flowwarden"]["alerts_lost"] == 0


def test_a_renamed_or_deleted_log_is_recreated(network, build_scan):
    daemon = network.start_daemon()
    scan_and_wait_for_alert(network, daemon, build_scan, "127.0.0.7")
    renamed_path = daemon.log_path.rename(daemon.log_path.with_name("moved"))
    scan_and_wait_for_alert(network, daemon, build_scan, "127.0.0.8")
    assert [alert["src_ip"] for alert in read_records(renamed_path)] == ["127.0.0.7"]
    shutil.rmtree(daemon.log_path.parent)
    scan_and_wait_for_alert(network, daemon, build_scan, "127.0.0.9")
    assert daemon.log_path.stat().st_mode & 0o777 == 0o640
    assert daemon.log_path.parent.stat().st_mode & 0o777 == 0o750


def test_a_burst_of_alerts_stays_under_the_log_size_limit(network, build_scan, inject_fault):
    daemon = network.start_daemon(
        program=inject_fault("disable_burst_grouping"), alerts={"log_megabytes": 0.1}
    )
    hosts = [(f"127.1.{number}.1", f"127.2.{number}.1") for number in range(250)]
    network.peer_host.send_packets(
        [packet for source, destination in hosts for packet in build_scan(source, range(1, 31), destination)]
    )
    stats = daemon.stop()
    logs = sorted(daemon.log_path.parent.glob("eve.json*"))
    assert stats["detect"]["alert"] >= len(hosts) > sum(len(read_records(log)) for log in logs)
    assert 75_000 < sum(log.stat().st_size for log in logs) <= 100_000


def test_after_a_kill_during_a_write_the_log_and_the_state_are_valid(
    network, build_scan, inject_fault, flowwarden, tmp_path
):
    endpoint_pairs = [(("127.0.0.1", 20000 + number), ("127.0.0.2", 53)) for number in range(900)]
    sample = [
        (time, build_udp(*pair[::direction], 40))
        for time, pair in enumerate(endpoint_pairs)
        for direction in (1, -1)
    ]
    (tmp_path / "sample").write_bytes(build_pcap(sort_by_time(sample)))
    assert flowwarden("calibrate", tmp_path / "sample", "--state-dir", tmp_path / "state").returncode == 0
    daemon = network.start_daemon(program=inject_fault("kill_during_write"))
    scan_and_wait_for_alert(network, daemon, build_scan, "127.0.0.8")
    network.peer_host.send_packets(build_scan("127.6.6.6"))
    assert daemon.process.wait(20) == -signal.SIGKILL
    assert not daemon.log_path.read_bytes().endswith(b"\n")

    daemon = network.start_daemon()
    assert [alert["src_ip"] for alert in daemon.read_alerts()] == ["127.0.0.8"]
    assert daemon.get_report().calibration_time
    assert scan_and_wait_for_alert(network, daemon, build_scan, "127.0.0.9")


def test_flows_and_incidents_continue_after_a_clock_step(network, build_scan, inject_fault, tmp_path):
    steps_path = tmp_path / "clock"
    steps_path.write_text("0 0\n")
    daemon = network.start_daemon(
        program=inject_fault("step_clock"), environment={"CLOCK_STEPS": str(steps_path)}
    )
    offsets = (HOUR, 0, -HOUR, 10 * YEAR, 60 - int(time.time()), 0)
    for number, offset in enumerate(offsets, 1):
        source = f"127.0.1.{number}"
        network.peer_host.send_packets(build_scan(source, range(1, 16)))
        with steps_path.open("a") as file:
            file.write(f"{time.time_ns() // 1000} {offset * 10**6}\n")
        network.peer_host.send_packets(build_scan(source, range(16, 31)))
        alert = daemon.wait_for_alert(source)
        assert abs(datetime.fromisoformat(alert["timestamp"]).timestamp() - time.time() - offset) < 50
        assert 0 <= float(alert["alert"]["context"]["reasons"][-1]["value"]) < 50
    # These probes count only once their response timeout expires, which needs a running clock.
    network.peer_host.send_packets(
        [(0, build_tcp(("127.0.0.9", 50000), ("127.0.0.2", port), SYN)) for port in range(1, 31)]
    )
    daemon.wait_for_alert("127.0.0.9")
    stats = daemon.get_report().counters
    assert stats["flow"]["active"] == stats["flow"]["total"] == 30 * (len(offsets) + 1)
    assert stats["flowwarden"]["clock_steps"] == len(offsets)
    assert stats["flowwarden"]["episodes_open"] == len(offsets) + 1
    assert stats["uptime"] < HOUR


def activate_bundle(state_dir, name, truncated_file=None):
    directory = shutil.copytree(DEFAULT_BUNDLE, state_dir / "models/bundles" / name)
    manifest = directory / "manifest.json"
    version = manifest.read_text().split('"version": "')[1].partition('"')[0]
    manifest.write_text(manifest.read_text().replace(f'"version": "{version}"', f'"version": "{name}"'))
    if truncated_file:
        (directory / truncated_file).write_bytes((directory / truncated_file).read_bytes()[:100])
    (state_dir / "link").symlink_to(directory)
    (state_dir / "link").replace(state_dir / "models/current")


def test_a_corrupt_bundle_at_startup_falls_back_to_the_builtin_one(network, build_scan, tmp_path):
    activate_bundle(tmp_path / "state", "bad", truncated_file="manifest.json")
    (tmp_path / "state" / CALIBRATION_FILE_NAME).write_bytes(b"invalid")
    daemon = network.start_daemon()
    warnings = " ".join(daemon.get_report().warnings)
    assert "is corrupt" in warnings and "calibrate again" in warnings
    alert = scan_and_wait_for_alert(network, daemon, build_scan, "127.0.0.9")
    assert alert["alert"]["context"]["bundle"] != "bad"


def test_a_corrupt_bundle_leaves_the_active_one_until_a_valid_one_is_installed(network, tmp_path):
    activate_bundle(tmp_path / "state", "first")
    daemon = network.start_daemon()
    activate_bundle(daemon.state_dir, "bad", truncated_file="flow-vae.tflite")
    daemon.reload()
    daemon.wait_for_message("flow-vae.tflite does not match its hash; replace it (bundle first stays in use)")
    assert daemon.get_sensor_counters()["bundle"] == "first"
    activate_bundle(daemon.state_dir, "second")
    wait_until(lambda: daemon.get_sensor_counters()["bundle"] == "second")
    assert daemon.get_report().warnings == []


@contextmanager
def suspend_daemon(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    yield
    daemon.process.send_signal(signal.SIGCONT)


def build_short_connections(count, pair_count=1):
    """Each connection fills about 1 kB of the ring buffer."""
    endpoint_pairs = [
        ((f"127.1.{n % pair_count}.1", 10000 + n), (f"127.2.{n % pair_count}.1", 80)) for n in range(count)
    ]
    return [packet for pair in endpoint_pairs for packet in build_connection(0, *pair, (10, -10))]


def test_overload_sheds_explanations_first_then_scores_and_counts_every_loss(
    network, build_scan, inject_fault
):
    daemon = network.start_daemon(
        program=inject_fault("force_botnet_predictions"), capture={"buffer_megabytes": 32}
    )
    packets = build_short_connections(40_000)
    with suspend_daemon(daemon):
        sent_count = network.peer_host.send_packets(packets[: len(packets) // 4])
    daemon.wait_for_packets(sent_count)
    assert "contribution" not in daemon.wait_for_alert("127.1.0.1")["alert"]["context"]["reasons"][0]
    counters = daemon.get_sensor_counters()
    assert (counters["explanations_shed"], counters["flows_shed"]) == (1, 0)

    with suspend_daemon(daemon):
        sent_count += network.peer_host.send_packets(build_scan("127.0.0.9") + packets)
    assert daemon.wait_for_alert("127.0.0.9")
    wait_until(lambda: len(daemon.get_report().warnings) >= 2)
    stats = daemon.stop()
    assert stats["flowwarden"]["flows_shed"] > 0
    assert 0 < stats["capture"]["kernel_drops"] == sent_count - stats["decoder"]["pkts"]
    assert "contribution" in daemon.read_alerts_from("127.1.0.1")[-1]["alert"]["context"]["reasons"][0]


def test_many_slow_explanations_cause_no_packet_drop(network, inject_fault):
    daemon = network.start_daemon(program=inject_fault("delay_explanations"), capture={"buffer_megabytes": 8})
    pair_count = 30
    sent_count = network.peer_host.send_packets(build_short_connections(30 * pair_count, pair_count))

    def send_packet_and_check_alerts():
        nonlocal sent_count
        sent_count += network.peer_host.send_packets([(0, build_udp(("127.0.0.1", 1), ("127.0.0.2", 2)))])
        return len(daemon.read_alerts()) == pair_count

    wait_until(send_packet_and_check_alerts)
    explained_count = sum("score" in alert["alert"]["context"] for alert in daemon.read_alerts())
    assert 0 < explained_count == pair_count - daemon.get_sensor_counters()["explanations_shed"] < pair_count
    stats = daemon.stop()
    assert (stats["decoder"]["pkts"], stats["flowwarden"]["flows_shed"]) == (sent_count, 0)
