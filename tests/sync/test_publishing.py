import shutil
import stat

import pytest
from securesystemslib.signer import CryptoSigner
from tuf.api.metadata import Metadata

from sync.deployment import make_bundle_files


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def move_root_key_offline(deployment):
    offline_directory = deployment.directory / "offline"
    offline_directory.mkdir()
    shutil.move(next(deployment.key_directory.glob("root-*.pem")), offline_directory)
    return offline_directory


def test_keys_are_private_and_the_repository_is_public(deployment):
    deployment.key_directory.mkdir()
    deployment.key_directory.chmod(0o775)
    (deployment.write_bundle("v1") / "report.html").write_text("private rows")
    assert "root.json" in deployment.publish_bundle("v1").stdout

    def get_modes(directory):
        return {stat.S_IMODE(path.stat().st_mode) for path in [directory, *directory.rglob("*")]}

    assert get_modes(deployment.key_directory) == {0o700, 0o600}
    assert get_modes(deployment.repository) == {0o755, 0o644}
    assert not [
        content
        for content in read_files(deployment.repository).values()
        if b"PRIVATE KEY" in content or b"private rows" in content
    ]


@pytest.mark.parametrize("keys", ["repo", "repo/keys", "link/keys"])
def test_key_directory_inside_the_repository_is_rejected(deployment, keys):
    (deployment.directory / "link").symlink_to("repo")
    deployment.key_directory = deployment.directory / keys
    assert "keep the keys outside it" in deployment.publish_bundle("v1").stderr
    assert not deployment.repository.exists()


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"dialect": "other"}, "flow dialect"),
        ({"format": 3}, "format 3"),
        ({"files": {"flow-vae.tflite": b"none"}}, "is corrupt"),
        ({"recall": 0.87}, "recall fell from 90.00% to 87.00%"),
        ({"false_positive_rate": 0.017}, "false-positive rate rose from 1.00% to 1.70%"),
    ],
)
def test_failed_release_check_modifies_nothing(deployment, overrides, expected_message):
    deployment.publish_bundle("v1")
    expected_files = read_files(deployment.repository), read_files(deployment.key_directory)
    status, _, stderr = deployment.publish_bundle("v2", **overrides)
    assert (status, expected_message in stderr) == (1, True)
    assert (read_files(deployment.repository), read_files(deployment.key_directory)) == expected_files
    assert (deployment.publish_bundle("v2", "--force", **overrides).status == 0) == ("%" in expected_message)


def test_metrics_within_tolerance_and_other_channels_are_accepted(deployment):
    deployment.publish_bundle("v1")
    assert deployment.publish_bundle("v2", recall=0.885, false_positive_rate=0.015).status == 0
    assert deployment.publish_bundle("v3", "--channel", "canary", recall=0.5).status == 0


def test_missing_argument_signs_nothing(deployment):
    assert "specify both BUNDLE and REPO" in deployment.run_publish(deployment.write_bundle("v1")).stderr
    assert "nothing has been published" in deployment.run_publish("--resign", deployment.repository).stderr
    assert not deployment.key_directory.exists()


def test_only_rotation_needs_the_root_key(deployment):
    deployment.deploy_bundles("v1")
    offline_directory = move_root_key_offline(deployment)
    deployment.deploy_bundles("v2")
    assert deployment.run_publish("--resign", deployment.repository).status == 0
    assert "--root-keys" in deployment.run_publish("--rotate", "signing", deployment.repository).stderr
    previous_keys = read_files(offline_directory)
    for key_name in ("signing", "root", "signing"):
        assert (
            deployment.run_publish(
                "--rotate", key_name, deployment.repository, "--root-keys", offline_directory
            ).status
            == 0
        )
    assert (len(read_files(offline_directory)), len(list(deployment.key_directory.glob("*.pem")))) == (1, 1)
    assert read_files(offline_directory) != previous_keys
    deployment.deploy_bundles("v3")
    assert deployment.active_version == "v3"


