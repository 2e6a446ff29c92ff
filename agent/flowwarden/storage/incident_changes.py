"""A bounded log of the unmuted incidents that opened or worsened."""

import sqlite3
import sys
from typing import Literal, NamedTuple

from flowwarden.schema.families import Severity

MAX_CHANGES = 20_000


class ChangeCursor(NamedTuple):
    """The last change that a reader has processed."""

    sequence: int
    incident_id: int
    time_us: int


class IncidentChange(NamedTuple):
    sequence: int
    """Consecutive, and never reused."""
    incident_id: int
    kind: Literal["opened", "worsened"]
    severity: Severity
    time_us: int
    """The incident's latest evidence at that change."""


def record_change(connection: sqlite3.Connection, incident_id: int) -> None:
    """Log an unmuted incident if it was never logged, or is more severe than it was then."""
    query = """
        INSERT INTO incident_changes
        SELECT NULL, id, iif(logged_severity IS NULL, 'opened', 'worsened'), severity, last_seen_us
        FROM incidents
        WHERE id = ? AND mute_id IS NULL AND (logged_severity IS NULL OR severity < logged_severity)
    """
    if (cursor := connection.execute(query, (incident_id,))).rowcount:
        connection.execute("UPDATE incidents SET logged_severity = severity WHERE id = ?", (incident_id,))
        query = "DELETE FROM incident_changes WHERE sequence <= ? - ?"
        connection.execute(query, (cursor.lastrowid, MAX_CHANGES))


def read_changes(
    connection: sqlite3.Connection, after_sequence: int, limit: int = 1000
) -> list[IncidentChange]:
    """Return the oldest changes after `after_sequence`, but none of an incident muted or deleted since."""
    query = """
        SELECT sequence, incident_id, kind, incident_changes.severity, time_us
        FROM incident_changes CROSS JOIN incidents ON id = incident_id
        WHERE sequence > ? AND mute_id IS NULL ORDER BY sequence LIMIT ?
    """
    return [
        IncidentChange(sequence, incident_id, kind, Severity(severity), time_us)
        for sequence, incident_id, kind, severity, time_us in connection.execute(
            query, (after_sequence, limit)
        )
    ]


def get_cursor(connection: sqlite3.Connection, max_sequence: int = sys.maxsize) -> ChangeCursor:
    """Return the cursor of the latest change up to `max_sequence`."""
    query = """
        SELECT sequence, incident_id, time_us FROM incident_changes
        WHERE sequence <= ? ORDER BY sequence DESC LIMIT 1
    """
    return ChangeCursor(*connection.execute(query, (max_sequence,)).fetchone() or (0, 0, 0))


def resolve_cursor(connection: sqlite3.Connection, cursor: ChangeCursor | None, since_us: int) -> int:
    """Return the sequence after which a reader continues. Without `cursor`, it starts at `since_us`.

    A store that was replaced, restored from a backup or cut short by a power failure reuses sequences.
    The reader then continues by time.
    """
    latest_sequence = get_cursor(connection).sequence
    if cursor:
        query = "SELECT incident_id FROM incident_changes WHERE sequence = ?"
        row = connection.execute(query, (cursor.sequence,)).fetchone()
        if row[0] == cursor.incident_id if row else cursor.sequence <= latest_sequence:
            return cursor.sequence
        since_us = min(since_us, cursor.time_us + 1)
    query = "SELECT ifnull(min(sequence) - 1, ?) FROM incident_changes WHERE time_us >= ?"
    return int(connection.execute(query, (latest_sequence, since_us)).fetchone()[0])
