import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from flowwarden import cli
from flowwarden_trainer import cli as trainer_cli
from sync.deployment import make_bundle_files, run_command

PACKAGING = Path(__file__).parents[2] / "packaging"


def parse_exec_start(unit, path_overrides):
    line = re.search(r"^ExecStart=(.*)", (PACKAGING / unit).read_text(), re.MULTILINE)[1]
    return [path_overrides.get(argument, argument) for argument in shlex.split(line)[1:]]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("name", ["systemd/flowwarden-sync", "trainer/flowwarden-resign"])
def test_units_are_valid_and_sandboxed(tmp_path, name):
    service, timer = units = [tmp_path / f"{name.split('/')[1]}.{suffix}" for suffix in ("service", "timer")]
    for unit in units:
        text = (PACKAGING / name).with_suffix(unit.suffix).read_text()
        unit.write_text(re.sub(r"(?<=ExecStart=)\S+", sys.executable, text))
        unit.chmod(0o644)
    result = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    security_command = ["systemd-analyze", "security", "--offline=true", "--threshold=20", service]
    assert subprocess.run(security_command, capture_output=True).returncode == 0
    assert "RandomizedDelaySec=" in timer.read_text()


def test_exec_start_commands_succeed(deployment):
    deployment.deploy_bundles("v1")
    path_overrides = {
        "/srv/flowwarden": deployment.repository,
        "/var/lib/flowwarden-keys": deployment.key_directory,
        "/var/lib/flowwarden": deployment.state_dir,
    }
    deployment.publish_unchecked(make_bundle_files("v2"), days_ago=31)
    assert (
        run_command(
            trainer_cli, *parse_exec_start("trainer/flowwarden-resign.service", path_overrides)
        ).status
        == 0
    )
    assert run_command(cli, *parse_exec_start("systemd/flowwarden-sync.service", path_overrides)).status == 0
    assert deployment.active_version == "v2"
