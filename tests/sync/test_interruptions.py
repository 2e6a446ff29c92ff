import itertools
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

KILL_SCRIPT = Path(__file__).with_name("kill_at_each_step.py")


def run_with_kills(directory, *command):
    """Yield a copy of `directory` for each step at which `command` was killed, and one where it completed."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, KILL_SCRIPT, directory, *command], check=True, timeout=300, env=environment
    )
    for copy in itertools.takewhile(Path.exists, (Path(f"{directory}-{n}") for n in itertools.count(1))):
        yield copy
        shutil.rmtree(copy)


def list_store(state_dir):
    """Return the file names and the bundle count. Bundle directories have random names."""
    bundles = list(state_dir.glob("models/bundles/*"))
    return sorted(path.name for path in (state_dir / "models").iterdir()), len(bundles)


def test_killed_sync_leaves_a_valid_bundle_and_the_next_sync_succeeds(deployment):
    deployment.deploy_bundles("v1", "v2", "v3")
    deployment.publish_bundle("v4")
    expected_listing, active_versions = list_store(deployment.state_dir), []
    for copy in run_with_kills(deployment.state_dir, "flowwarden.cli", "sync", "--state-dir", "."):
        deployment.state_dir = copy
        active_versions.append(deployment.active_version)
        assert deployment.run_sync().status == 0
        assert deployment.active_version == "v4"
        assert list_store(deployment.state_dir) == expected_listing
    assert active_versions == sorted(active_versions)
    assert active_versions.count("v3") > 30
    assert active_versions.count("v4") > 5
    assert set(active_versions) == {"v3", "v4"}


def test_killed_rollback_leaves_a_valid_bundle(deployment):
    deployment.deploy_bundles("v1", "v2")
    outcomes = set()
    for copy in run_with_kills(
        deployment.state_dir, "flowwarden.cli", "models", "rollback", "--state-dir", "."
    ):
        deployment.state_dir = copy
        outcomes.add((deployment.active_version, deployment.run_sync().status, deployment.active_version))
    assert outcomes == {("v2", 0, "v2"), ("v2", 0, "v1"), ("v1", 0, "v1")}


def test_killed_rotation_loses_no_key_and_the_next_publish_repairs_the_repository(deployment):
    trainer_directory = deployment.directory / "host"
    deployment.repository, deployment.key_directory = trainer_directory / "repo", trainer_directory / "keys"
    deployment.publish_bundle("v1")
    deployment.run_sync(deployment.repository, "--trust", deployment.repository / "root.json")
    synced_state_dir, run_count = deployment.state_dir, 0
    for copy in run_with_kills(
        trainer_directory, "flowwarden_trainer.cli", "publish", "--rotate=root", "repo", "--keys=keys"
    ):
        deployment.repository = copy / "repo"
        deployment.key_directory = copy / "keys"
        run_count += 1
        deployment.state_dir = shutil.copytree(synced_state_dir, copy / "state", symlinks=True)
        assert deployment.run_publish("--rotate", "signing", deployment.repository).status == 0
        assert deployment.run_sync(deployment.repository).status == 0
    assert run_count > 20


def test_concurrent_sync_waits_for_the_lock(deployment):
    download_started, lock_contended = threading.Event(), threading.Event()

    def delay_response(output, content):
        download_started.set()
        lock_contended.wait(60)
        output.write(content)

    def start_sync():
        command = [sys.executable, "-m", "flowwarden", "sync", "--state-dir", deployment.state_dir]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    deployment.deploy_bundles("v1")
    deployment.publish_bundle("v2")
    deployment.server.body_writer = delay_response
    first_process = start_sync()
    assert download_started.wait(60)
    second_process = start_sync()
    assert "Waiting" in second_process.stdout.readline()
    lock_contended.set()
    assert first_process.communicate(timeout=60)[0] == "Switched to bundle v2.\n"
    assert second_process.communicate(timeout=60)[0] == "Bundle v2 is up to date.\n"
    assert (first_process.returncode, second_process.returncode, deployment.active_version) == (0, 0, "v2")


def test_bundle_is_fsynced_before_the_link_is_switched(deployment, monkeypatch):
    deployment.deploy_bundles("v1")
    deployment.publish_bundle("v2")
    synced_inodes, fsync = [], os.fsync

    def record_fsync(descriptor):
        synced_inodes.append((os.fstat(descriptor).st_ino, deployment.active_version))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record_fsync)
    deployment.run_sync()
    models = deployment.state_dir / "models"
    bundle = (models / "current").resolve()
    bundle_paths = [
        *bundle.iterdir(),
        bundle,
        bundle.parent,
        models / "installed.json",
        models / "source.json",
    ]
    assert {(path.stat().st_ino, "v1") for path in bundle_paths} | {(models.stat().st_ino, "v2")} <= set(
        synced_inodes
    )


def test_full_disk_keeps_the_active_bundle_and_leaves_no_temporary_file(deployment, small_disk):
    deployment.state_dir = small_disk / "state"
    deployment.deploy_bundles("v1")
    deployment.publish_bundle("v2")
    expected_listing, padding_file = list_store(deployment.state_dir), small_disk / "padding"
    padding_file.write_bytes(bytes(shutil.disk_usage(small_disk).free))
    for failure_count in range(200):
        status, _, stderr = deployment.run_sync()
        if status == 0:
            break
        assert "the disk is full" in stderr
        assert deployment.active_version == "v1"
        assert list_store(deployment.state_dir)[0] == expected_listing[0]
        os.truncate(padding_file, padding_file.stat().st_size - 4096 * (1 + failure_count))
    assert failure_count > 5
    assert deployment.active_version == "v2"
