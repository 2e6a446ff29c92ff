"""The intervals in which the sensor was watching, or had a failure. Times are wall times."""

import sqlite3
from typing import NamedTuple

from flowwarden.common.time_units import MINUTE_US, SECOND_US

UPDATE_INTERVAL_US = 5 * MINUTE_US
"""How often a running daemon extends its current interval."""
STOPPED = "the sensor was not running"
_OVERDUE_US = UPDATE_INTERVAL_US + MINUTE_US
_MIN_GAP_US = 10 * SECOND_US  # a restart is not worth a line in a report
_MAX_INTERVAL_COUNT = 10_000


class CoverageInterval(NamedTuple):
    start_us: int
    end_us: int
    failure: str | None
    """Why the sensor was blind, or None if it was watching."""


def save_interval(connection: sqlite3.Connection, interval: CoverageInterval, is_live: bool = True) -> None:
    """Add `interval`, or extend the stored one with the same start and failure."""
    query = (
        "UPDATE coverage SET end_us = max(end_us, :end_us) WHERE start_us = :start_us AND failure IS :failure"
    )
    if not connection.execute(query, interval._asdict()).rowcount:
        cursor = connection.execute("INSERT INTO coverage VALUES (NULL, ?, ?, ?, ?)", (*interval, is_live))
        connection.execute("DELETE FROM coverage WHERE id <= ? - ?", (cursor.lastrowid, _MAX_INTERVAL_COUNT))


def get_covered_range(connection: sqlite3.Connection) -> tuple[int, int] | None:
    """Return the first and last time with any record. For saved captures, these can be long ago."""
    start_us, end_us = connection.execute("SELECT min(start_us), max(end_us) FROM coverage").fetchone()
    return None if start_us is None else (start_us, end_us)


def has_only_captures(connection: sqlite3.Connection) -> bool:
    """Return whether `--save` has filled the store, and no daemon has run on it."""
    return bool(connection.execute("SELECT NOT max(is_live) FROM coverage").fetchone()[0])


def list_blind_intervals(
    connection: sqlite3.Connection, since_us: int, until_us: int
) -> list[CoverageInterval]:
    """Return the failures and the stopped time, oldest first. Time before the first record is left out."""
    if not (covered_range := get_covered_range(connection)):
        return []
    query = "SELECT start_us, end_us, failure FROM coverage WHERE end_us > ? AND start_us < ? ORDER BY 1, 2"
    rows = connection.execute(query, (since_us, until_us)).fetchall()
    # Not `covered_range`, whose end stays in the future once the clock has been wrong.
    if rows and until_us - (last_end_us := max(row[1] for row in rows)) <= _OVERDUE_US:
        until_us = min(until_us, last_end_us)
    intervals, time_us = [], max(since_us, covered_range[0])
    for start_us, end_us, failure in [*rows, (until_us, until_us, None)]:
        if start_us - time_us >= _MIN_GAP_US:
            intervals.append(CoverageInterval(time_us, start_us, STOPPED))
        if failure and end_us > time_us:
            intervals.append(CoverageInterval(max(start_us, time_us), min(end_us, until_us), failure))
        time_us = max(time_us, end_us)
    return intervals
