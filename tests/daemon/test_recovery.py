"""`status` and `tail` with a settings file that does not load."""

import argparse
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.cli.options import locate_daemon
from flowwarden.cli.recovery import recover_paths
from flowwarden.settings.schema import Settings

VALID_YAML = (
    "state_dir: /srv/my state  # SSD\nalerts:\n  # log: /old.json\n  log_megabytes: 5\n  log: '/srv/e.json'\n"
)


def test_status_and_tail_find_the_running_sensor_and_warn(network, build_scan, flowwarden):
    daemon = network.start_daemon()
    network.peer_host.send_packets(build_scan("127.0.0.9"))
    daemon.wait_for_alert("127.0.0.9")
    valid_yaml = daemon.settings_path.read_text()
    for text in (
        valid_yaml + "limits:\n  flows: many\n",
        valid_yaml.replace("  log:", "\tlog:"),
        valid_yaml.replace("state_dir:", "directory:").replace("log:", "file:"),
    ):
        daemon.settings_path.write_text(text)
        status = flowwarden("status", "--config", daemon.settings_path, "--json")
        assert (status.returncode, json.loads(status.stdout)["pid"]) == (0, daemon.process.pid)
        tail = flowwarden("tail", "--config", daemon.settings_path)
        assert tail.returncode == 0 and "127.0.0.9" in tail.stdout
        assert all(f"warning: {daemon.settings_path}, line" in result.stderr for result in (status, tail))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        VALID_YAML + "helth:\n",
        VALID_YAML.replace("\n", "\r\n") + "capture: [",
        VALID_YAML.replace("state_dir", "state-dri").replace("  log: '", "  lgo: '"),
        VALID_YAML.replace(": ", " "),
        VALID_YAML.replace(" ", "\N{NO-BREAK SPACE}").replace("my\N{NO-BREAK SPACE}", "my "),
        '{"state_dir": "/srv/my state", "alerts": {"log": "/srv/e.json"}',
        "state_dir: [/srv/my state]\nalerts.log: /srv/e.json",
    ],
)
def test_paths_are_recovered_without_a_running_sensor(tmp_path, text, encoding):
    (tmp_path / "site.yaml").write_bytes(text.encode(encoding))
    settings = recover_paths(tmp_path / "site.yaml")
    assert (settings.state_dir, settings.alerts.log) == ("/srv/my state", "/srv/e.json")


def test_other_keys_are_not_mistaken_for_paths(tmp_path):
    text = "alerts:\n  log:\n  log_megabytes: x\nlimits:\n  flows: 9\nhealth:\n  stats_minutes: 1\n"
    (tmp_path / "site.yaml").write_text(text + "  prometheus_file: /srv/a.prom\n")
    assert recover_paths(tmp_path / "site.yaml") == Settings()


def test_system_file_is_recovered_too(tmp_path, monkeypatch, capsys):
    (tmp_path / "system.yaml").write_text(VALID_YAML + "helth:\n")
    for module in ("flowwarden.settings.loader", "flowwarden.cli.options"):
        monkeypatch.setattr(f"{module}.SYSTEM_SETTINGS_PATH", tmp_path / "system.yaml")
    settings = locate_daemon(argparse.Namespace(config=None, state_dir=None, log=None))
    assert (settings.state_dir, settings.alerts.log) == ("/srv/my state", "/srv/e.json")
    assert "unknown key helth" in capsys.readouterr().err


@given(st.integers(0, len(VALID_YAML)), st.binary(max_size=6))
def test_recovery_accepts_any_corruption(tmp_path_factory, index, inserted):
    path = tmp_path_factory.getbasetemp() / "corrupt.yaml"
    path.write_bytes(VALID_YAML[:index].encode() + inserted + VALID_YAML[index:].encode())
    settings = recover_paths(path)
    assert "\0" not in settings.state_dir + settings.alerts.log
