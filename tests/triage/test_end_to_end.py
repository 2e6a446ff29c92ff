"""Mutes and labels, with the real sensor."""

import json

import pytest

from flowwarden.common.resources import DEMO_CAPTURE
from flowwarden.persistence.sensor_link import extend_allowlist
from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.settings.schema import Settings
from flowwarden.storage.incident_changes import read_changes
from flowwarden.storage.incident_store import load_accepted_behaviours
from flowwarden.triage.actions import label_incident
from flowwarden.triage.incident_filter import IncidentFilter
from flowwarden.triage.incidents import list_incidents
from namespaces import create_network, wait_until
from packets import build_pcap, build_rejected, sort_by_time
from sensor import covert_attacks, lan_attacks
from sensor_runner import load_default_bundle

REPEAT_DELAY_SECONDS = 3 * 86400  # longer than any incident stays open
ATTACKS = covert_attacks.ATTACKS | lan_attacks.ATTACKS


def list_stored(run_command):
    return [json.loads(line) for line in run_command("incidents --json --all").splitlines()]


@pytest.mark.parametrize("action", ["mute {id}", "incidents label {id} benign"])
def test_a_repeat_of_each_attack_is_quiet(run_command, state_dir, tmp_path, action):
    packets = [packet for attack in ATTACKS.values() for packet in attack()]

    def analyze_repeat(index):
        path = tmp_path / f"{index}.pcap"
        path.write_bytes(
            build_pcap(sort_by_time([(t + index * REPEAT_DELAY_SECONDS, f) for t, f in packets]))
        )
        run_command("analyze", path, "--save", state_dir)
        return list_stored(run_command)

    originals = analyze_repeat(0)
    for incident in originals:
        run_command(action.format(id=incident["id"]))
    original_ids = {incident["flow_id"] for incident in originals}
    repeats = [each for each in analyze_repeat(1) if each["flow_id"] not in original_ids]
    assert len(originals) >= len(ATTACKS)
    assert [each["summary"] for each in repeats if each["status"] != "muted"] == []
    assert bool(repeats) == action.startswith("mute")


def test_a_running_sensor_applies_a_mute_without_a_reload(run_command, connection, tmp_path):
    def scan_host(source):
        packets = [
            each for port in range(1, 61) for each in build_rejected(0, (source, 50000), ("127.0.0.2", port))
        ]
        network.peer_host.send_packets(packets)
        daemon.wait_for_alert(source)
        return wait_until(lambda: [each for each in list_stored(run_command) if each["src_ip"] == source])[0]

    with create_network(tmp_path) as network:
        network.add_veth_pair()
        daemon = network.start_daemon()
        run_command("mute --any-source", scan_host("127.0.0.8")["id"])
        assert scan_host("127.0.0.9")["status"] == "muted"
    assert read_changes(connection, 0) == []


def test_no_other_detector_reports_a_behaviour_that_was_labelled_benign(flowwarden, connection, state_dir):
    """In the demo, a count and a model both find the slow requests."""
    flowwarden("demo", "--save", state_dir, check=True)
    for incident in list_incidents(connection, IncidentFilter()).incidents:
        label_incident(connection, incident.id, "benign")
    settings = extend_allowlist(Settings(), load_accepted_behaviours(connection))
    assert list(replay_captures([DEMO_CAPTURE], Sensor(SensorConfig(load_default_bundle(), settings)))) == []
