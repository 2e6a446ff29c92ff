"""One sync: refresh the metadata, fetch the bundle and activate it. docs/model-sync.md lists the steps."""

import errno
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace
from tuf.ngclient import FetcherInterface

from flowwarden.bundles.manifest import MANIFEST_NAME
from flowwarden.bundles.store import BundleEntry, BundleStore, get_active_bundle_path, get_store_directory
from flowwarden.bundles.sync_state import (
    SyncResult,
    SyncSource,
    get_result_path,
    get_source_path,
    load_last_result,
)
from flowwarden.common.errors import FlowwardenError
from flowwarden.sync.deadline import enforce_deadline
from flowwarden.sync.download import fetch_bundle
from flowwarden.sync.fetchers import create_fetcher, resolve_routes
from flowwarden.sync.repository_layout import DEFAULT_CHANNEL
from flowwarden.sync.state_lock import lock_bundle_store
from flowwarden.sync.tuf_client import TufClient

_MAX_ROUTES = 16


def sync_bundle(
    state_dir: Path,
    *,
    location: str | None,
    trusted_root: str | None,
    channel: str | None,
    timeout_seconds: int,
) -> SyncResult:
    """`location`, `trusted_root` and `channel` default to those of the last verified source."""
    fetcher = create_fetcher(location) if location else None  # before the lock drops privileges
    source_path = get_source_path(state_dir)
    if not (source_path.exists() or (location and trusted_root)):
        raise FlowwardenError("no source is set; run: flowwarden sync SOURCE --trust root.json")
    with lock_bundle_store(state_dir):
        stored_source = SyncSource.load(source_path) or SyncSource(location="", channel=DEFAULT_CHANNEL)
        # Cached metadata is kept with a new root: TUF ignores the files that this root does not verify.
        source = SyncSource(
            location=location or stored_source.location,
            channel=channel or stored_source.channel,
            metadata=stored_source.metadata | ({"root.json": trusted_root} if trusted_root else {}),
            routes=stored_source.routes,
        )
        report = SyncResult(time=time.time(), location=source.location, succeeded=False, result="")
        if previous_report := load_last_result(state_dir):
            report.expiry = previous_report.expiry
        try:
            with TemporaryDirectory(prefix=".", dir=get_store_directory(state_dir)) as temp_directory:
                updater = _BundleUpdater(state_dir, Path(temp_directory), stored_source, source, report)
                fetcher = fetcher or create_fetcher(source.location)
                report.result = updater.update_store(fetcher, timeout_seconds)
            report.succeeded = True
        except (FlowwardenError, OSError) as error:
            report.result = _format_error(error)
        with suppress(OSError):  # the caller gets the result even if the disk is full
            report.save(get_result_path(state_dir))
    return report


@dataclass
class _BundleUpdater:
    state_dir: Path
    temp_directory: Path
    stored_source: SyncSource
    source: SyncSource
    report: SyncResult

    def update_store(self, fetcher: FetcherInterface, timeout_seconds: int) -> str:
        """Install the channel's bundle, and return the result message."""
        store = BundleStore(self.state_dir)
        store.delete_unlisted()  # frees the disk space of a bundle that an interrupted sync left
        previous_path = get_active_bundle_path(self.state_dir)
        with enforce_deadline(timeout_seconds):
            client = TufClient(self.source, fetcher, self.temp_directory)
            self._refresh_source(client)
            entry = fetch_bundle(client, store, self.temp_directory)
        store.installed.add_entry(entry)
        store.commit()
        return _format_result(
            entry, store, has_switched=get_active_bundle_path(self.state_dir) != previous_path
        )

    def _refresh_source(self, client: TufClient) -> None:
        """Save a new location, root or channel only after its verified metadata lists a bundle."""
        stored_source, source = self.stored_source, self.source
        try:
            client.refresh_metadata()
            client.get_target_info(MANIFEST_NAME)
        except BaseException:
            # A key revocation is saved even if a later download fails.
            if source.metadata["root.json"] == stored_source.metadata.get("root.json"):
                self._save_source(stored_source, client)
            raise
        # Saved before the bundle is downloaded, so that the daemon's allowlist covers that traffic.
        routes = resolve_routes(source.location) + stored_source.routes
        source.routes = list(dict.fromkeys(routes))[:_MAX_ROUTES]
        self._save_source(source, client)
        self.report.expiry = client.read_expiry()

    def _save_source(self, source: SyncSource, client: TufClient) -> None:
        if (source := replace(source, metadata=client.read_trusted_metadata())) != self.stored_source:
            source.save(get_source_path(self.state_dir))


def _format_result(entry: BundleEntry, store: BundleStore, *, has_switched: bool) -> str:
    version = entry.version
    if store.installed.get_active_directory() == entry.directory:
        return f"switched to bundle {version}" if has_switched else f"bundle {version} is up to date"
    if entry.rolled_back:
        return f"bundle {version} is available, but was rolled back on this sensor"
    return f"bundle {version} is installed, but another is pinned"


def _format_error(error: FlowwardenError | OSError) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk is full ({error.strerror}); free some space, and sync again"
    return str(error)
