"""Sync of a trained bundle to a real daemon. The HTTP server is the peer on the monitored link."""

import csv
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from ipaddress import ip_address
from urllib.request import urlopen

import pytest
import yaml

from flowwarden import cli
from flowwarden.bundles.loader import load_bundle
from flowwarden.site.calibration import load_calibration
from flowwarden_trainer import cli as trainer_cli
from namespaces import PEER_ADDRESS, SENSOR_ADDRESS, create_network, wait_until
from packets import build_connection, build_pcap
from sensor_runner import export_flows
from sync.deployment import Deployment, RepositoryHandler, run_command, run_server
from traffic import Hosts, build_port_scan

SERVER_ADDRESS, ALLOWLISTED_ADDRESS = "127.0.0.2", "127.0.0.66"
TRAINER_SETTINGS = {
    "data": {"inputs": ["TotLen Fwd Pkts", "TotLen Bwd Pkts"]},
    "balance": {"method": "none"},
    "network": {"lstm_units": [8], "dense_units": 8, "vae_units": [8], "latent_size": 2, "shap_rows": 2}
    | {"epochs": 6, "vae_epochs": 1, "batch_size": 32, "learning_rate": 0.02},
}


def make_connection(index, client, server, min_size, max_size):
    rng = random.Random(index)
    sizes = rng.randint(min_size, max_size), -rng.randint(min_size, max_size)
    return build_connection(index, (client, 20000 + index), (server, 80), sizes)


def make_benign_traffic(count, first_index=0):
    """Each connection has a unique address pair, so that no bundle raises an alert."""
    address_pairs = {
        n: (ip_address("127.1.0.0") + n, ip_address("127.2.0.0") + n)
        for n in range(first_index, first_index + count)
    }
    return [
        packet for index, pair in address_pairs.items() for packet in make_connection(index, *pair, 1, 30)
    ]


def make_downloads(client, count):
    return [
        packet
        for index in range(count)
        for packet in make_connection(index, client, SERVER_ADDRESS, 100, 1400)
    ]


@pytest.fixture(scope="module")
def trained_bundle(tmp_path_factory):
    """A bundle that classifies every large transfer as botnet traffic, including the sensor's sync."""
    from flowwarden_trainer.export.converter import convert_graph

    directory = tmp_path_factory.mktemp("trained_bundle")
    labeled_rows = [
        row | {"Label": label}
        for label, packets in (
            ("Benign", make_benign_traffic(500)),
            ("Bot", make_downloads("127.0.0.1", 300)),
        )
        for row in export_flows(packets)
    ]
    with (directory / "rows.csv").open("w") as file:
        writer = csv.DictWriter(file, labeled_rows[0])
        writer.writeheader()
        writer.writerows(labeled_rows)
    (directory / "tiny.yaml").write_text(yaml.safe_dump(TRAINER_SETTINGS))
    with pytest.MonkeyPatch.context() as patch:
        # Convert in this process, to avoid a second start of TensorFlow.
        patch.setattr(
            "flowwarden_trainer.hybrid.quantize_graphs", lambda graphs: list(map(convert_graph, graphs))
        )
        options = "-o", directory / "bundle", "--config", directory / "tiny.yaml", "--jobs", 1
        result = run_command(trainer_cli, "train", directory / "rows.csv", *options)
    assert result.status == 0, result.stderr
    return directory / "bundle"


@pytest.fixture
def network(tmp_path):
    with create_network(tmp_path) as hosts:
        hosts.add_veth_pair()
        yield hosts


@contextmanager
def serve_on_peer(network):
    with network.peer_host.enter_namespace():
        server = ThreadingHTTPServer((PEER_ADDRESS, 0), RepositoryHandler)
    with run_server(network.directory / "repo", server):
        yield Deployment(network.directory, server)


@pytest.fixture
def deployment(network, request, monkeypatch):
    """`trained_bundle` is requested last, so that a skipped test does not train."""
    monkeypatch.setenv("no_proxy", "*")
    with serve_on_peer(network) as deployment:
        assert (
            deployment.run_publish(request.getfixturevalue("trained_bundle"), deployment.repository).status
            == 0
        )
        yield deployment


