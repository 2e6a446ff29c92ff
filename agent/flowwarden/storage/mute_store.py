"""Mutes, and which incidents they match. Writes run inside the caller's transaction.

An incident's `mute_id` is the matching mute that expires last. Once that has expired, the incident counts as
acknowledged until it has new activity. So expiry needs no write, and brings back no old incident as new.
"""

import sqlite3

from msgspec import Struct, convert
from msgspec.structs import astuple

from flowwarden.schema.families import Severity
from flowwarden.storage.incident_scope import ANY, IncidentScope

MAX_MUTES = 1000

_NOW_US = "(julianday('now') - julianday('1970-01-01')) * 86400e6"
_EXPIRY_US = "ifnull(mutes.expires_us, 9e18)"
IS_ACTIVE = f"{_EXPIRY_US} > {_NOW_US}"
"""A condition on the table `mutes`."""
IS_MUTED = f"(mute_id IS NOT NULL AND mute_id IN (SELECT id FROM mutes WHERE {IS_ACTIVE}))"
IS_NEW = "(mute_id IS NULL AND NOT is_acknowledged)"
"""This and `IS_MUTED` are conditions on the table `incidents`."""

# An accepted behaviour hides no labelled incident, so the one that was labelled benign stays visible.
# The `+` keeps SQLite from an index on severity, which is slower than a scan.
_IS_MATCH = f"""
    mutes.source_key IN (incidents.source_key, '{ANY}')
    AND mutes.destination_key IN (incidents.destination_key, '{ANY}')
    AND mutes.service_key IN (incidents.service_key, '{ANY}')
    AND (mutes.signature_offset IS NULL OR mutes.signature_offset = incidents.signature_offset)
    AND +incidents.severity >= mutes.severity_limit
    AND NOT (mutes.is_accepted AND incidents.label IS NOT NULL)
    AND {IS_ACTIVE}
"""
_BEST_MATCH = f"(SELECT mutes.id FROM mutes WHERE {_IS_MATCH} ORDER BY {_EXPIRY_US} DESC, mutes.id LIMIT 1)"


class Mute(Struct, frozen=True, kw_only=True):
    id: int = 0
    signature_offset: int | None
    """None matches any signature, as `ANY` does for the keys of `IncidentScope`."""
    source_key: str
    destination_key: str
    service_key: str
    severity_limit: Severity
    """A more severe incident does not match."""
    title: str
    incident_id: int
    """This and `title` are those of the incident that it was made from."""
    created_us: int
    expires_us: int | None = None
    reason: str = ""
    is_accepted: bool = False
    """`label ID benign` made it, so the sensor's allowlist has it too."""
    hit_count: int = 0
    """The incidents that it has muted, including those that retention has deleted since."""
    last_hit_us: int | None = None


def load_mutes(connection: sqlite3.Connection, condition: str = "1", *parameters: object) -> list[Mute]:
    rows = connection.execute(f"SELECT * FROM mutes WHERE {condition} ORDER BY id", parameters)
    records = [dict(zip(Mute.__struct_fields__, row, strict=True)) for row in rows]
    return convert(records, list[Mute], strict=False)  # SQLite has no booleans


def insert_mute(connection: sqlite3.Connection, mute: Mute) -> int:
    """Store `mute`, apply it to the stored incidents, and return its id."""
    values = astuple(mute)[1:]
    cursor = connection.execute(f"INSERT INTO mutes VALUES (NULL{', ?' * len(values)})", values)
    mute_id = int(cursor.lastrowid or 0)
    _apply_mute(connection, mute_id)
    return mute_id


def renew_mute(connection: sqlite3.Connection, mute: Mute) -> None:
    """Store the expiry, reason and severity limit of `mute`."""
    query = "UPDATE mutes SET expires_us = ?, reason = ?, severity_limit = ? WHERE id = ?"
    connection.execute(query, (mute.expires_us, mute.reason, mute.severity_limit, mute.id))
    _apply_mute(connection, mute.id)
    _rematch_incidents(connection, "mute_id = ?", mute.id)  # another mute may now last longer


def delete_mute(connection: sqlite3.Connection, mute_id: int) -> None:
    """Its incidents get their earlier status back, unless it has expired or another mute matches them."""
    if load_mutes(connection, f"id = ? AND NOT {IS_ACTIVE}", mute_id):
        connection.execute("UPDATE incidents SET is_acknowledged = 1 WHERE mute_id = ?", (mute_id,))
    connection.execute("DELETE FROM mutes WHERE id = ?", (mute_id,))
    _rematch_incidents(connection, "mute_id = ?", mute_id)


def delete_expired_mutes(connection: sqlite3.Connection, min_age_us: int) -> None:
    for mute in load_mutes(connection, f"expires_us < {_NOW_US} - ?", min_age_us):
        delete_mute(connection, mute.id)


def list_matching_mutes(connection: sqlite3.Connection, incident_id: int) -> list[Mute]:
    matching_ids = f"SELECT mutes.id FROM incidents, mutes WHERE incidents.id = ? AND {_IS_MATCH}"
    return load_mutes(connection, f"id IN ({matching_ids})", incident_id)


def update_incident_mute(connection: sqlite3.Connection, incident_id: int) -> None:
    """Match one new or changed incident against the mutes."""
    _rematch_incidents(connection, "id = ?", incident_id)


def is_scope_muted(
    connection: sqlite3.Connection, signature_offset: int, severity: Severity, scope: IncidentScope
) -> bool:
    """Match an incident that is not stored."""
    query = f"""
        WITH incidents (signature_offset, severity, source_key, destination_key, service_key, label)
        AS (VALUES (?, ?, ?, ?, ?, NULL))
        SELECT 1 FROM incidents, mutes WHERE {_IS_MATCH}
    """
    return connection.execute(query, (signature_offset, severity, *scope)).fetchone() is not None


def _apply_mute(connection: sqlite3.Connection, mute_id: int) -> None:
    shorter_mute_ids = (
        f"SELECT id FROM mutes WHERE {_EXPIRY_US} < (SELECT {_EXPIRY_US} FROM mutes WHERE id = ?1)"
    )
    clauses = f"""
        SET mute_id = ?1 FROM mutes
        WHERE mutes.id = ?1 AND {_IS_MATCH} AND (mute_id IS NULL OR mute_id IN ({shorter_mute_ids}))
    """
    _assign_incidents(connection, clauses, mute_id)


def _rematch_incidents(connection: sqlite3.Connection, condition: str, parameter: int) -> None:
    clauses = f"SET mute_id = {_BEST_MATCH} WHERE {condition} AND mute_id IS NOT {_BEST_MATCH}"
    _assign_incidents(connection, clauses, parameter)


def _assign_incidents(connection: sqlite3.Connection, clauses: str, parameter: int) -> None:
    """Run `UPDATE incidents` with `clauses`, which change `mute_id`, and count the hits."""
    hits: dict[int | None, tuple[int, int]] = {}
    query = f"UPDATE incidents {clauses} RETURNING mute_id, last_seen_us"
    for mute_id, time_us in connection.execute(query, (parameter,)):
        hit_count, last_hit_us = hits.get(mute_id, (0, 0))
        hits[mute_id] = hit_count + 1, max(last_hit_us, time_us)
    query = """
        UPDATE mutes SET hit_count = hit_count + ?, last_hit_us = max(ifnull(last_hit_us, 0), ?) WHERE id = ?
    """
    connection.executemany(query, [(*hit, mute_id) for mute_id, hit in hits.items()])
