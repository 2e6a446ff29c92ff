import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from flowwarden.common.resources import PROFILES
from flowwarden.install.prerequisites import check_prerequisites, get_memory_limit_warning
from flowwarden.settings.loader import load_settings
from namespaces import require_programs

SETTINGS, UNIT = "etc/flowwarden/flowwarden.yaml", "etc/systemd/system/flowwarden.service"


@pytest.fixture
def run_install(flowwarden, tmp_path):
    return lambda *arguments: flowwarden("install", "--root", tmp_path, *arguments)


@pytest.fixture
def root(run_install, tmp_path):
    assert run_install("-i", "enp1s0", "--profile", "gateway").returncode == 0
    return tmp_path


def read_files(root):
    paths = (path for path in root.rglob("*") if not path.is_dir())
    return {str(p.relative_to(root)): p.readlink() if p.is_symlink() else p.read_bytes() for p in paths}


def test_install_stages_a_service_that_starts_at_boot_and_can_be_run_twice(root, run_install):
    staged, settings = read_files(root), load_settings(root / SETTINGS)
    assert staged["etc/systemd/system/multi-user.target.wants/flowwarden.service"] == Path("/", UNIT)
    assert {"etc/sysusers.d/flowwarden.conf", "etc/logrotate.d/flowwarden"} < staged.keys()
    assert settings.capture.interfaces == ["enp1s0"]
    assert settings.limits == load_settings(PROFILES / "gateway.yaml").limits
    assert run_install().returncode == 0 and read_files(root) == staged


def test_the_units_own_command_line_works(root):
    reload_line = next(
        line for line in (root / UNIT).read_text().splitlines() if line.startswith("ExecReload=")
    )
    command = shlex.split(reload_line.removeprefix("ExecReload=").replace(" /etc/", f" {root}/etc/"))
    assert subprocess.run(command).returncode == 0
    (root / SETTINGS).write_text("helth:")
    assert subprocess.run(command, capture_output=True).returncode == 1


def test_unedited_settings_follow_the_options_and_edited_ones_are_kept(root, run_install):
    run_install("-i", "eth1,eth2")
    assert load_settings(root / SETTINGS).capture.interfaces == ["eth1", "eth2"]
    for name in (SETTINGS, "etc/logrotate.d/flowwarden"):
        (root / name).write_text((root / name).read_text() + "# edited\n")
    edited, result = read_files(root), run_install("-i", "eth3", "--profile", "small-board")
    assert result.returncode == 0 and "not applied" in result.stderr and read_files(root) == edited


def test_reinstall_keeps_the_mode_of_existing_files(root, run_install):
    for name in (SETTINGS, UNIT):
        (root / name).chmod(0o640)
    assert run_install("-i", "eth1").returncode == 0
    assert load_settings(root / SETTINGS).capture.interfaces == ["eth1"]
    assert {(root / name).stat().st_mode & 0o777 for name in (SETTINGS, UNIT)} == {0o640}


def test_a_notification_url_is_stored_privately_and_never_printed(root, flowwarden, run_install):
    url = 'json://127.0.0.1:9/s3cret?a=b&c="d" #e'
    (root / SETTINGS).chmod(0o644)
    results = [
        flowwarden("install", "--root", root, "--notify", input=f"{url}\n"),
        run_install("--notify", url),
        run_install("--notify", "json://127.0.0.1:9/other-s3cret"),
        run_install("--notify", "s3cret"),
    ]
    assert [result.returncode for result in results] == [0, 0, 1, 1]
    assert not any("s3cret" in result.stdout + result.stderr for result in results)
    assert load_settings(root / SETTINGS).notifications.url == url
    assert (root / SETTINGS).stat().st_mode & 0o777 == 0o640


def test_the_web_socket_listens_on_the_lan_only_while_the_setting_asks(root, run_install):
    original, drop_in = (
        (root / SETTINGS).read_text(),
        "etc/systemd/system/flowwarden-web.socket.d/lan-url.conf",
    )
    (root / SETTINGS).write_text(original + "web:\n  lan_url: https://sensor.test:8443\n")
    assert run_install().returncode == 0 and b"ListenStream=8443" in read_files(root)[drop_in]
    (root / SETTINGS).write_text(original)
    assert run_install().returncode == 0 and drop_in not in read_files(root)


