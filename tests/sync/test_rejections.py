import socket
import time

import pytest

from flowwarden.bundles.store import get_active_bundle_path
from flowwarden.bundles.sync_state import get_source_path, get_sync_health, load_sync_allowlist
from sync.fault_injection import FAULT_INJECTORS, stall_download


def list_state_files(deployment):
    return sorted(deployment.state_dir.rglob("*"))


@pytest.mark.parametrize("inject_fault", FAULT_INJECTORS)
def test_invalid_update_is_reported_and_modifies_nothing(deployment, inject_fault, monkeypatch):
    if inject_fault is stall_download:
        monkeypatch.setattr("flowwarden.sync.http_fetcher.SOCKET_TIMEOUT_SECONDS", 1)
    deployment.deploy_bundles("v1")
    expected_message = inject_fault(deployment)
    expected_state = get_active_bundle_path(deployment.state_dir), list_state_files(deployment)
    status, stdout, stderr = deployment.run_sync()
    assert (status, stdout, stderr.count("\n")) == (1, "", 1)
    assert expected_message in stderr
    assert (
        get_active_bundle_path(deployment.state_dir),
        list_state_files(deployment),
        deployment.active_version,
    ) == (
        *expected_state,
        "v1",
    )
    assert expected_message in get_sync_health(deployment.state_dir, time.time()).warnings[0]


def test_slow_download_exceeds_the_deadline(deployment):
    def send_slowly(output, content):
        while not deployment.server.shutdown_event.wait(0.1):
            output.write(b"x")

    deployment.deploy_bundles("v1")
    deployment.publish_bundle("v2")
    deployment.server.body_writer = send_slowly
    assert "timed out after 1 s" in deployment.run_sync("--timeout", 1).stderr
    deployment.server.body_writer = None
    assert deployment.active_version == "v1"
    assert deployment.run_sync().status == 0
    assert deployment.active_version == "v2"


def test_repeated_trust_option_keeps_rollback_protection(deployment):
    deployment.deploy_bundles("v1")
    older_repository = deployment.copy_repository()
    deployment.deploy_bundles("v2")
    assert (
        "older version"
        in deployment.run_sync(older_repository, "--trust", older_repository / "root.json").stderr
    )
    assert deployment.active_version == "v2"


def test_failed_source_root_or_channel_is_not_saved(deployment):
    deployment.deploy_bundles("v1")
    expected_allowlist = load_sync_allowlist(deployment.state_dir)
    original_paths = (deployment.repository, deployment.key_directory)
    deployment.repository = deployment.directory / "other-repo"
    deployment.key_directory = deployment.directory / "other-keys"
    deployment.publish_bundle("other")
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        assert (
            "Connection refused"
            in deployment.run_sync(f"http://127.0.0.1:{closed_socket.getsockname()[1]}").stderr
        )
    assert "check that it is mounted" in deployment.run_sync(deployment.directory / "missing").stderr
    assert "a file is missing" in deployment.run_sync(deployment.url + "/elsewhere").stderr
    assert "no valid signature" in deployment.run_sync(deployment.repository).stderr
    assert "no valid signature" in deployment.run_sync("--trust", deployment.repository / "root.json").stderr
    assert "no bundle on channel canary" in deployment.run_sync("--channel", "canary").stderr
    assert load_sync_allowlist(deployment.state_dir) == expected_allowlist
    deployment.repository, deployment.key_directory = original_paths
    deployment.deploy_bundles("v2")
    assert deployment.active_version == "v2"


def test_initial_sync_requires_a_trusted_root(deployment):
    deployment.publish_bundle("v1")
    assert "--trust root.json" in deployment.run_sync().stderr
    assert "--trust root.json" in deployment.run_sync(deployment.url).stderr
    for invalid_root in (
        deployment.repository / "metadata/timestamp.json",
        next(deployment.key_directory.glob("root-*.pem")),
    ):
        assert (
            "is not a repository's root.json"
            in deployment.run_sync(deployment.url, "--trust", invalid_root).stderr
        )
    assert not get_source_path(deployment.state_dir).exists()


@pytest.mark.parametrize("source", ["ftp://127.0.0.1/", "http://me:secret@127.0.0.1/", "http://[", "http://"])
def test_invalid_url_is_rejected_and_not_printed(deployment, source):
    deployment.publish_bundle("v1")
    status, _, stderr = deployment.run_sync(source, "--trust", deployment.repository / "root.json")
    assert status == 1
    assert "URL" in stderr
    assert "secret" not in stderr
    assert not (deployment.state_dir.exists())


@pytest.mark.parametrize("name", ["source.json", "installed.json"])
@pytest.mark.parametrize(
    ("content", "expected_message"), [("{", "is corrupt"), ('{"format": 2}', "has format 2")]
)
def test_unreadable_state_is_reported_and_the_bundle_stays_active(
    deployment, name, content, expected_message
):
    deployment.deploy_bundles("v1")
    (deployment.state_dir / "models" / name).write_text(content)
    assert f"{name} {expected_message}" in deployment.run_sync().stderr
    assert deployment.active_version == "v1"
    (deployment.state_dir / "models" / name).unlink()
    assert (deployment.run_initial_sync().status, deployment.active_version) == (0, "v1")
