"""The daemon's normal operation: startup, alerts, reload and shutdown."""

import importlib.util
import json
import signal
import socket
import sys
import threading

import pytest

from namespaces import PEER_ADDRESS, SENSOR_ADDRESS, require_programs, wait_until
from packets import SYN, build_connection, build_tcp, build_udp


def get_family(alert):
    return alert["alert"]["metadata"]["family"][0]


@require_programs("nmap")
def test_nmap_raises_exactly_one_scan_incident(network):
    daemon = network.start_daemon()
    network.peer_host.run_command("nmap", "-n", "-Pn", SENSOR_ADDRESS)
    first = daemon.wait_for_alert(PEER_ADDRESS)
    daemon.stop()
    assert {(alert["flow_id"], get_family(alert)) for alert in daemon.read_alerts()} == {
        (first["flow_id"], "scan")
    }
    assert (first["dest_ip"], first["in_iface"], first["host"]) == (
        SENSOR_ADDRESS,
        "eth0",
        socket.gethostname(),
    )


def test_a_flood_from_many_sources_is_one_incident(network):
    daemon = network.start_daemon()
    sources = [f"127.1.{number >> 8}.{number & 255}" for number in range(5000)]
    network.peer_host.send_packets(
        [(0, build_tcp((source, 50000), ("127.0.0.2", 80), SYN)) for source in sources]
    )
    wait_until(daemon.read_alerts)
    daemon.stop()
    assert {(get_family(alert), alert["dest_ip"]) for alert in daemon.read_alerts()} == {
        ("flood", "127.0.0.2")
    }
    assert len(daemon.read_alerts()) <= 2


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_shutdown_scores_the_open_flows(network, build_scan, signal_number):
    daemon = network.start_daemon()
    unfinished = [
        p for n in range(5) for p in build_connection(0, ("127.0.0.1", 2000 + n), ("127.0.0.2", 80))[:-3]
    ]
    sent_count = network.peer_host.send_packets(unfinished + build_scan("127.0.0.9"))
    stats = daemon.stop(signal_number)
    assert (stats["decoder"]["pkts"], stats["flow"]["active"]) == (sent_count, 0)
    assert stats["flowwarden"]["flows_scored"] >= 5
    assert daemon.read_alerts_from("127.0.0.9") and daemon.log_path.read_bytes().endswith(b"}\n")


def test_flows_expire_with_no_packet_arriving(network, inject_fault):
    daemon, server = network.start_daemon(program=inject_fault("advance_clocks_on_signal")), ("127.0.0.2", 80)
    unanswered_syn = [(0, build_tcp(("127.0.0.1", 2000), server, SYN))]
    idle_connection = build_connection(0, ("127.0.0.1", 2001), server)[:-3]
    daemon.wait_for_packets(network.peer_host.send_packets(unanswered_syn + idle_connection))
    assert daemon.get_report().counters["flow"]["active"] == 2
    daemon.process.send_signal(signal.SIGUSR1)
    wait_until(lambda: daemon.get_report().counters["flow"]["active"] == 0)
    assert daemon.get_sensor_counters()["flows_scored"] == 1


