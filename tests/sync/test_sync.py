import json
import os
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from flowwarden.bundles.store import get_active_bundle_path
from flowwarden.bundles.sync_state import get_sync_health, load_sync_allowlist
from flowwarden.settings.schema import AllowlistEntry
from sync.deployment import make_bundle_files

SECONDS_PER_DAY = 86400


def test_source_is_saved_and_an_unchanged_bundle_downloads_only_metadata(deployment):
    assert not (get_sync_health(deployment.state_dir, 0) or load_sync_allowlist(deployment.state_dir))
    deployment.deploy_bundles("v1", "v2")
    assert deployment.active_version == "v2"
    expected_path = get_active_bundle_path(deployment.state_dir)
    deployment.server.served_paths.clear()
    assert deployment.run_sync() == (0, "Bundle v2 is up to date.\n", "")
    assert deployment.server.served_paths == ["/metadata/timestamp.json"]
    deployment.run_publish("--resign", deployment.repository)
    deployment.publish_bundle("v3", "--channel", "canary")
    assert deployment.run_sync().status == 0
    assert all(path.startswith("/metadata/") for path in deployment.server.served_paths)
    assert get_active_bundle_path(deployment.state_dir) == expected_path


def test_directory_source_is_saved_as_an_absolute_path(deployment, monkeypatch):
    deployment.publish_bundle("v1")
    usb_directory = deployment.copy_repository("USB drive #1 100%")
    monkeypatch.chdir(deployment.directory)
    assert (
        deployment.run_sync(usb_directory.name, "--trust", "repo/root.json").stdout
        == "Switched to bundle v1.\n"
    )
    monkeypatch.chdir("/")
    deployment.publish_bundle("v2")
    shutil.copytree(deployment.repository, usb_directory, dirs_exist_ok=True)
    assert (deployment.run_sync().status, deployment.active_version) == (0, "v2")
    assert deployment.run_sync(usb_directory.as_uri()).status == 0
    assert load_sync_allowlist(deployment.state_dir) == []


def test_sensor_installs_the_bundle_of_its_channel(deployment):
    deployment.publish_bundle("v1")
    deployment.publish_bundle("v2", "--channel", "canary")
    deployment.run_initial_sync("--channel", "canary")
    assert (deployment.run_sync().status, deployment.active_version) == (0, "v2")
    assert (deployment.run_sync("--channel", "stable").status, deployment.active_version) == (0, "v1")


def test_corrupt_bundle_is_downloaded_again_to_a_new_path(deployment):
    deployment.deploy_bundles("v1")
    deployment.run_models("pin")
    corrupt_path = get_active_bundle_path(deployment.state_dir)
    (corrupt_path / "flow-vae.tflite").write_bytes(b"")
    assert deployment.run_sync().status == 0
    assert deployment.active_version == "v1"
    assert not (corrupt_path.exists())
    assert "in use, pinned" in deployment.run_models().stdout


@pytest.mark.parametrize(
    ("valid_days", "days_without_warning", "days_with_warning"),
    [(30, 19, 21), (400, 339, 341), (3650, 3469, 3471)],
)
def test_health_warns_before_expiry(deployment, valid_days, days_without_warning, days_with_warning):
    deployment.publish_bundle("v1", "--valid-days", valid_days)
    deployment.run_initial_sync()

    def get_warnings(days):
        return "".join(get_sync_health(deployment.state_dir, time.time() + days * SECONDS_PER_DAY).warnings)

    assert get_sync_health(deployment.state_dir, time.time()).summary.endswith(
        f"{deployment.url}: switched to bundle v1"
    )
    assert get_warnings(days_without_warning) == ""
    assert "metadata expires on" in get_warnings(days_with_warning)
    assert "metadata expired on" in get_warnings(valid_days + 1)


def test_sync_warns_before_expiry_until_the_repository_is_resigned(deployment):
    deployment.publish_unchecked(make_bundle_files("v1"), days_ago=25)
    status, _, stderr = deployment.run_initial_sync()
    assert (status, "metadata expires on" in stderr) == (0, True)
    deployment.run_publish("--resign", deployment.repository)
    assert deployment.run_sync().stderr == ""


def test_only_the_route_to_the_source_is_allowlisted(deployment):
    observed_allowlists = []

    def record_allowlist(output, content):
        observed_allowlists.append(load_sync_allowlist(deployment.state_dir))
        output.write(content)

    deployment.server.body_writer = record_allowlist
    deployment.deploy_bundles("v1", "v2")
    expected_entry = AllowlistEntry(
        sources=["127.0.0.1"], destinations=["127.0.0.1"], ports=[deployment.server.server_port]
    )
    assert observed_allowlists == [[expected_entry], [expected_entry]]


def test_other_users_can_read_the_state_but_not_modify_or_lock_it(deployment):
    deployment.deploy_bundles("v1")
    modes = {
        path.name: stat.S_IMODE(path.stat().st_mode)
        for path in [deployment.state_dir, *deployment.state_dir.rglob("*")]
    }
    assert modes.pop("lock") == 0o600
    assert set(modes.values()) == {0o644, 0o755}


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_writes_as_the_directory_owner_and_reads_a_private_mount_point(deployment, flowwarden):
    deployment.publish_bundle("v1")
    deployment.directory.chmod(0o700)
    with TemporaryDirectory() as state_dir:
        models = Path(state_dir, "models")
        models.mkdir()
        models.parent.chmod(0o755)
        os.chown(models, 65534, 65534)
        result = flowwarden(
            "sync",
            deployment.repository,
            "--trust",
            deployment.repository / "root.json",
            "--state-dir",
            state_dir,
        )
        assert (result.stdout, result.stderr) == ("Switched to bundle v1.\n", "")
        assert {(path.lstat().st_uid, path.lstat().st_gid) for path in models.rglob("*")} == {(65534, 65534)}


def test_signatures_are_verified_without_the_cryptography_package(deployment):
    deployment.deploy_bundles("v1")
    deployment.publish_bundle("v2", "--rotate", "root")
    script = (
        "import sys; sys.modules['cryptography'] = None; from flowwarden.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "sync", "--state-dir", deployment.state_dir]
    assert (subprocess.run(command).returncode, deployment.active_version) == (0, "v2")
    path = deployment.repository / "metadata/timestamp.json"
    timestamp = json.loads(path.read_text())
    timestamp["signed"]["version"] += 1
    path.write_text(json.dumps(timestamp))
    assert "no valid signature" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("module_name", "forbidden_modules"),
    [
        ("flowwarden.bundles.sync_state", {"numpy", "tuf", "urllib3"}),
        ("flowwarden.cli.run", {"tuf", "urllib3", "flowwarden.sync"}),
        ("flowwarden_trainer.cli.publish", {"tensorflow", "keras", "polars", "torch"}),
    ],
)
def test_commands_do_not_import_unneeded_modules(module_name, forbidden_modules):
    loaded_modules = subprocess.check_output(
        [sys.executable, "-c", f"import sys, {module_name}; print(*sys.modules)"]
    )
    assert not forbidden_modules & set(loaded_modules.decode().split())