@contextmanager
def generate_load(network):
    """Replay up to 400 connections a second. Yields the packet count of each round."""
    packet_counts, stop_event = [], threading.Event()

    def replay_traffic():
        for first_index in range(0, 40_000, 20):
            packet_counts.append(network.peer_host.send_packets(make_benign_traffic(20, first_index)))
            if stop_event.wait(0.05):
                return
        pytest.fail("all 40,000 connections were sent before the bundle switch finished")

    with ThreadPoolExecutor() as pool:
        replay_future = pool.submit(replay_traffic)
        try:
            yield packet_counts
        finally:
            stop_event.set()
        replay_future.result()


def make_port_scan(source):
    return build_port_scan(Hosts(source, SERVER_ADDRESS, source))


def test_bundle_switch_under_load_drops_no_packet_and_keeps_calibration_and_allowlist(
    network, deployment, trained_bundle
):
    (sample := deployment.directory / "sample").write_bytes(
        build_pcap(make_benign_traffic(700, first_index=500))
    )
    assert (
        run_command(cli, "calibrate", sample, "--budget", 30, "--state-dir", deployment.state_dir).status == 0
    )
    bundle = load_bundle(trained_bundle)
    daemon = network.start_daemon(
        capture={"filter": "net 127.0.0.0/8"}, detection={"allowlist": [{"hosts": [ALLOWLISTED_ADDRESS]}]}
    )
    builtin_version = daemon.get_sensor_counters()["bundle"]

    with generate_load(network) as packet_counts:
        packet_counts.append(network.peer_host.send_packets(make_port_scan("127.0.0.10")))
        context_before = daemon.wait_for_alert("127.0.0.10")["alert"]["context"]
        arguments = (
            "sync",
            deployment.url,
            "--trust",
            deployment.repository / "root.json",
            "--config",
            daemon.settings_path,
        )
        network.sensor_host.run_command(sys.executable, "-m", "flowwarden", *arguments)
        wait_until(lambda: daemon.get_sensor_counters()["bundle"] == bundle.manifest.version)
        packet_counts.append(
            network.peer_host.send_packets(
                make_port_scan(ALLOWLISTED_ADDRESS)
                + make_downloads(ALLOWLISTED_ADDRESS, 60)
                + make_downloads("127.0.0.11", 60)
            )
        )
        context_after = daemon.wait_for_alert("127.0.0.11")["alert"]["context"]
    status = run_command(cli, "status", "--config", daemon.settings_path).stdout
    stats = daemon.stop()

    assert (stats["decoder"]["pkts"], stats["capture"]["kernel_drops"]) == (sum(packet_counts), 0)
    assert context_before["bundle"] == builtin_version != context_after["bundle"] == bundle.manifest.version
    assert f"switched to bundle {bundle.manifest.version}" in status
    model = bundle.models["flow"]
    calibrated = load_calibration(deployment.state_dir).calibrate_model("flow", model)
    assert float(context_after["anomaly_threshold"]) == round(calibrated.spec.anomaly_threshold, 6)
    assert float(context_after["anomaly_threshold"]) != round(model.spec.anomaly_threshold, 6)
    assert ALLOWLISTED_ADDRESS not in {alert["src_ip"] for alert in daemon.read_alerts()}
    assert stats["flowwarden"]["events_allowlisted"] > 0


def test_sync_traffic_is_suppressed_and_other_traffic_of_both_hosts_is_not(network, deployment):
    daemon = network.start_daemon()
    with network.sensor_host.enter_namespace():
        assert deployment.run_initial_sync().status == 0
    daemon.wait_for_message("scoring with bundle", 2)
    with network.sensor_host.enter_namespace():
        assert [deployment.run_sync().status for _ in range(30)] == [0] * 30
    wait_until(lambda: daemon.get_report().counters["flowwarden"]["events_allowlisted"])
    assert daemon.read_alerts() == []

    with serve_on_peer(network) as other_deployment, network.sensor_host.enter_namespace():
        for _ in range(60):
            urlopen(f"{other_deployment.url}/metadata/timestamp.json", timeout=20).read()
    assert daemon.wait_for_alert(SENSOR_ADDRESS)["dest_port"] == other_deployment.server.server_port
    network.peer_host.send_packets(build_port_scan(Hosts(PEER_ADDRESS, SENSOR_ADDRESS, PEER_ADDRESS)))
    assert daemon.wait_for_alert(PEER_ADDRESS)["alert"]["metadata"]["family"] == ["scan"]
