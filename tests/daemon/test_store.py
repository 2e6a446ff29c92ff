"""The store under a real daemon."""

import json
import sys
from contextlib import suppress
from pathlib import Path

from flowwarden.storage.database import open_database
from flowwarden.storage.files import get_database_path
from namespaces import PEER_ADDRESS, SENSOR_ADDRESS, wait_until


def list_incident_ids(state_dir):
    with open_database(state_dir) as connection:
        return [incident_id for (incident_id,) in connection.execute("SELECT id FROM incidents")]


def wait_for_store(daemon):
    wait_until(lambda: daemon.get_sensor_counters()["store_bytes"])


def find_device(flowwarden, state_dir, selector):
    process = flowwarden("devices", "show", selector, "--json", "--state-dir", state_dir)
    return json.loads(process.stdout or "{}")


def test_an_incident_and_a_name_survive_sigkill(network, build_scan, flowwarden):
    daemon = network.start_daemon()
    network.peer_host.send_datagram(SENSOR_ADDRESS)
    network.peer_host.send_packets(build_scan("127.0.0.7"))
    first_alert = daemon.wait_for_alert("127.0.0.7")
    wait_for_store(daemon)
    wait_until(
        lambda: (
            list_incident_ids(daemon.state_dir) and find_device(flowwarden, daemon.state_dir, PEER_ADDRESS)
        )
    )
    flowwarden("devices", "rename", PEER_ADDRESS, "router", "--state-dir", daemon.state_dir, check=True)
    daemon.process.kill()
    daemon.process.wait()

    daemon = network.start_daemon()
    network.peer_host.send_datagram(SENSOR_ADDRESS)
    daemon.wait_for_packets(network.peer_host.send_packets(build_scan("127.0.0.7", range(100, 160))))
    assert daemon.stop()["flowwarden"]["store_errors"] == 0
    assert [alert["flow_id"] for alert in daemon.read_alerts()][:2] == [first_alert["flow_id"]] * 2
    assert list_incident_ids(daemon.state_dir) == [first_alert["flow_id"]]
    assert find_device(flowwarden, daemon.state_dir, PEER_ADDRESS)["name"] == "router"


def test_a_full_disk_delays_writes_and_leaves_the_store_readable(network, build_scan, flowwarden, tmp_path):
    def fill_disk():
        with suppress(OSError):
            padding_path.write_bytes(bytes(3 * 10**6))

    def run_command(*arguments):
        command = sys.executable, "-m", "flowwarden", *arguments, "--state-dir", state_dir
        return network.sensor_host.run_command(*command).stdout

    (state_dir := tmp_path / "state").mkdir()
    network.sensor_host.run_command("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", state_dir)
    # The tmpfs is visible only in the sensor host's mount namespace.
    network.directory = Path(f"/proc/{network.sensor_host.pid}/root{tmp_path}")
    padding_path = network.directory / "state/padding"
    daemon = network.start_daemon(state_dir=str(state_dir))
    network.peer_host.send_datagram(SENSOR_ADDRESS)
    wait_until(lambda: daemon.get_sensor_counters()["devices"])
    daemon.stop()
    fill_disk()
    assert PEER_ADDRESS in run_command("devices")

    daemon = network.start_daemon(state_dir=str(state_dir))
    network.peer_host.send_packets(build_scan("127.0.0.7"))
    daemon.wait_for_alert("127.0.0.7")
    wait_until(lambda: daemon.get_sensor_counters()["store_errors"])
    assert "the disk is full" in run_command("status")
    padding_path.unlink()
    wait_until(lambda: daemon.get_report().incident_counts == {"low": {"scan": 1}})
    assert daemon.stop()["flowwarden"]["store_healthy"]
    assert PEER_ADDRESS in run_command("devices")


def test_status_reports_a_damaged_store(network, build_scan, flowwarden, tmp_path):
    path = get_database_path(tmp_path / "state")
    path.parent.mkdir(parents=True)
    path.write_bytes(b"garbage" * 1000)
    assert "is damaged" in flowwarden("devices", "--state-dir", tmp_path / "state").stderr
    daemon = network.start_daemon()
    network.peer_host.send_packets(build_scan("127.0.0.7"))
    wait_for_store(daemon)
    wait_until(lambda: list_incident_ids(daemon.state_dir))
    status = flowwarden("status", "--config", daemon.settings_path, check=True).stdout
    assert "FAULTY" in status
    assert "damaged.db" in status


def test_an_accepted_behaviour_reaches_the_running_daemon(network, build_scan, flowwarden):
    def is_scan_suppressed():
        network.peer_host.send_packets(build_scan("127.0.0.7", next(port_ranges)))
        counters = daemon.get_report().counters
        return counters["detect"]["alerts_suppressed"] or counters["flowwarden"]["events_allowlisted"]

    daemon, port_ranges = network.start_daemon(), (range(port, port + 30) for port in range(1, 60000, 30))
    assert not is_scan_suppressed()
    wait_for_store(daemon)
    [incident_id] = wait_until(lambda: list_incident_ids(daemon.state_dir))
    flowwarden("incidents", "label", incident_id, "benign", "--state-dir", daemon.state_dir, check=True)
    wait_until(is_scan_suppressed, timeout_seconds=20)
