"""A real daemon and notifier in a network namespace, with the servers on its loopback interface."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from flowwarden.notifications.delivery_status import get_delivery_status
from flowwarden.schema.incident_ids import format_incident_id
from flowwarden.storage.database import open_database, write_transaction
from namespaces import create_network, wait_until
from notification_servers import RecordingServer
from packets import build_rejected

_SHORT_GRACE = """
from flowwarden.cli import main
from flowwarden.notifications import health_watcher, notifier
health_watcher.GRACE_SECONDS, notifier._HEALTH_POLL_SECONDS = 1, 0
raise SystemExit(main())
"""


@pytest.fixture
def network(tmp_path):
    with create_network(tmp_path) as network:
        network.add_veth_pair()
        network.sensor_host.run_ip("link set dev lo up")
        yield network


@contextmanager
def run_notifier(network, daemon, program=("-m", "flowwarden")):
    command = [*network.sensor_host.command_prefix, sys.executable, *program]
    with subprocess.Popen([*command, "notify", "--config", daemon.settings_path]) as process:
        try:
            wait_until(lambda: "not running" not in get_delivery_status(daemon.state_dir, True).summary)
            yield
        finally:
            process.kill()


def send_scan(network, source):
    probes = (build_rejected(0, (source, 50000), ("127.0.0.2", port)) for port in range(1, 61))
    network.peer_host.send_packets([packet for probe in probes for packet in probe])


def list_sources(server):
    return [message.body.partition(" sent")[0].removeprefix("<p>") for message in server.messages]


@pytest.mark.parametrize("protocol", ["http", "smtp"])
def test_a_scan_arrives_once_also_after_an_outage_and_a_muted_repeat_does_not(network, flowwarden, protocol):
    with network.sensor_host.enter_namespace():
        server = RecordingServer(protocol)
    settings = {"notifications": {"url": server.url.replace("format=html", "format=text")}}
    daemon = network.start_daemon(**settings)
    with run_notifier(network, daemon):
        send_scan(network, "127.0.0.11")
        wait_until(lambda: server.messages)
        server.stop()
        send_scan(network, "127.0.0.12")
        wait_until(lambda: get_delivery_status(daemon.state_dir, True).is_failing)
        assert "FAILING" in flowwarden("status", "--config", daemon.settings_path).stdout
    first_id = format_incident_id(daemon.wait_for_alert("127.0.0.11")["flow_id"])
    daemon.stop()
    assert flowwarden("mute", first_id, "--state-dir", daemon.state_dir).returncode == 0

    daemon = network.start_daemon(**settings)
    with network.sensor_host.enter_namespace():
        server.start()
    with run_notifier(network, daemon):
        for source in ("127.0.0.11", "127.0.0.13"):
            send_scan(network, source)
        wait_until(lambda: len(server.messages) >= 3)
        wait_until(lambda: "last delivered" in get_delivery_status(daemon.state_dir, True).summary)
    server.stop()
    assert list_sources(server) == ["127.0.0.11", "127.0.0.12", "127.0.0.13"]


def test_a_blind_sensor_and_its_recovery_are_reported(network):
    with network.sensor_host.enter_namespace():
        server = RecordingServer("http")
    daemon = network.start_daemon(notifications={"url": server.url})
    with run_notifier(network, daemon, ("-c", _SHORT_GRACE)):
        for message_count, link_state in enumerate(("down", "up"), 1):
            network.sensor_host.run_ip(f"link set dev eth0 {link_state}")
            wait_until(lambda count=message_count: len(server.messages) == count)
    server.stop()
    assert server.titles == ["The sensor is blind", "The sensor has recovered"]
    assert "eth0" in server.messages[0].body


def test_a_store_that_cannot_be_written_is_reported_and_its_incident_follows(network):
    with network.sensor_host.enter_namespace():
        server = RecordingServer("http")
    daemon = network.start_daemon(notifications={"url": server.url})
    with run_notifier(network, daemon, ("-c", _SHORT_GRACE)):
        with open_database(daemon.state_dir, create=True) as connection, write_transaction(connection):
            send_scan(network, "127.0.0.11")
            wait_until(lambda: server.messages)
        wait_until(lambda: len(server.messages) == 3)
    server.stop()
    assert server.titles[0] == "Incidents cannot be stored"
    assert sorted(server.titles[1:]) == ["LOW: Port scan", "The sensor has recovered"]