@pytest.mark.parametrize("key_name", ["signing", "root"])
def test_revoked_keys_are_rejected_even_if_the_revoking_sync_failed(deployment, key_name):
    deployment.deploy_bundles("v1")
    compromised_keys = shutil.copytree(deployment.key_directory, deployment.directory / "compromised")
    first_repository = deployment.copy_repository()
    deployment.run_publish("--rotate", key_name, deployment.repository)
    (deployment.repository / "metadata/timestamp.json").unlink()
    assert deployment.run_sync().status == 1
    deployment.key_directory, deployment.repository = compromised_keys, first_repository
    assert deployment.publish_bundle("forged").status == 0
    assert "no valid signature" in deployment.run_sync(first_repository).stderr
    assert (
        "no valid signature"
        in deployment.run_sync(first_repository, "--trust", first_repository / "root.json").stderr
    )
    assert deployment.active_version == "v1"


def test_rotation_recovers_from_a_fast_forward_attack(deployment):
    deployment.deploy_bundles("v1")
    compromised_keys = shutil.copytree(deployment.key_directory, deployment.directory / "compromised")
    original_paths = (deployment.key_directory, deployment.repository)
    deployment.key_directory, deployment.repository = compromised_keys, deployment.copy_repository()
    deployment.publish_unchecked(make_bundle_files("forged"), days_ago=-1000)
    assert (deployment.run_sync(deployment.repository).status, deployment.active_version) == (0, "forged")
    deployment.key_directory, deployment.repository = original_paths
    deployment.run_publish("--rotate", "signing", deployment.repository)
    assert (deployment.run_sync(deployment.url).status, deployment.active_version) == (0, "v1")


@pytest.mark.parametrize("lost_pattern", ["signing-*.pem", "*"])
def test_root_key_replaces_a_lost_signing_key_or_key_directory(deployment, lost_pattern):
    deployment.deploy_bundles("v1")
    deployment.run_publish("--rotate", "root", deployment.repository)
    offline_directory = move_root_key_offline(deployment)
    for path in deployment.key_directory.glob(lost_pattern):
        path.unlink()
    assert "--rotate signing" in deployment.publish_bundle("v2", "--root-keys", offline_directory).stderr
    assert (
        deployment.publish_bundle("v2", "--rotate", "signing", "--root-keys", offline_directory).status == 0
    )
    assert (deployment.run_sync().status, deployment.active_version) == (0, "v2")


def test_recovery_rejects_a_root_that_lists_the_root_key_without_its_signature(deployment):
    deployment.publish_bundle("v1")
    (deployment.key_directory / "ledger.json").unlink()
    path, untrusted_signer = deployment.repository / "metadata/1.root.json", CryptoSigner.generate_ed25519()
    root = Metadata.from_file(str(path))
    root.signed.add_key(untrusted_signer.public_key, "root")
    root.sign(untrusted_signer, append=True)
    root.to_file(str(path))
    assert "other keys" in deployment.publish_bundle("v2", "--rotate", "signing").stderr


def test_lost_root_key_requires_a_new_trusted_root_on_sensors(deployment):
    deployment.deploy_bundles("v1")
    deployment.run_publish("--rotate", "signing", deployment.repository)
    deployment.run_sync()
    shutil.rmtree(deployment.key_directory)
    assert "other keys" in deployment.publish_bundle("v2").stderr
    shutil.rmtree(deployment.repository)
    deployment.publish_bundle("v2")
    assert (deployment.run_sync().status, deployment.active_version) == (1, "v1")
    assert deployment.run_sync("--trust", deployment.repository / "root.json").status == 0
    assert deployment.active_version == "v2"
    deployment.publish_bundle("v3", "--rotate", "signing")
    assert (deployment.run_sync().status, deployment.active_version) == (0, "v3")


def test_repository_signed_with_other_keys_is_not_modified(deployment):
    deployment.publish_bundle("v1")
    first_repository, expected_files = deployment.repository, read_files(deployment.repository)
    deployment.repository = deployment.directory / "other-repo"
    deployment.key_directory = deployment.directory / "other-keys"
    deployment.publish_bundle("v2")
    assert "other keys" in deployment.run_publish("--resign", first_repository).stderr
    assert read_files(first_repository) == expected_files