def test_install_warns_until_a_raspberry_pi_enables_the_memory_cgroup(run_install, tmp_path):
    assert "MemoryMax" not in run_install("-i", "eth0").stderr
    cmdline_path = tmp_path / "boot/firmware/cmdline.txt"
    cmdline_path.parent.mkdir(parents=True)
    cmdline_path.write_text("console=tty1 rootwait\n")
    assert "append cgroup_enable=memory" in run_install().stderr
    cmdline_path.write_text("console=tty1 rootwait cgroup_enable=memory\n")
    assert "MemoryMax" not in run_install().stderr


@pytest.mark.parametrize(
    ("name", "content", "is_enabled"),
    [
        ("cgroup.controllers", "cpuset cpu io memory pids\n", True),
        ("cgroup.controllers", "cpuset cpu io pids\n", False),
        ("memory/tasks", "", True),
        ("pids/tasks", "", False),
    ],
)
def test_memory_controller_is_detected_in_both_cgroup_versions(tmp_path, name, content, is_enabled):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(content)
    assert ("MemoryMax" not in get_memory_limit_warning(None, tmp_path)) == is_enabled


def test_an_interface_name_with_special_characters_is_quoted(run_install, tmp_path):
    assert run_install("-i", '%h$x"]#\\').returncode == 0
    assert load_settings(tmp_path / SETTINGS).capture.interfaces == ['%h$x"]#\\']


@pytest.mark.parametrize("arguments", [(), ("-i", "eth0\nstate_dir"), ("-i", "eth0", "--profile", "pi")])
def test_bad_options_write_nothing(run_install, tmp_path, arguments):
    result = run_install(*arguments)
    assert result.returncode and "Traceback" not in result.stderr and not read_files(tmp_path)


def test_uninstall_keeps_settings_logs_and_state(root, flowwarden):
    kept_names = {"var/log/flowwarden/eve.json", "var/lib/flowwarden/calibration.json.gz"}
    for name in kept_names:
        (root / name).parent.mkdir(parents=True)
        (root / name).touch()
    for _ in range(2):
        assert flowwarden("uninstall", "--root", root).returncode == 0
        assert read_files(root).keys() == {SETTINGS, *kept_names}


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("executable", "/home/pi/env/bin/python", "sandbox hides /home"),
        ("executable", '/opt/a"b/bin/python', "cannot quote that path"),
        ("maxsize", 2**31 - 1, "32-bit"),
    ],
)
def test_an_unmet_prerequisite_is_reported(monkeypatch, name, value, cause):
    monkeypatch.setattr(sys, name, value)
    assert cause in check_prerequisites()


@require_programs("systemd-analyze")
@pytest.mark.parametrize("name", ["flowwarden", "flowwarden-notify", "flowwarden-web"])
def test_the_units_are_valid_and_sandboxed(root, name):
    units = sorted((root / UNIT).parent.glob(f"{name}.*"))
    result = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    security_command = ["systemd-analyze", "security", "--offline=true", "--threshold=20"]
    assert (
        subprocess.run([*security_command, units[0].with_suffix(".service")], capture_output=True).returncode
        == 0
    )


@require_programs("systemd-sysusers", "systemd-tmpfiles", "logrotate")
def test_the_systems_tools_accept_the_staged_files(root, unlinked_network):
    unlinked_network.sensor_host.run_command("systemd-sysusers", "--root", root)
    unlinked_network.sensor_host.run_command("systemd-tmpfiles", "--root", root, "--create")
    users = {line.split(":")[0]: line.split(":") for line in (root / "etc/passwd").read_text().splitlines()}
    state_stat = (root / "var/lib/flowwarden").stat()
    assert (state_stat.st_uid, state_stat.st_gid) == (0, int(users["flowwarden"][3]))
    assert (root / SETTINGS).stat().st_gid == state_stat.st_gid

    log_path, rules = root / "eve.json", (root / "etc/logrotate.d/flowwarden").read_text()
    log_path.write_text("{}\n")
    (root / "rules").write_text(
        rules.replace("/var/log/flowwarden", str(root)).replace("su flowwarden flowwarden", "")
    )
    unlinked_network.sensor_host.run_command(
        "logrotate", "--force", "--state", root / "status", root / "rules"
    )
    assert [path.name for path in root.glob("eve.json*")] == ["eve.json.1"]
