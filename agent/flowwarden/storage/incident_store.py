"""Save, load and prune incidents. Writes run inside the caller's transaction."""

import sqlite3
from collections.abc import Iterable
from ipaddress import ip_address

import msgspec
from msgspec.structs import replace

from flowwarden.common.addresses import IPAddress, split_address
from flowwarden.common.time_units import HOUR_US
from flowwarden.schema.alerts import Measurement
from flowwarden.schema.families import SEVERITY_NAMES
from flowwarden.schema.incidents import IncidentSnapshot
from flowwarden.settings.schema import AllowlistEntry
from flowwarden.storage import mute_store
from flowwarden.storage.accepted_behaviours import build_allowlist_entry
from flowwarden.storage.incident_changes import record_change
from flowwarden.storage.incident_scope import build_scope, resolve_device_id
from flowwarden.storage.records import compress_record, decompress_record, detect_damage

MAX_INCIDENTS = 100_000
_MAX_ADDRESSES = 256
_MAX_RESUMED_INCIDENTS = 2048
_EXPIRED_MUTE_RETENTION_US = 7 * 24 * HOUR_US

_ENCODER = msgspec.json.Encoder(enc_hook=float)
_DECODER = msgspec.json.Decoder(IncidentSnapshot, dec_hook=lambda _, value: Measurement(value))

_UPSERT = """
    INSERT INTO incidents (
        id, signature_offset, family, severity, first_seen_us, last_seen_us, device_id, mac, domain,
        source_key, destination_key, service_key
    ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET
        is_acknowledged = is_acknowledged AND excluded.severity >= severity,
        severity = min(severity, excluded.severity),
        (last_seen_us, device_id, mac, domain, source_key, destination_key, service_key) = (
            excluded.last_seen_us, excluded.device_id, excluded.mac, excluded.domain,
            excluded.source_key, excluded.destination_key, excluded.service_key
        )
"""


def save_incidents(
    connection: sqlite3.Connection, snapshots: Iterable[IncidentSnapshot], is_live: bool = True
) -> None:
    """Insert or update each incident. It keeps its label and, unless it has worsened, its acknowledgement.

    Without `is_live`, the incidents come from a saved capture, and cause no notification.
    """
    for snapshot in snapshots:
        alert, incident_id = snapshot.alert, snapshot.alert.incident_id
        device_id = resolve_device_id(connection, alert.context.device_id)
        times = snapshot.first_seen_us, snapshot.last_seen_us
        names = device_id, alert.link.source_mac if alert.link else None, alert.context.domain
        kind = snapshot.signature_offset, alert.family, int(alert.severity)
        connection.execute(_UPSERT, (incident_id, *kind, *times, *names, *build_scope(connection, alert)))
        _save_details(connection, snapshot)
        mute_store.update_incident_mute(connection, incident_id)
        if is_live:
            record_change(connection, incident_id)


def load_snapshot(connection: sqlite3.Connection, incident_id: int) -> IncidentSnapshot:
    """Return a stored incident's latest snapshot, without its `resume_state`."""
    row = connection.execute("SELECT record FROM incident_snapshots WHERE id = ?", (incident_id,)).fetchone()
    with detect_damage():
        return _DECODER.decode(decompress_record(row[0] if row else b""))


def load_open_incidents(connection: sqlite3.Connection, now_us: int) -> list[IncidentSnapshot]:
    """Return the incidents that a sensor may continue, latest first."""
    query = """
        SELECT id, state FROM incident_resume_states
        WHERE closing_time_us > ? ORDER BY closing_time_us DESC LIMIT ?
    """
    rows = connection.execute(query, (now_us, _MAX_RESUMED_INCIDENTS)).fetchall()
    return [
        replace(load_snapshot(connection, incident_id), resume_state=state) for incident_id, state in rows
    ]


def prune_incidents(connection: sqlite3.Connection, now_us: int, max_count: int = MAX_INCIDENTS) -> int:
    """Delete the least severe and oldest incidents beyond `max_count`, and return their number.

    Labelled incidents go last. Open ones go just before them, since they would be stored again as new.
    """
    connection.execute("DELETE FROM incident_resume_states WHERE closing_time_us <= ?", (now_us,))
    excess_count = max(int(connection.execute("SELECT count(*) FROM incidents").fetchone()[0]) - max_count, 0)
    query = """
        DELETE FROM incidents WHERE id IN (
            SELECT id FROM incidents
            ORDER BY label IS NOT NULL, id IN (SELECT id FROM incident_resume_states),
                severity DESC, last_seen_us
            LIMIT ?
        )
    """
    connection.execute(query, (excess_count,))
    mute_store.delete_expired_mutes(connection, _EXPIRED_MUTE_RETENTION_US)
    return excess_count


def load_accepted_behaviours(connection: sqlite3.Connection) -> list[AllowlistEntry]:
    entries = (
        build_allowlist_entry(mute, _load_joined_offsets(connection, mute.incident_id))
        for mute in mute_store.load_mutes(connection, "is_accepted")
    )
    return [entry for entry in entries if entry]


def count_unacknowledged(connection: sqlite3.Connection) -> dict[str, dict[str, int]]:
    """Count the incidents that need attention, by severity name and family."""
    query = f"SELECT severity, family, count(*) FROM incidents WHERE {mute_store.IS_NEW} GROUP BY 1, 2"
    counts: dict[str, dict[str, int]] = {}
    for severity, family, count in connection.execute(query):
        counts.setdefault(SEVERITY_NAMES[severity], {})[family] = count
    return counts


def record_device_merge(connection: sqlite3.Connection, kept_id: str, merged_id: str) -> None:
    """The insertion's trigger moves the incidents and mutes of `merged_id`."""
    connection.execute("UPDATE device_aliases SET device_id = ? WHERE device_id = ?", (kept_id, merged_id))
    connection.execute("DELETE FROM device_aliases WHERE merged_id = ?", (kept_id,))
    connection.execute("REPLACE INTO device_aliases VALUES (?, ?)", (merged_id, kept_id))


def pack_address(address: IPAddress) -> bytes:
    """Return the value for `incident_addresses.address`."""
    return b"".join(half.to_bytes(8) for half in split_address(address))


def _load_joined_offsets(connection: sqlite3.Connection, incident_id: int) -> list[int]:
    is_stored = connection.execute("SELECT 1 FROM incidents WHERE id = ?", (incident_id,)).fetchone()
    return load_snapshot(connection, incident_id).joined_offsets if is_stored else []


def _save_details(connection: sqlite3.Connection, snapshot: IncidentSnapshot) -> None:
    alert, incident_id = snapshot.alert, snapshot.alert.incident_id
    record = compress_record(_ENCODER.encode(replace(snapshot, resume_state=b"")))
    connection.execute("REPLACE INTO incident_snapshots VALUES (?, ?)", (incident_id, record))
    connection.execute(
        "REPLACE INTO incident_resume_states VALUES (?, ?, ?)",
        (incident_id, snapshot.closing_time_us, snapshot.resume_state),
    )
    query = "SELECT count(*) FROM incident_addresses WHERE incident_id = ?"
    free_count = _MAX_ADDRESSES - connection.execute(query, (incident_id,)).fetchone()[0]
    if free_count > 0:
        addresses = {alert.source, alert.destination, *alert.context.sources, *alert.context.destinations}
        connection.executemany(
            "INSERT OR IGNORE INTO incident_addresses VALUES (?, ?)",
            [(incident_id, pack_address(ip_address(address))) for address in addresses],
        )