def test_systemd_is_notified_of_each_state(network, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(str(tmp_path / "notify"))
        notify_socket.settimeout(20)

        def receive_notification(state):
            while state not in (message := notify_socket.recv(4096).decode()):
                pass
            return message

        daemon = network.start_daemon(environment={"NOTIFY_SOCKET": str(tmp_path / "notify")})
        receive_notification("READY=1")
        assert receive_notification("WATCHDOG=1") == "WATCHDOG=1\nSTATUS=watching"
        daemon.process.send_signal(signal.SIGHUP)
        assert "MONOTONIC_USEC=" in receive_notification("RELOADING=1")
        receive_notification("READY=1")
        daemon.process.terminate()
        receive_notification("STOPPING=1")


def test_a_reloaded_allowlist_applies_immediately_and_flows_are_kept(network, build_scan):
    daemon = network.start_daemon()
    network.peer_host.send_packets(build_scan("127.0.0.9", range(1, 16)))
    daemon.write_settings(detection={"allowlist": [{"sources": ["127.0.0.8"]}]})
    daemon.reload()
    network.peer_host.send_packets(build_scan("127.0.0.8") + build_scan("127.0.0.9", range(16, 31)))
    stats = daemon.stop()
    assert {alert["src_ip"] for alert in daemon.read_alerts()} == {"127.0.0.9"}
    assert stats["flowwarden"]["events_allowlisted"] > 0


def test_reloads_under_load_neither_lose_nor_duplicate_a_packet(network):
    network.add_veth_pair("eth1")
    daemon, stop_event, sent_counts = network.start_daemon(), threading.Event(), []

    def send_packets():
        for number in range(2000):
            sent_counts.append(
                network.peer_host.send_packets(
                    [(0, build_udp(("127.0.0.1", 1 + number), ("127.0.0.2", 53)))] * 5
                )
            )
            if stop_event.wait(0.002):
                return

    sender = threading.Thread(target=send_packets)
    sender.start()
    for capture in ({}, {"filter": "udp"}, {"interfaces": ["eth1", "eth0"]}, {"buffer_megabytes": 8}):
        daemon.write_settings(capture=capture)
        daemon.reload()
        daemon.wait_for_packets(sum(sent_counts))
    stop_event.set()
    sender.join()
    assert daemon.stop()["decoder"]["pkts"] == sum(sent_counts)


def test_invalid_settings_are_rejected_on_reload_and_the_active_ones_stay(network, build_scan):
    daemon = network.start_daemon()
    invalid_settings = {
        "nearest valid key is capture.filter": {"capture": {"filtr": "tcp"}},
        "'prot 80' does not work": {"capture": {"filter": "prot 80"}},
        "cannot write /proc/eve.json": {"alerts": {"log": "/proc/eve.json"}, "capture": {"filter": "udp"}},
        "change only with a restart": {"limits": {"flows": 1000}},
    }
    for cause, settings in invalid_settings.items():
        daemon.write_settings(**settings)
        daemon.reload()
        assert cause in daemon.stderr_path.read_text() and cause in daemon.get_report().warnings[0]
    daemon.settings_path.unlink()
    daemon.reload()
    network.peer_host.send_packets(build_scan("127.0.0.9"))
    assert daemon.wait_for_alert("127.0.0.9")
    daemon.write_settings()
    daemon.reload()
    assert daemon.get_report().warnings == []


def test_a_scan_on_a_bridge_and_its_port_counts_once(network, build_scan):
    network.add_bridge()
    daemon = network.start_daemon(["eth0", "br0"], capture={"filter": "tcp"})
    sent_count = network.peer_host.send_packets(build_scan("127.0.0.9"))
    stats = daemon.stop()
    assert stats["flowwarden"]["packets_duplicate"] == sent_count
    assert daemon.read_alerts()[-1]["alert"]["context"]["counts"]["events"] == 60


def test_one_lost_interface_does_not_block_the_others(network, build_scan):
    network.add_veth_pair("eth1")
    daemon = network.start_daemon(["eth0", "eth1", "eth2"])
    network.sensor_host.run_ip("link set eth0 down")
    network.peer_host.send_packets(build_scan("127.0.0.9"), "eth1")
    assert daemon.wait_for_alert("127.0.0.9")
    wait_until(lambda: daemon.get_report().interface_errors == {"eth0": "down", "eth1": "", "eth2": "absent"})


@require_programs("ethtool")
def test_receive_offload_raises_a_warning_with_a_working_command(network):
    network.sensor_host.run_command("ethtool", "-K", "eth0", "gro", "on")
    daemon = network.start_daemon()
    (warning,) = daemon.get_report().warnings
    assert warning in daemon.stderr_path.read_text()
    network.sensor_host.run_command(*warning.split("`")[1].split())
    daemon.reload()
    assert daemon.get_report().warnings == []


@require_programs("ethtool")
@pytest.mark.parametrize("interface", ["br0", "upper0", "any"])
def test_receive_offload_of_a_lower_device_is_reported(network, interface):
    network.add_bridge()
    network.sensor_host.run_ip("link add link br0 name upper0 up type macvlan")
    network.sensor_host.run_command("ethtool", "-K", "eth0", "gro", "on")
    warnings = network.start_daemon([interface]).get_report().warnings
    assert sum("`ethtool -K eth0 gro off`" in warning for warning in warnings) == 1


def test_a_second_sensor_on_one_state_directory_is_rejected(network):
    daemon = network.start_daemon()
    result = network.sensor_host.run_command(
        sys.executable, "-m", "flowwarden", "run", "--config", daemon.settings_path, check=False
    )
    assert result.returncode == 1 and "another sensor is using" in result.stderr
    assert daemon.get_report().pid == daemon.process.pid


@pytest.mark.skipif(not importlib.util.find_spec("systemd"), reason="needs the extra `journal`")
def test_alerts_reach_the_journal_as_structured_entries(network, build_scan):
    network.sensor_host.run_command("sh", "-c", "mount -t tmpfs tmpfs /run && mkdir -p /run/systemd/journal")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
        journal.bind(f"/proc/{network.sensor_host.pid}/root/run/systemd/journal/socket")
        journal.settimeout(20)
        daemon = network.start_daemon(alerts={"journal": True})
        network.peer_host.send_packets(build_scan("127.0.0.9"))
        entry = dict(line.split("=", 1) for line in journal.recv(65536).decode().splitlines())
    assert (entry["FLOWWARDEN_FAMILY"], entry["FLOWWARDEN_SOURCE"], entry["PRIORITY"]) == (
        "scan",
        "127.0.0.9",
        "5",
    )
    assert json.loads(entry["FLOWWARDEN_EVE"]) == daemon.read_alerts()[0]
    network.peer_host.send_packets(build_scan("127.0.0.8"))
    assert daemon.wait_for_alert("127.0.0.8")
    wait_until(lambda: daemon.get_sensor_counters()["journal_errors"] == 1)
