import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from scapy.layers.inet import TCP
from scapy.utils import rdpcap

from flowwarden.common.errors import FlowwardenError
from flowwarden_trainer.lab import batch
from flowwarden_trainer.lab.run import verify_label
from flowwarden_trainer.lab.scenarios import HTTP_FLOOD, SCENARIOS, SSH_BRUTE_FORCE

RECORDINGS_DIRECTORY = Path(__file__).resolve().parents[2] / "recordings"
LAB_COMMAND = [sys.executable, "-c", "import sys, flowwarden_trainer.cli as c; sys.exit(c.main())", "lab"]
SINGLE_RUN_OPTIONS = ["--share", "0.001", "--gap", "0.01"]
SERVERS_DIRECTORY = Path(os.environ.get("FLOWWARDEN_LAB_SERVERS", RECORDINGS_DIRECTORY.parent / "servers"))
SERVER_SEARCH_PATH = f"{SERVERS_DIRECTORY}/usr/sbin:{SERVERS_DIRECTORY}/usr/bin:/usr/sbin:/usr/bin"
SERVICE_PROGRAMS = {
    "postgresql": "pg_createcluster",
    "mariadb": "mariadbd",
    "redis": "redis-check-rdb",
    "mqtt": "mosquitto",
    "imap": "dovecot",
    "pop3": "dovecot",
}

requires_namespaces = pytest.mark.skipif(
    os.geteuid() != 0
    or not Path("/dev/net/tun").exists()
    or not all(shutil.which(tool, path="/usr/sbin:/usr/bin") for tool in ("ip", "ssh-keygen", "openssl")),
    reason="the lab needs root, TAP devices, iproute2, the OpenSSH client and OpenSSL",
)


