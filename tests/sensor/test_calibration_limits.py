"""The minimum duration of a sample, and the validation of a stored calibration."""

import base64
import gzip
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from flowwarden.capture.file_source import CaptureFile
from flowwarden.cli import COMMANDS
from flowwarden.cli import calibrate as calibrate_command
from flowwarden.cli.dispatch import dispatch_command
from flowwarden.daemon.state_watcher import StateWatcher
from flowwarden.flows.cic_features import COLUMNS
from flowwarden.site.calibration import (
    CALIBRATION_FILE_NAME,
    MAX_JSON_BYTES,
    MAX_SAMPLE_STEPS,
    load_calibration,
)
from packets import build_pcap, build_udp, sort_by_time
from sensor_runner import load_default_bundle


def write_sample(directory, seconds, flow_count=400):
    endpoints = [(("127.0.0.1", 20000 + index), ("127.0.0.2", 53)) for index in range(flow_count)]
    packets = [
        (index * seconds / flow_count, build_udp(*pair[::step], 40))
        for index, pair in enumerate(endpoints)
        for step in (1, -1)
    ]
    (directory / "sample").write_bytes(build_pcap(sort_by_time(packets)))
    return directory / "sample"


def run_calibrate(state_dir, *arguments):
    arguments = ["calibrate", "--state-dir", state_dir, *arguments]
    return dispatch_command("flowwarden", "flowwarden.cli", COMMANDS, list(map(str, arguments)))


def encode_values(value, count):
    return base64.b64encode(np.full(count, value, "<f4").tobytes()).decode()


@pytest.fixture(scope="module")
def state_dir(tmp_path_factory):
    directory = tmp_path_factory.mktemp("state")
    assert run_calibrate(directory, write_sample(directory, 900)) == 0
    return directory


@pytest.mark.parametrize(("seconds", "expected_status"), [(600, 0), (540, 1)])
def test_a_capture_must_last_ten_minutes(tmp_path, seconds, expected_status):
    assert run_calibrate(tmp_path, write_sample(tmp_path, seconds)) == expected_status


@pytest.mark.parametrize(("interrupted_at", "expected_status"), [(None, 0), (610, 0), (400, 1)])
def test_a_live_sample_includes_idle_time(tmp_path, monkeypatch, interrupted_at, expected_status):
    clock = SimpleNamespace(monotonic=lambda: 0, time_ns=lambda: 0)

    def replay_packets(_settings, decoder, seconds):
        yield from CaptureFile(write_sample(tmp_path, 300), decoder)
        clock.monotonic = lambda: interrupted_at or seconds
        if interrupted_at:
            raise KeyboardInterrupt

    monkeypatch.setattr(calibrate_command, "capture_packets", replay_packets)
    monkeypatch.setattr(calibrate_command, "time", clock)
    assert (
        run_calibrate(tmp_path, "-i", "test0", "--duration", "1h" if interrupted_at else "10m")
        == expected_status
    )


INVALID_FIELDS = [
    *(("budget", value) for value in (0, -0.1, 1, 5, float("nan"), float("inf"), "0.01", None)),
    *(("seconds", value) for value in (-1, float("nan"), 10**400)),
    *(("flows", value) for value in (-1, 1.5)),
    ("made", "\x1b[2J"),
    ("padding", " " * MAX_JSON_BYTES),
    *(
        ("routine", [entry])
        for entry in (["x", "::1", 1, 6], ["::1", "::2", 2**16, 6], ["::1", "::2", 1, -1], [])
    ),
    *(("samples.flow.steps", value) for value in (0, -1, 2, 10**30, "1")),
    ("samples.conversation.steps", 1),
    ("samples.flow.columns", []),
    ("samples.flow.columns", [column.replace("Protocol", "Other") for column in COLUMNS]),
    *(("samples.flow.data", encode_values(value, 200 * len(COLUMNS))) for value in (np.nan, np.inf)),
    ("samples.flow.data", encode_values(1, 3)),
    ("samples.flow.data", encode_values(1, (MAX_SAMPLE_STEPS + 1) * len(COLUMNS))),
]


@pytest.mark.parametrize(("path", "value"), INVALID_FIELDS, ids=[path for path, _ in INVALID_FIELDS])
def test_the_daemon_reports_an_invalid_value_and_ignores_the_file(state_dir, tmp_path, path, value):
    document = parent = json.loads(gzip.decompress((state_dir / CALIBRATION_FILE_NAME).read_bytes()))
    *parent_keys, key = path.split(".")
    for parent_key in parent_keys:
        parent = parent[parent_key]
    parent[key] = value
    (tmp_path / CALIBRATION_FILE_NAME).write_bytes(gzip.compress(json.dumps(document).encode(), 1))
    watcher = StateWatcher(tmp_path)
    assert watcher.calibration is None
    assert f"cannot use {tmp_path / CALIBRATION_FILE_NAME}" in watcher.errors["calibration"]


@pytest.mark.parametrize("anomaly_score", [0, np.nan])
def test_an_unusable_threshold_is_not_applied(state_dir, monkeypatch, caplog, anomaly_score):
    model = replace(load_default_bundle().models["flow"])
    monkeypatch.setattr(type(model), "compute_anomaly", lambda _, rows: np.full(len(rows), anomaly_score))
    assert load_calibration(state_dir).calibrate_model("flow", model) is model
    assert CALIBRATION_FILE_NAME in caplog.text


def test_flows_does_not_overwrite_the_calibration_that_it_reads(flowwarden, state_dir):
    result = flowwarden(
        "flows", state_dir / "sample", "--state-dir", state_dir, "-o", state_dir / CALIBRATION_FILE_NAME
    )
    assert result.returncode == 1 and load_calibration(state_dir)
