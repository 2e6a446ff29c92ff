"""The DNS cache, the detectors' state, and the digests of saved captures."""

import sqlite3
from collections.abc import Iterable, Mapping

from flowwarden.storage.records import compress_record, decompress_record


def save_domain_cache(connection: sqlite3.Connection, record: bytes) -> None:
    """`record` comes from `compress_record`."""
    query = "INSERT INTO domain_cache VALUES (1, ?) ON CONFLICT DO UPDATE SET state = excluded.state"
    connection.execute(query, (record,))


def load_domain_cache(connection: sqlite3.Connection) -> bytes | None:
    row = connection.execute("SELECT state FROM domain_cache").fetchone()
    return decompress_record(row[0]) if row else None


def save_detector_state(connection: sqlite3.Connection, states: Mapping[str, bytes]) -> None:
    query = "INSERT INTO detector_state VALUES (?, ?) ON CONFLICT DO UPDATE SET state = excluded.state"
    connection.executemany(query, ((name, compress_record(state)) for name, state in states.items()))


def load_detector_state(connection: sqlite3.Connection) -> dict[str, bytes]:
    rows = connection.execute("SELECT name, state FROM detector_state")
    return {name: decompress_record(record) for name, record in rows}


def save_capture_digests(connection: sqlite3.Connection, digests: Iterable[bytes]) -> None:
    connection.executemany("INSERT OR IGNORE INTO saved_captures VALUES (?)", zip(digests))


def has_capture_digest(connection: sqlite3.Connection, digest: bytes) -> bool:
    return bool(connection.execute("SELECT 1 FROM saved_captures WHERE digest = ?", (digest,)).fetchone())
