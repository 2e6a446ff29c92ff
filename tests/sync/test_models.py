from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from flowwarden.bundles.store import (
    BUILTIN_BUNDLE,
    RETAINED_BUNDLE_COUNT,
    BundleEntry,
    InstalledBundles,
    get_active_bundle_path,
)
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.resources import DEFAULT_BUNDLE


def parse_states(result):
    """Return the STATE column of `flowwarden models`, by version."""
    header, *rows = result.stdout.splitlines()
    return {row.split()[0]: row[header.index("STATE") :] for row in rows}


def test_list_needs_no_state_and_writes_none(deployment):
    assert list(parse_states(deployment.run_models()).values()) == ["in use"]
    assert not deployment.state_dir.exists()


def test_rollback_persists_until_a_new_bundle_is_published(deployment):
    deployment.deploy_bundles("v1", "v2")
    assert (
        parse_states(deployment.run_models("rollback")).items()
        >= {"v2": "rolled back", "v1": "in use"}.items()
    )
    deployment.run_publish("--resign", deployment.repository)
    assert deployment.run_sync().stdout == "Bundle v2 is available, but was rolled back on this sensor.\n"
    assert deployment.active_version == "v1"
    deployment.deploy_bundles("v3")
    assert deployment.active_version == "v3"
    assert deployment.run_models("rollback").status == 0
    assert deployment.active_version == "v1"
    assert deployment.run_models("rollback").status == 0
    assert get_active_bundle_path(deployment.state_dir) == DEFAULT_BUNDLE
    assert "is the oldest" in deployment.run_models("rollback").stderr
    deployment.run_models("pin", "v3")
    assert (deployment.run_models("unpin").status, deployment.active_version) == (0, "v3")


def test_pin_persists_through_syncs_and_pruning(deployment):
    deployment.deploy_bundles("v1", "v2")
    deployment.run_models("pin", "v1")
    deployment.deploy_bundles("v3", "v4", "v5")
    assert deployment.active_version == "v1"
    assert list(parse_states(deployment.run_models()))[:-1] == ["v5", "v4", "v3", "v1"]
    assert len(list(deployment.state_dir.glob("models/bundles/*"))) == 4
    assert "v2 is not installed" in deployment.run_models("pin", "v2").stderr
    assert (deployment.run_models("unpin").status, deployment.active_version) == (0, "v5")
    for name in (BUILTIN_BUNDLE, list(parse_states(deployment.run_models()))[-1]):
        deployment.run_models("unpin")
        assert (deployment.run_models("pin", name).status, deployment.run_sync().status) == (0, 0)
        assert get_active_bundle_path(deployment.state_dir) == DEFAULT_BUNDLE


def test_republished_bundle_is_activated_without_a_download(deployment):
    deployment.deploy_bundles("v1", "v2")
    deployment.server.served_paths.clear()
    deployment.deploy_bundles("v1")
    assert deployment.active_version == "v1"
    assert not [path for path in deployment.server.served_paths if path.startswith("/targets")]


def test_rollback_to_a_corrupt_bundle_is_rejected(deployment):
    deployment.deploy_bundles("v1")
    previous_path = get_active_bundle_path(deployment.state_dir)
    deployment.deploy_bundles("v2")
    (previous_path / "manifest.json").write_text("{")
    assert "is corrupt" in deployment.run_models("rollback").stderr
    assert deployment.active_version == "v2"
    assert "(corrupt)" in deployment.run_models().stdout


@given(
    st.lists(
        st.tuples(st.sampled_from(["add"] * 3 + ["rollback", "pin", "unpin"]), st.sampled_from("abcdefghij")),
        min_size=20,
    )
)
def test_any_action_sequence_keeps_the_active_bundle_and_a_bounded_history(steps):
    installed = InstalledBundles()
    for action, name in steps:
        previous_directory, pinned = installed.get_active_directory(), installed.pinned
        with suppress(FlowwardenError):
            if action == "add":
                installed.add_entry(BundleEntry(directory=name, version=name, digest=name, time=0))
                assert installed.get_active_directory() in (
                    {previous_directory} if pinned else {previous_directory, name}
                )
            elif action == "rollback":
                installed.roll_back()
                assert installed.get_active_directory() != previous_directory
            elif action == "pin":
                installed.pin_version(name)
            else:
                installed.pinned = None
        assert installed.get_active_directory() in {BUILTIN_BUNDLE} | {
            entry.directory for entry in installed.bundles if not entry.rolled_back
        }
        assert len(installed.bundles) <= 2 * RETAINED_BUNDLE_COUNT + 1
