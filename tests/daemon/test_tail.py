import json
import os
import pty
import subprocess
import sys
import time
from copy import deepcopy
from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.cli import COMMANDS
from flowwarden.cli.dispatch import dispatch_command
from flowwarden.common.time_units import format_timestamp
from flowwarden.outputs.log_filter import AlertFilter
from namespaces import read_records, wait_until

TAIL_COMMAND = [sys.executable, "-m", "flowwarden", "tail", "--log"]


def encode_line(record):
    return json.dumps(record, separators=(",", ":")) + "\n"


@pytest.fixture
def build_line(alert_record):
    def build_alert_line(number, hours_ago=0):
        record = deepcopy(alert_record) | {"flow_id": number, "src_ip": f"10.0.0.{number}"}
        record["timestamp"] = format_timestamp(int((time.time() - 3600 * hours_ago) * 1e6))
        record["alert"]["severity"] = 1 + number % 4
        record["alert"]["metadata"]["family"] = ["scan" if number % 3 else "flood"]
        return encode_line(record)

    return build_alert_line


@pytest.fixture
def log_path(tmp_path, build_line):
    """Twelve alerts an hour apart, in two files, mixed with lines that are not alerts."""
    lines = [build_line(number, 11 - number) for number in range(12)]
    (tmp_path / "eve.json.1").write_text("".join(lines[:6]) + 'invalid\n\n{"event_type":"stats"}\n')
    (tmp_path / "eve.json").write_text("".join(lines[6:]) + lines[0][:-9])
    return tmp_path / "eve.json"


@pytest.fixture
def run_tail(log_path, capsys):
    def run_and_capture(*arguments):
        status = dispatch_command(
            "flowwarden", "flowwarden.cli", COMMANDS, ["tail", "--log", str(log_path), *arguments]
        )
        return status, *capsys.readouterr()

    return run_and_capture


@pytest.mark.parametrize(
    ("arguments", "numbers"),
    [
        ("", range(2, 12)),
        ("-n 0", []),
        ("-n 99", range(12)),
        ("--severity HIGH", [0, 4, 8]),
        ("--severity 2 -n 3", [5, 8, 9]),
        ("--family flood", [0, 3, 6, 9]),
        ("--host 10.0.0.1 --host 10.0.0.8/31 --host fd00::/8", [1, 8, 9]),
        ("--host 127.0.0.2 -n 1", [11]),
        ("--since 150m", [9, 10, 11]),
        ("--since 2001-01-01", range(12)),
        ("--since 1d --until 570m", [0, 1]),
        ("--until 2001-01-01T08:00+02:00", []),
    ],
)
def test_filters(run_tail, arguments, numbers):
    status, output, stderr = run_tail("--json", *arguments.split())
    assert [json.loads(text)["flow_id"] for text in output.splitlines()] == list(numbers)
    assert (status, stderr) == (0, "")


@given(st.ip_addresses(), st.integers(0, 32))
def test_the_block_prefilter_never_rejects_a_matching_host(alert_record, address, host_bits):
    network = ip_network((address, address.max_prefixlen - host_bits), strict=False)
    alert_filter = AlertFilter(4, ["scan"], [network], None, None)
    encoded = encode_line(alert_record | {"dest_ip": str(address)}).encode()
    assert alert_filter.matches_line(encoded) and alert_filter.may_match_block(encoded)


@pytest.mark.parametrize("arguments", ["-n 9999", "--since 2001-01-01"], ids=["backward", "forward"])
def test_a_log_of_many_blocks_gives_every_match(run_tail, log_path, build_line, arguments):
    lines = [build_line(number).replace('"scan"', '"botnet"') for number in range(250)]
    other_lines = build_line(1) * 400
    log_path.write_text(other_lines + "".join(lines * 4) + other_lines * 2 + lines[7])
    output = run_tail("--json", "--family", "botnet", *arguments.split())[1]
    assert output.splitlines(True) == [text for text in [*lines * 4, lines[7]] if "botnet" in text]


@pytest.mark.parametrize("arguments", ["--since yesterday", "--host 10.0.0.300", "-n -1", "--family worm"])
def test_a_bad_filter_is_reported(run_tail, capsys, arguments):
    with pytest.raises(SystemExit):
        run_tail(*arguments.split())
    assert arguments.split()[1] in capsys.readouterr().err


def test_a_missing_log_is_distinguished_from_no_alerts(run_tail, log_path):
    assert run_tail("--family", "botnet") == (0, "No alerts.\n", "")
    status, _, stderr = run_tail("--log", str(log_path.with_name("other")))
    assert status == 1 and "there is no log" in stderr


def test_a_terminal_gets_color_and_evidence_and_a_pipe_no_color(run_tail, log_path):
    master, slave = pty.openpty()
    subprocess.run(
        [*TAIL_COMMAND, log_path, "-n", "1"], stdout=slave, env=os.environ | {"NO_COLOR": ""}, check=True
    )
    terminal_text = os.read(master, 4096).decode()
    for descriptor in (master, slave):
        os.close(descriptor)
    assert "\x1b[" in terminal_text and "ports probed" in terminal_text
    assert "\x1b" not in run_tail()[1]


def test_control_characters_in_the_log_are_escaped(run_tail, log_path, build_line):
    log_path.write_text(build_line(1).replace("Port scan", "\\u001b[2J").replace('"TCP"', '"\\u009b"'))
    for arguments in ([], ["--json"]):
        assert not set("\x1b\x9b") & set(run_tail(*arguments)[1])


def test_follow_survives_rotation_deletion_and_truncation(log_path, build_line, tmp_path):
    output_path = tmp_path / "output"
    changes = [
        lambda: None,
        lambda: log_path.replace(f"{log_path}.1"),
        log_path.unlink,
        lambda: log_path.write_text(""),
    ]
    log_path.write_text(build_line(0))
    with (
        output_path.open("w") as output,
        subprocess.Popen([*TAIL_COMMAND, log_path, "-fn1", "--json"], stdout=output) as process,
    ):
        try:
            wait_until(lambda: read_records(output_path))
            for number, change in enumerate(changes, 1):
                change()
                with log_path.open("a") as file:
                    file.write(build_line(number))
                wait_until(lambda number=number: len(read_records(output_path)) > number)
        finally:
            process.terminate()
    assert [record["flow_id"] for record in read_records(output_path)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("arguments", [[], ["--json"]])
def test_a_stopped_sensor_is_reported_on_stderr(run_tail, tmp_path, arguments):
    status, output, stderr = run_tail("--state-dir", str(tmp_path), *arguments)
    assert (status, output) == run_tail(*arguments)[:2]
    assert "the sensor is stopped" in stderr


def test_follow_reports_a_sensor_only_once_it_has_stopped(network, flowwarden, tmp_path):
    daemon, stderr_path = network.start_daemon(), tmp_path / "stderr"
    assert flowwarden("tail", "--config", daemon.settings_path).stderr == ""
    with (
        stderr_path.open("w") as stderr,
        subprocess.Popen(
            [*TAIL_COMMAND, daemon.log_path, "-f", "--config", daemon.settings_path], stderr=stderr
        ) as process,
    ):
        try:
            daemon.stop()
            wait_until(lambda: "the sensor is stopped" in stderr_path.read_text())
        finally:
            process.terminate()


@pytest.mark.parametrize("command", ["--help", "status", "tail", "settings"])
def test_lightweight_commands_import_no_large_library(flowwarden, command):
    imported_modules = flowwarden(command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert "argparse" in imported_modules and not {"numpy", "ai_edge_litert", "tuf"} & set(imported_modules)