def run_lab(output_directory, *options):
    command = [*LAB_COMMAND, "-o", output_directory, *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


def read_labels(directory):
    return list(csv.DictReader((directory / "labels.tsv").read_text().splitlines(), delimiter="\t"))


def find_run_pids(temporary_directory):
    result = subprocess.run(
        ["pgrep", "-f", f"lab.run .*{temporary_directory}"], capture_output=True, text=True
    )
    return result.stdout.split()


def wait_until(predicate, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline, f"the predicate was still false after {timeout_seconds} s"
        time.sleep(0.05)


def test_scenarios_are_selected_by_name_tool_kind_or_family():
    selected = batch.select_scenarios(["ssh-guess", "scp"], ["medusa", "ncrack-ssh"])
    assert {scenario.name for scenario in selected} == {"hydra-ssh", "openssh-guess", "scp"}
    with pytest.raises(FlowwardenError, match=r"Unknown scenario.*hidra"):
        batch.select_scenarios([], ["hidra"])


def test_planned_runs_depend_only_on_seed():
    first, repeated, other = (
        batch.plan_runs(list(SCENARIOS.values()), seed, 1, 1, 9) for seed in (0, 0, 1000)
    )
    assert first == repeated
    assert len(set(first)) == len(first)
    assert set(first).isdisjoint(other)


@pytest.mark.parametrize(
    ("spec", "log_text", "flow_count", "duration_seconds"),
    [
        (SSH_BRUTE_FORCE, "Connection closed\n" * 30, 30, 9),
        (SSH_BRUTE_FORCE, "Failed password\n" * 30, 0, 9),
        (HTTP_FLOOD, "http_status=200\n" * 1000, 30, 9),
    ],
    ids=["no matches", "no flows", "rate too low"],
)
def test_label_verification_requires_flows_and_log_matches(spec, log_text, flow_count, duration_seconds):
    with pytest.raises(RuntimeError):
        verify_label(spec, log_text, flow_count, duration_seconds)
    verify_label(spec, "Failed password, http_status=200\n" * 2000, 30, duration_seconds)


@requires_namespaces
def test_runs_record_connections_over_ipv4_and_ipv6(tmp_path):
    passwd_content = Path("/etc/passwd").read_bytes()
    result = run_lab(
        tmp_path, "--only", "device-polling", "--share", "0.04", "--seconds", "1.5", "--gap", "0.01"
    )
    assert result.returncode == 0, result.stderr

    for label, ip_version in zip(read_labels(tmp_path), (4, 6), strict=True):
        packets = rdpcap(str(tmp_path / label["file"]))
        assert {packet.payload.version for packet in packets} == {ip_version}
        client_ports = {packet[TCP].sport for packet in packets if packet[TCP].flags == "S"}
        assert len(client_ports) == int(label["flows"])
        assert any(packet.wirelen > len(packet.original) for packet in packets)
    assert Path("/etc/passwd").read_bytes() == passwd_content


@requires_namespaces
def test_run_fails_if_its_capture_exists_without_label(tmp_path):
    capture_path = tmp_path / "train/benign/device-polling_0.pcap.gz"
    capture_path.parent.mkdir(parents=True)
    capture_path.write_bytes(b"original")
    result = run_lab(tmp_path, "--only", "device-polling", "--seconds", "1", *SINGLE_RUN_OPTIONS)
    assert result.returncode == 1
    assert "device-polling_0.pcap.gz failed: the file exists" in result.stderr
    assert capture_path.read_bytes() == b"original"


@requires_namespaces
def test_run_fails_if_server_does_not_start(tmp_path):
    failing_server = tmp_path / "servers/usr/sbin/vsftpd"
    failing_server.parent.mkdir(parents=True)
    failing_server.symlink_to("/bin/false")
    result = run_lab(
        tmp_path / "out", "--only", "ftp-login", "--servers", tmp_path / "servers", *SINGLE_RUN_OPTIONS
    )
    assert result.returncode == 1
    assert "vsftpd.conf` exited with status 1" in result.stderr
    assert not list((tmp_path / "out").rglob("*.*"))


@requires_namespaces
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_signal_terminates_all_run_processes(tmp_path, signal_number):
    options = ["--only", "device-polling", "--longer", "100", "--seconds", "60", *SINGLE_RUN_OPTIONS]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([*LAB_COMMAND, "-o", tmp_path, *options], env=environment) as process:
        wait_until(lambda: len(find_run_pids(tmp_path)) == 3)  # unshare, the run and its link emulator
        process.send_signal(signal_number)
        process.wait(30)
    wait_until(lambda: not find_run_pids(tmp_path))


def record_service_scenarios(output_directory, program, *options):
    if not shutil.which(program, path=SERVER_SEARCH_PATH):
        pytest.skip(f"`{program}` is not installed, or unpacked in {SERVERS_DIRECTORY}")
    result = run_lab(output_directory, "--servers", SERVERS_DIRECTORY, *SINGLE_RUN_OPTIONS, *options)
    assert result.returncode == 0, result.stderr
    return read_labels(output_directory)


@requires_namespaces
@pytest.mark.parametrize(("service", "program"), SERVICE_PROGRAMS.items())
def test_service_accepts_valid_password(tmp_path, service, program):
    # A run fails if its login or any request does. The flow limit ends it after a few connections.
    [label] = record_service_scenarios(
        tmp_path, program, "--only", f"{service}-per-request", "--longer", "0.05"
    )
    packets = rdpcap(str(tmp_path / label["file"]))
    assert label["kind"] == "benign"
    assert len({packet[TCP].sport for packet in packets if "P" in packet[TCP].flags}) >= 2


@requires_namespaces
def test_guesses_in_one_connection_are_labelled_as_sustained(tmp_path):
    options = ["--only", "redis-session-guess", "--longer", "0.08", "--seed", "6"]  # one fast thread
    [label] = record_service_scenarios(tmp_path, SERVICE_PROGRAMS["redis"], *options)
    assert (label["kind"], label["flows"], label["size"]) == ("redis-guess", "1", "sustained")


def test_run_fails_outside_new_namespaces(tmp_path):
    run_json = '{"scenario_name": "device-polling", "seed": 0, "limit_scale": 1, "max_seconds": 1}'
    command = [sys.executable, "-m", "flowwarden_trainer.lab.run", run_json, tmp_path, tmp_path / "capture"]
    assert "new PID and network namespaces" in subprocess.run(command, capture_output=True, text=True).stderr


def test_recordings_match_labels_and_exclude_held_out_tools_and_service():
    labels, capture_paths = read_labels(RECORDINGS_DIRECTORY), list(RECORDINGS_DIRECTORY.rglob("*.pcap.gz"))
    labelled_paths = {RECORDINGS_DIRECTORY / label["file"] for label in labels}
    assert labelled_paths == set(capture_paths) - {RECORDINGS_DIRECTORY / "demo/lab-runs.pcap.gz"}
    assert sum(path.stat().st_size for path in capture_paths) < 25_000_000
    training_labels = [label for label in labels if label["file"].startswith("train/")]
    assert {"medusa", "rsync"}.isdisjoint(label["tool"] for label in training_labels)
    for label in labels:
        assert label["file"].startswith("held-out/") == ("mariadb" in label["file"])
