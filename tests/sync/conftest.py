import os
import subprocess

import pytest

from sync.deployment import Deployment, run_server


@pytest.fixture
def deployment(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    previous_umask = os.umask(0o077)  # the commands must not depend on a permissive umask
    with run_server(tmp_path / "repo") as server:
        yield Deployment(tmp_path, server)
    os.umask(previous_umask)


@pytest.fixture
def small_disk(tmp_path):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    if (
        os.geteuid()
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", mount_point]).returncode
    ):
        pytest.skip("needs permission to mount")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)
