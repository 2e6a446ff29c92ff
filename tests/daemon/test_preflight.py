"""`settings --check`, reload and startup reject the same settings."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from flowwarden.common.errors import FlowwardenError
from flowwarden.install.service_check import check_service, read_unit
from flowwarden.settings.schema import AlertSettings, CaptureSettings, Settings
from namespaces import require_programs
from packets import build_pcap, build_udp

CHECK_COMMAND = (sys.executable, "-m", "flowwarden", "settings", "--check", "--config")


@pytest.fixture
def write_settings(tmp_path):
    def write_file(**sections):
        defaults = {"state_dir": str(tmp_path / "state"), "alerts": {"log": str(tmp_path / "log/eve.json")}}
        (tmp_path / "site.yaml").write_text(yaml.safe_dump(defaults | sections))
        return tmp_path / "site.yaml"

    return write_file


@pytest.mark.parametrize(
    ("interfaces", "expression", "is_valid"),
    [
        (["absent0"], "not port 22 and not host 127.0.0.9", True),
        (["absent0"], "ether src 02:00:00:00:00:01 or vlan 7", True),
        (["absent0"], "inbound and host localhost", True),
        (["absent0"], "not prot 22", False),
        (["absent0"], "port 99999", False),
        (["lo", "any"], "ether src 02:00:00:00:00:01", False),
        ([], "tcp and", False),
    ],
)
def test_check_compiles_the_filter(
    unlinked_network, write_settings, tmp_path, interfaces, expression, is_valid
):
    path = write_settings(capture={"interfaces": interfaces, "filter": expression})
    result = unlinked_network.sensor_host.run_command(*CHECK_COMMAND, path, check=False)
    assert (result.returncode, "capture.filter" in result.stderr) == (int(not is_valid), not is_valid)
    assert list(tmp_path.iterdir()) == [path]


@require_programs("strace")
@pytest.mark.parametrize("expression", ["not host nas.invalid", "net office.invalid"])
def test_check_rejects_a_dns_name_without_a_query(unlinked_network, write_settings, tmp_path, expression):
    path, trace_path = write_settings(capture={"filter": expression}), tmp_path / "trace"
    result = unlinked_network.sensor_host.run_command(
        "strace", "-f", "-e", "socket", "-o", trace_path, *CHECK_COMMAND, path, check=False
    )
    assert result.returncode == 1 and "does not use DNS" in result.stderr
    assert "AF_UNIX" in trace_path.read_text() and "AF_INET" not in trace_path.read_text()


@pytest.mark.parametrize("expression", ["prot 80", "host nas.invalid", "host caf\udce9"])
def test_run_rejects_a_bad_filter_while_the_interface_is_absent(unlinked_network, tmp_path, expression):
    command = (sys.executable, "-m", "flowwarden", "run", "--state-dir", tmp_path, "-i", "eth0")
    result = unlinked_network.sensor_host.run_command(*command, "--filter", expression, check=False)
    assert result.returncode == 1 and "filter" in result.stderr and "Traceback" not in result.stderr


def test_reload_rejects_what_would_stop_the_next_start(unlinked_network, tmp_path):
    daemon = unlinked_network.start_daemon()
    for cause, settings in {
        "syntax error": {"capture": {"filter": "tcp and"}},
        "does not use DNS": {"capture": {"filter": "host nas.invalid"}},
        "no interface": {"capture": {"interfaces": []}},
        "cannot write /proc/state": {"state_dir": "/proc/state"},
        "a file of the settings": {"health": {"prometheus_file": str(daemon.settings_path)}},
    }.items():
        daemon.write_settings(**settings)
        daemon.reload()
        assert "rejected" in daemon.get_report().warnings[0] and cause in daemon.get_report().warnings[0]


def test_filter_that_suits_one_of_two_interfaces_does_not_stop_startup(network):
    report = network.start_daemon(
        ["eth0", "any"], capture={"filter": "ether src 02:00:00:00:00:01"}
    ).get_report()
    assert report.interface_errors["eth0"] == "" and "capture.filter" in report.interface_errors["any"]


def test_check_rejects_the_journal_without_its_module(flowwarden, write_settings, tmp_path):
    (tmp_path / "systemd.py").write_text("raise ImportError")
    path = write_settings(alerts={"journal": True})
    result = flowwarden(
        "settings", "--check", "--config", path, env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    assert result.returncode == 1 and "alerts.journal needs" in result.stderr


@pytest.mark.parametrize("command", [("settings", "--check"), ("run", "-i", "absent0")], ids=["check", "run"])
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"alerts": {"log": "."}}, "not a regular file"),
        ({"alerts": {"log": "a.pcap/eve.json"}}, "not a directory"),
        ({"state_dir": "a.pcap"}, "not a directory"),
        ({"alerts": {"log": "a.pcap"}}, "is a capture"),
        ({"alerts": {"log": "rotated"}}, "rotated.2 is a capture"),
        ({"alerts": {"log": "b.pcap"}}, "b.stats.pcap is a capture"),
        ({"alerts": {"log": "site.yaml"}}, "a file of the settings"),
        ({"health": {"prometheus_file": "a.pcap"}}, "is a capture"),
        ({"health": {"prometheus_file": "log/eve.stats.json"}}, "a file of alerts.log"),
        ({"state_dir": ".", "health": {"prometheus_file": "calibration.json.gz"}}, "would overwrite"),
    ],
)
def test_bad_output_path_is_rejected_and_no_file_changes(
    flowwarden, write_settings, tmp_path, command, settings, cause
):
    for name in ("a.pcap", "rotated.2", "b.stats.pcap"):
        (tmp_path / name).write_bytes(build_pcap([(0, build_udp(("127.0.0.1", 1), ("127.0.0.2", 2)))]))
    (tmp_path / "calibration.json.gz").write_text("calibration")
    path = write_settings(**settings)
    expected_files = {each: each.read_bytes() for each in tmp_path.iterdir()}
    result = flowwarden(*command, "--config", path, cwd=tmp_path)
    assert result.returncode == 1 and cause in result.stderr
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == expected_files


@pytest.fixture
def check_staged_service(flowwarden, tmp_path):
    flowwarden("install", "--root", tmp_path, "-i", "eth0", check=True)
    drop_in_path = tmp_path / "etc/systemd/system/flowwarden.service.d/override.conf"
    drop_in_path.parent.mkdir()

    def check_settings(drop_in="", interfaces=("eth0",), settings_path=Path(os.devnull), **settings):
        drop_in_path.write_text(f"[Service]\nUser=\n{drop_in}\n")
        settings = Settings(capture=CaptureSettings(interfaces=list(interfaces)), **settings)
        check_service(read_unit(tmp_path), settings, settings_path)

    return check_settings


def test_service_needs_an_interface(check_staged_service):
    check_staged_service()
    with pytest.raises(FlowwardenError, match="no interface"):
        check_staged_service(interfaces=[])
    check_staged_service("ExecStart=\nExecStart=/usr/bin/flowwarden run -i eth0", interfaces=[])


@pytest.mark.parametrize(
    "settings", [{"alerts": AlertSettings(log="/srv/my data/eve.json")}, {"state_dir": "/srv/my data"}]
)
def test_service_needs_write_access_in_the_sandbox(check_staged_service, settings):
    with pytest.raises(FlowwardenError, match="ReadWritePaths=/srv/my data"):
        check_staged_service(**settings)
    check_staged_service('ReadWritePaths=/opt "-/srv/my data"', **settings)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to switch user")
def test_service_user_needs_file_permissions(check_staged_service):
    with tempfile.TemporaryDirectory() as name:
        directory, drop_in = Path(name), f"User=nobody\nReadWritePaths={name}"
        alerts = AlertSettings(log=f"{name}/eve.json")
        directory.chmod(0o755)
        with pytest.raises(FlowwardenError, match="Permission denied"):
            check_staged_service(drop_in, alerts=alerts)
        directory.chmod(0o777)
        check_staged_service(drop_in, alerts=alerts)
        (directory / "site.yaml").touch(0o600)
        with pytest.raises(FlowwardenError, match="nobody cannot read"):
            check_staged_service(drop_in, settings_path=directory / "site.yaml")