def test_resign_ignores_modified_files_in_the_repository(deployment):
    deployment.deploy_bundles("v1")
    older_repository = deployment.copy_repository()
    deployment.publish_bundle("v2")
    shutil.rmtree(deployment.repository)
    older_repository.rename(deployment.repository)
    next(deployment.repository.glob("targets/stable/*.flow-vae.tflite")).write_bytes(b"changed")
    assert deployment.run_publish("--resign", deployment.repository).status == 0
    assert (deployment.run_sync().status, deployment.active_version) == (0, "v2")


def test_outdated_key_directory_requires_force(deployment):
    deployment.deploy_bundles("v1")
    backup = shutil.copytree(deployment.key_directory, deployment.directory / "backup")
    deployment.deploy_bundles("v2")
    deployment.key_directory = backup
    assert "could be downgraded" in deployment.run_publish("--resign", deployment.repository).stderr
    assert deployment.publish_bundle("v3", "--force").status == 0
    assert (deployment.run_sync().status, deployment.active_version) == (0, "v3")


def test_pruning_keeps_two_publications_and_unrelated_files(deployment):
    deployment.publish_bundle("v1")
    (deployment.repository / "targets/stable/notes.txt").write_text("unrelated")
    for version in ("v2", "v3", "v4"):
        deployment.publish_bundle(version)
    patterns = [
        "targets/stable/*.manifest.json",
        "metadata/*.targets.json",
        "metadata/*.snapshot.json",
        "**/notes.txt",
    ]
    assert [len(list(deployment.repository.glob(pattern))) for pattern in patterns] == [2, 2, 2, 1]


def test_validity_period_is_saved_and_an_expiring_root_is_renewed(deployment):
    deployment.publish_unchecked(make_bundle_files("v1"), days_ago=3600, valid_days=20)
    assert "the root expires on" in deployment.run_publish("--resign", deployment.repository).stderr
    timestamp = Metadata.from_file(str(deployment.repository / "metadata/timestamp.json")).signed
    assert round((timestamp.expires.timestamp() - timestamp.version) / 86400) == 20
    assert "expires on" in deployment.run_initial_sync().stderr
    assert deployment.run_publish("--rotate", "signing", deployment.repository).stderr == ""
    assert deployment.run_sync().stderr == ""


def test_bundle_directory_is_rejected_as_an_output(deployment):
    deployment.publish_bundle("v1")
    bundle = deployment.write_bundle("v2")
    expected_files = read_files(bundle)
    assert "is a bundle" in deployment.run_publish(bundle, bundle).stderr
    assert "is a bundle" in deployment.run_publish("--resign", bundle).stderr
    deployment.key_directory = bundle
    assert "is a bundle" in deployment.run_publish(bundle, deployment.repository).stderr
    assert read_files(bundle) == expected_files


def test_input_file_in_the_repository_is_not_overwritten(deployment):
    bundle = deployment.write_bundle("v1")
    deployment.repository.mkdir()
    (bundle / "manifest.json").rename(deployment.repository / "root.json")
    (bundle / "manifest.json").symlink_to(deployment.repository / "root.json")
    expected_files = read_files(bundle)
    assert "would overwrite the input" in deployment.run_publish(bundle, deployment.repository).stderr
    assert read_files(bundle) == expected_files


def test_publish_widens_no_mode(deployment):
    deployment.publish_bundle("v1")
    expected_modes = {
        deployment.repository: 0o750,
        deployment.repository / "root.json": 0o640,
        deployment.repository / "metadata/timestamp.json": 0o600,
        deployment.key_directory / "ledger.json": 0o400,
    }
    for path, mode in expected_modes.items():
        path.chmod(mode)
    assert deployment.publish_bundle("v2", "--rotate", "root").status == 0
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in expected_modes} == expected_modes
