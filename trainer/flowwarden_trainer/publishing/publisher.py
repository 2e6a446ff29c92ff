"""One publication: update the publication state, sign it, and write the repository."""

import copy
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from flowwarden.bundles.manifest import MANIFEST_NAME
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.output_paths import check_output_path
from flowwarden.sync.repository_layout import DEFAULT_CHANNEL
from flowwarden.sync.state_lock import lock_directory
from flowwarden_trainer.publishing.keys import KeyName, KeyStore
from flowwarden_trainer.publishing.release_checks import check_for_regression, parse_manifest
from flowwarden_trainer.publishing.repository import (
    has_different_initial_root,
    read_newer_roots,
    read_published_version,
    write_repository,
)
from flowwarden_trainer.publishing.signing import build_repository_files, rotate_keys
from flowwarden_trainer.publishing.state import STATE_FILE_NAME, FileContents, PublicationState


@dataclass(frozen=True, kw_only=True)
class PublishRequest:
    """Without `bundle_files` and `key_to_rotate`, the published bundles are re-signed."""

    repository_directory: Path
    key_directory: Path
    root_key_directory: Path | None = None
    bundle_directory: Path | None = None
    bundle_files: FileContents | None = None
    channel: str = DEFAULT_CHANNEL
    key_to_rotate: KeyName | None = None
    valid_days: int | None = None
    force: bool = False

    @property
    def key_directories(self) -> list[Path]:
        return [path for path in (self.key_directory, self.root_key_directory) if path]


@dataclass(frozen=True)
class PublishResult:
    state: PublicationState
    expires: datetime
    new_root_key_path: Path | None


def publish_repository(request: PublishRequest, now: datetime) -> PublishResult:
    _check_directories(request)
    _create_key_directory(request.key_directory)
    key_store = KeyStore(request.key_directory, request.root_key_directory)
    state_path = request.key_directory / STATE_FILE_NAME
    with lock_directory(request.key_directory):
        previous_state = PublicationState.load(state_path) or PublicationState()
        state = _reconcile_state(previous_state, request, key_store)
        if request.bundle_files:
            if (published_files := state.channels.get(request.channel)) and not request.force:
                check_for_regression(parse_manifest(request.bundle_files), parse_manifest(published_files))
            state.channels[request.channel] = request.bundle_files
        request.repository_directory.mkdir(parents=True, exist_ok=True)
        new_key_names, revoked_key_paths = _update_keys(state, key_store, request.key_to_rotate, now)
        root = state.parse_latest_root().signed
        if root.is_expired(now):
            raise FlowwardenError("the root metadata has expired; renew it with --rotate root")
        # A version based on the clock still increases after the state is restored from a backup.
        state.version = max(state.version + 1, int(now.timestamp()))
        state.valid_days = request.valid_days or state.valid_days
        expires = now + timedelta(state.valid_days)
        files = build_repository_files(state, key_store.load_signer("signing", root), expires)
        input_paths = [path for path in (request.bundle_directory, *request.key_directories) if path]
        for name in files:
            check_output_path(request.repository_directory / name, input_paths)
        state.save(state_path, 0o600)
        write_repository(request.repository_directory, files, previous_state)
        for path in revoked_key_paths:
            path.unlink(missing_ok=True)
    new_root_key_path = key_store.get_key_path("root", root) if "root" in new_key_names else None
    return PublishResult(state, expires, new_root_key_path)


def _check_directories(request: PublishRequest) -> None:
    """The repository is public, whereas the keys and a bundle's training report are private."""
    for path in [request.repository_directory, *request.key_directories]:
        if (path / MANIFEST_NAME).exists() and any(path.glob("*.tflite")):
            raise FlowwardenError(f"{path} is a bundle; REPO and the keys need separate directories")
    for path in request.key_directories:
        if path.resolve().is_relative_to(request.repository_directory.resolve()):
            raise FlowwardenError(f"{path} would be served with the repository; keep the keys outside it")
    if not request.bundle_files and not (request.key_directory / STATE_FILE_NAME).exists():
        raise FlowwardenError(
            f"nothing has been published with the keys in {request.key_directory}; specify BUNDLE"
        )


def _create_key_directory(directory: Path) -> None:
    directory.mkdir(0o700, parents=True, exist_ok=True)
    if not any(directory.iterdir()):
        directory.chmod(directory.stat().st_mode & 0o700)


def _reconcile_state(
    stored_state: PublicationState, request: PublishRequest, key_store: KeyStore
) -> PublicationState:
    """Return a copy of `stored_state`. If it is empty or outdated, add the repository's newer roots."""
    state, repository = copy.deepcopy(stored_state), request.repository_directory
    is_unrelated = has_different_initial_root(repository, stored_state)
    state.roots += [] if is_unrelated else read_newer_roots(repository, stored_state.roots)
    if not state.roots:
        return state
    root = state.parse_latest_root()
    if is_unrelated or not (stored_state.roots or key_store.has_signed(root)):
        raise FlowwardenError(
            f"{repository} was signed with other keys than those in {request.key_directory}; "
            "specify its keys with --keys and --root-keys, or publish to a new directory"
        )
    if (published_version := read_published_version(repository, root.signed)) > state.version:
        if stored_state.roots and not request.force:
            raise FlowwardenError(
                f"{repository} is newer than {request.key_directory / STATE_FILE_NAME}, so sensors could "
                "be downgraded; use the latest --keys directory, or add --force"
            )
        state.version = published_version
    return state


def _update_keys(
    state: PublicationState, key_store: KeyStore, key_to_rotate: KeyName | None, now: datetime
) -> tuple[list[KeyName], list[Path]]:
    """Create the initial keys, or rotate. Return the names of the new keys and the revoked keys' paths."""
    if state.roots and not key_to_rotate:
        return [], []
    # A compromise of the root key can include the signing key, so root rotation replaces both.
    key_names: list[KeyName] = (
        ["signing"] if state.roots and key_to_rotate == "signing" else ["root", "signing"]
    )
    revoked_key_paths = [
        key_store.get_key_path(name, state.parse_latest_root().signed) for name in key_names if state.roots
    ]
    rotate_keys(state, key_store, key_names, now)
    return key_names, revoked_key_paths
