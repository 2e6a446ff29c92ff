"""Download the channel's bundle, verify it on this machine, and move it into the store."""

import secrets
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from flowwarden.bundles.loader import load_bundle
from flowwarden.bundles.manifest import MANIFEST_NAME, MAX_BUNDLE_BYTES, FileName
from flowwarden.bundles.store import BundleEntry, BundleStore
from flowwarden.common.atomic_write import sync_directory, write_atomically
from flowwarden.common.errors import FlowwardenError
from flowwarden.sync.tuf_client import TufClient


class _ManifestFileList(msgspec.Struct):
    files: dict[str, object]


def fetch_bundle(client: TufClient, store: BundleStore, temp_directory: Path) -> BundleEntry:
    """Return the store entry of the channel's bundle. Download it unless a valid copy is installed."""
    digest = client.get_target_info(MANIFEST_NAME).hashes["sha256"]
    if installed_entry := store.installed.find_by_digest(digest):
        with suppress(FlowwardenError):
            verify_bundle(store.get_bundle_path(installed_entry.directory))
            return installed_entry
    staging_directory = temp_directory / "bundle"
    _download_bundle(client, staging_directory)
    try:
        version = verify_bundle(staging_directory)
    except FlowwardenError as error:
        raise FlowwardenError(str(error).replace(str(staging_directory), "from the source")) from error
    # The replacement of a corrupt copy also gets a new name: the daemon reloads when the path changes.
    entry = BundleEntry(directory=secrets.token_hex(8), version=version, digest=digest, time=time.time())
    bundle_directory = store.get_bundle_path(entry.directory)
    bundle_directory.parent.mkdir(exist_ok=True)
    staging_directory.rename(bundle_directory)
    sync_directory(bundle_directory.parent)
    return entry


def verify_bundle(directory: Path) -> str:
    """Load the bundle in `directory` as the daemon does, check its test vectors, and return its version."""
    bundle = load_bundle(directory)
    bundle.check_vectors()
    return bundle.manifest.version


def _download_bundle(client: TufClient, directory: Path) -> None:
    _check_total_size(client, [MANIFEST_NAME])
    manifest = client.download_target(MANIFEST_NAME)
    file_names = _parse_file_names(manifest)
    _check_total_size(client, [MANIFEST_NAME, *file_names])
    directory.mkdir()
    for name in file_names:
        write_atomically(directory / name, client.download_target(name))
    write_atomically(directory / MANIFEST_NAME, manifest)


def _parse_file_names(manifest: bytes) -> list[str]:
    try:
        file_names = list(msgspec.json.decode(manifest, type=_ManifestFileList).files)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        return []  # `verify_bundle` reports the error
    try:
        return msgspec.convert(file_names, list[FileName])
    except msgspec.ValidationError as error:
        raise FlowwardenError(
            "the source's bundle lists a path outside its directory, or an invalid file name; "
            "publish a valid bundle"
        ) from error


def _check_total_size(client: TufClient, file_names: list[str]) -> None:
    if sum(client.get_target_info(name).length for name in file_names) > MAX_BUNDLE_BYTES:
        raise FlowwardenError(
            f"the source's bundle exceeds the size limit of {MAX_BUNDLE_BYTES >> 20} MiB; "
            "publish a smaller one"
        )
