"""Files that commit 3a75761 wrote must stay readable. format-1/README.md describes them."""

import csv
import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
import yaml

from flowwarden.bundles.loader import load_bundle
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.site.calibration import load_calibration

FIXTURES = Path(__file__).with_name("format-1")
ATTACK_CAPTURE = Path(__file__).parents[2] / "recordings/train/attack/ftplib-guess_1.pcap.gz"
BUNDLE_VERSION = "2027.01.08-46ce0968"


@pytest.fixture(autouse=True)
def working_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "format-1", symlinks=True))


@pytest.fixture
def run_command(flowwarden):
    def run_and_get_stdout(*arguments):
        result = flowwarden(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_and_get_stdout


def read_json(path):
    return json.loads(Path(path).read_text())


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_contains(actual, expected):
    """Compare recursively. `actual` may have additional keys, which later releases add."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


def test_edited_settings_keep_every_value(run_command):
    settings = yaml.safe_load(run_command("settings", "--config", "settings/edited.yaml"))
    assert_contains(settings, yaml.safe_load(Path("settings/edited.yaml").read_text()))


def test_installed_settings_are_read(run_command):
    settings = yaml.safe_load(run_command("settings", "--config", "settings/installed.yaml"))
    expected = {
        "state_dir": "/var/lib/flowwarden",
        "capture": {"interfaces": ["eth0"], "buffer_megabytes": 8},
        "detection": {"allowlist": []},
        "alerts": {"log": "/var/log/flowwarden/eve.json", "log_megabytes": 50},
        "limits": {"flows": 65536},
    }
    assert_contains(settings, expected)


def test_calibration_keeps_every_field():
    stored = json.loads(gzip.decompress(Path("state/calibration.json.gz").read_bytes()))
    assert (stored["flows"], len(stored["routine"])) == (320, 4)
    assert_contains(json.loads(msgspec.json.encode(load_calibration(Path("state")))), stored)


def test_calibration_sets_the_anomaly_threshold(run_command):
    # With a confidence threshold of 1, the anomaly threshold decides every verdict.
    manifest = read_json("state/models/current/manifest.json")
    manifest["models"]["flow"]["cutoff"] = 1
    Path("state/models/current/manifest.json").write_text(json.dumps(manifest))

    def count_anomalous_flows(*options):
        output = run_command("flows", "calibration-input.pcap.gz", "--score", *options)
        rows = [row for row in csv.DictReader(output.splitlines()) if row["Verdict"] != "unscored"]
        assert len(rows) == 320
        return sum(row["Verdict"] in ("reinforced", "escalated") for row in rows)

    expected_count = pytest.approx(320 * 0.25, abs=10)  # calibrate --budget 25
    assert count_anomalous_flows("--state-dir", "state") == expected_count
    assert count_anomalous_flows("--model", "state/models/current") != expected_count


def test_tail_shows_threshold_alerts_and_model_alerts(run_command):
    output = run_command("tail", "--log", "log/eve.json", "--state-dir", "state")
    assert (output.count("Port scan"), output.count("Password guessing")) == (2, 2)
    for expected_text in (
        "127.1.97.139 -> 127.2.136.201 port 23",
        "closed or silent ports probed: 144",
        "time taken: 0.262 s",
        "the server took to respond: 3.59 s",
        "+0.23",
    ):
        assert expected_text in output


def test_tail_filters_records_and_prints_them_unchanged(run_command):
    records = parse_json_lines(Path("log/eve.json").read_text())
    command = "tail", "--json", "--log", "log/eve.json", "--state-dir", "state"
    assert parse_json_lines(run_command(*command)) == records
    assert parse_json_lines(run_command(*command, "--family", "brute-force")) == records[1::2]
    assert parse_json_lines(run_command(*command, "--host", "127.1.97.139")) == records[0::2]


def test_stats_records_keep_the_released_keys(run_command):
    """No command reads the stats log, so its contract is the keys that users' tools read."""
    released = read_json("log/eve.stats.json")["stats"]
    current = parse_json_lines(run_command("analyze", "--json", "calibration-input.pcap.gz"))[-1]["stats"]
    daemon_keys = {"packets_duplicate", "alerts_waiting", "alerts_lost", "journal_errors", "clock_steps"}
    for section in ("decoder", "flow", "detect", "flowwarden"):
        assert released[section].keys() - daemon_keys <= current[section].keys()


def test_bundle_detects_an_attack_with_its_conversation_model(run_command):
    *alerts, stats = parse_json_lines(
        run_command("analyze", "--json", "--state-dir", "state", ATTACK_CAPTURE)
    )
    expected_context = {"bundle": BUNDLE_VERSION, "detector": "conversation model"}
    assert_contains(
        alerts[0]["alert"], {"metadata": {"family": ["brute-force"]}, "context": expected_context}
    )
    assert stats["stats"]["flowwarden"]["flows_scored"] == 55


def test_bundle_encodes_connections_as_their_plain_inputs():
    bundle = load_bundle(Path("state/models/current"))
    bundle.check_vectors()
    inputs = np.arange(0, 160, 8, dtype=np.uint8).reshape(2, 10)
    assert (bundle.manifest.format, bundle.encoder.latent_size) == (1, 10)
    np.testing.assert_array_equal(bundle.encoder.encode(inputs), np.arange(20).reshape(2, 10))


def test_calibration_applies_to_the_default_bundle():
    calibration, model = load_calibration(Path("state")), load_bundle(DEFAULT_BUNDLE).models["flow"]
    assert calibration.calibrate_model("flow", model).spec.anomaly_threshold != model.spec.anomaly_threshold


@pytest.mark.parametrize("expected_state", ["in use, pinned", "rolled back"])
def test_models_lists_the_installed_bundle(run_command, expected_state):
    if expected_state == "rolled back":
        shutil.copy("installed-after-rollback.json", "state/models/installed.json")
        Path("state/models/current").unlink()
    row = run_command("models", "--state-dir", "state").splitlines()[1]
    assert " ".join(row.split()) == f"{BUNDLE_VERSION} 33.33% 1.85% 2027-01-08 11:36 UTC {expected_state}"


def test_status_shows_the_last_sync(flowwarden):
    status = json.loads(flowwarden("status", "--json", "--state-dir", "state").stdout)
    expected_summary = f"2027-01-08 11:36 UTC from http://127.0.0.1:8080: switched to bundle {BUNDLE_VERSION}"
    assert_contains(status["sync"], {"summary": expected_summary, "warnings": []})


def test_sync_uses_the_stored_root_and_channel(run_command):
    assert (
        run_command("sync", "repository", "--state-dir", "state")
        == f"Bundle {BUNDLE_VERSION} is up to date.\n"
    )
    for name in ("installed.json", "source.json"):
        expected = read_json(FIXTURES / "state/models" / name)
        expected.pop("location", None)
        assert_contains(read_json(f"state/models/{name}"), expected)


def test_new_sensor_installs_from_the_repository(run_command):
    options = "--trust", "repository/root.json", "--channel", "canary", "--state-dir", "new-state"
    assert run_command("sync", "repository", *options) == f"Switched to bundle {BUNDLE_VERSION}.\n"


def test_publication_state_rebuilds_the_repository(run_command):
    pytest.importorskip("cryptography")
    script = "import sys; from flowwarden_trainer.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "publish", "--resign", "rebuilt", "--keys", "test-keys"]
    assert f"canary: bundle {BUNDLE_VERSION}" in subprocess.check_output(command, text=True, timeout=120)

    def read_targets(repository):
        return {path.name: path.read_bytes() for path in Path(repository).glob("targets/canary/*")}

    assert read_targets("rebuilt") == read_targets("repository") != {}
    assert read_json("rebuilt/metadata/timestamp.json")["signed"]["x-valid-days"] == 36500
    assert "is up to date" in run_command("sync", "rebuilt", "--state-dir", "state")
