"""The source of a sensor's bundles, and the result of the last sync. Only `sync` writes these files."""

from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct, field

from flowwarden.bundles.state_file import StateFile
from flowwarden.bundles.store import get_store_directory
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.text import escape_control_characters
from flowwarden.settings.schema import AllowlistEntry


class SyncSource(StateFile, kw_only=True):
    location: str
    channel: str
    metadata: dict[str, str] = field(default_factory=dict)
    """The trusted TUF files. Storing them prevents rollback attacks."""
    routes: list[tuple[str, str, int]] = field(default_factory=list)
    """The local address, server address and port of recent connections that gave verified metadata."""


class MetadataExpiry(Struct):
    time: float
    warn_from: float


class SyncResult(StateFile, kw_only=True):
    time: float
    location: str
    succeeded: bool
    result: str
    expiry: MetadataExpiry | None = None


class SyncHealth(Struct):
    summary: str
    warnings: list[str]


def get_source_path(state_dir: Path) -> Path:
    return get_store_directory(state_dir) / "source.json"


def get_result_path(state_dir: Path) -> Path:
    return get_store_directory(state_dir) / "last-sync.json"


def load_last_result(state_dir: Path) -> SyncResult | None:
    """The file is informational, so a corrupt one is ignored until the next sync replaces it."""
    try:
        return SyncResult.load(get_result_path(state_dir))
    except FlowwardenError, OSError:
        return None


def load_sync_allowlist(state_dir: Path) -> list[AllowlistEntry]:
    """Return the entries that keep the sensor from alerting on its own sync."""
    try:
        source = SyncSource.load(get_source_path(state_dir))
        return [
            AllowlistEntry(sources=[local_address], destinations=[server], ports=[port])
            for local_address, server, port in (source.routes if source else [])
        ]
    except FlowwardenError, OSError, ValueError:  # `sync` reports a corrupt file
        return []


def get_sync_health(state_dir: Path, now: float) -> SyncHealth | None:
    if not (last := load_last_result(state_dir)):
        return None
    summary = f"{format_date(last.time)} from {last.location}: {last.result if last.succeeded else 'failed'}"
    warnings = [] if last.succeeded else [f"the last sync failed: {last.result}"]
    warnings += get_expiry_warnings(last.expiry, now)
    return SyncHealth(escape_control_characters(summary), list(map(escape_control_characters, warnings)))


def get_expiry_warnings(expiry: MetadataExpiry | None, now: float) -> list[str]:
    if not expiry or now < expiry.warn_from:
        return []
    verb, date = "expires" if now < expiry.time else "expired", format_date(expiry.time)
    return [f"the source's metadata {verb} on {date}; re-sign it on the trainer, and sync"]


def format_date(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"
