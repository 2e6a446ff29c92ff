"""The stored baselines, and the hourly traffic of devices."""

import math
import sqlite3
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from flowwarden.common.time_units import HOUR_US
from flowwarden.schema.device_profiles import DeviceProfile, HourlyTraffic
from flowwarden.storage.records import compress_record, decompress_record, detect_damage

_TRAFFIC_RETENTION_HOURS = 31 * 24
_MAX_TRAFFIC_ROWS = 170_000  # a week of 1,000 devices that are never idle
_DECODER = msgspec.msgpack.Decoder(DeviceProfile)


def encode_profile(profile: DeviceProfile) -> bytes:
    return compress_record(msgspec.msgpack.encode(profile))


def save_profile(connection: sqlite3.Connection, device_id: str, record: bytes) -> None:
    """`record` comes from `encode_profile`. It is ignored if the device is not stored."""
    connection.execute(
        "INSERT INTO device_profiles SELECT id, ? FROM devices WHERE id = ? "
        "ON CONFLICT DO UPDATE SET record = excluded.record",
        (record, device_id),
    )


def save_usage(
    connection: sqlite3.Connection, device_id: str, remaining_learning_us: int, hours: Iterable[HourlyTraffic]
) -> None:
    """An hour's totals never decrease, although a baseline may restart from an older copy."""
    connection.execute(
        "INSERT INTO device_learning SELECT id, ? FROM devices WHERE id = ? "
        "ON CONFLICT DO UPDATE SET remaining_us = excluded.remaining_us",
        (remaining_learning_us, device_id),
    )
    connection.executemany(
        "INSERT INTO device_traffic VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
        "SET sent_bytes = excluded.sent_bytes, received_bytes = excluded.received_bytes "
        "WHERE excluded.sent_bytes + excluded.received_bytes > sent_bytes + received_bytes",
        (
            (hour.start_us, device_id, hour.sent_bytes, hour.received_bytes)
            for hour in hours
            if hour.sent_bytes or hour.received_bytes
        ),
    )


def delete_profile(connection: sqlite3.Connection, device_id: str) -> None:
    connection.execute("DELETE FROM device_profiles WHERE device_id = ?", (device_id,))
    connection.execute("DELETE FROM device_learning WHERE device_id = ?", (device_id,))


def delete_traffic(connection: sqlite3.Connection, device_id: str) -> None:
    connection.execute("DELETE FROM device_traffic WHERE device_id = ?", (device_id,))


def merge_profiles(connection: sqlite3.Connection, kept_id: str, merged_id: str) -> None:
    """Add up the traffic. The kept device takes the other's baseline if that has learned for longer."""
    remaining_us = load_remaining_learning(connection)
    if remaining_us.get(merged_id, math.inf) < remaining_us.get(kept_id, math.inf):
        delete_profile(connection, kept_id)
    ids = {"kept": kept_id, "merged": merged_id}
    connection.execute(
        "UPDATE OR IGNORE device_profiles SET device_id = :kept WHERE device_id = :merged", ids
    )
    connection.execute(
        "UPDATE OR IGNORE device_learning SET device_id = :kept WHERE device_id = :merged", ids
    )
    connection.execute(
        "INSERT INTO device_traffic SELECT start_us, :kept, sent_bytes, received_bytes FROM device_traffic "
        "WHERE device_id = :merged ON CONFLICT DO UPDATE SET sent_bytes = sent_bytes + excluded.sent_bytes, "
        "received_bytes = received_bytes + excluded.received_bytes",
        ids,
    )
    delete_traffic(connection, merged_id)


def prune_traffic(connection: sqlite3.Connection) -> None:
    """Hours count only if they have traffic, so a clock that jumps ahead deletes nothing."""
    for query, limit in (
        ("SELECT DISTINCT start_us", _TRAFFIC_RETENTION_HOURS),
        ("SELECT start_us", _MAX_TRAFFIC_ROWS),
    ):
        connection.execute(
            f"DELETE FROM device_traffic WHERE start_us <= "
            f"({query} FROM device_traffic ORDER BY start_us DESC LIMIT 1 OFFSET ?)",
            (limit,),
        )


def iterate_profiles(connection: sqlite3.Connection) -> Iterator[DeviceProfile]:
    for device_id, record in connection.execute("SELECT device_id, record FROM device_profiles"):
        yield _decode_profile(device_id, record)


def load_profile(connection: sqlite3.Connection, device_id: str) -> DeviceProfile | None:
    query = "SELECT record FROM device_profiles WHERE device_id = ?"
    row = connection.execute(query, (device_id,)).fetchone()
    return _decode_profile(device_id, row[0]) if row else None


def load_remaining_learning(connection: sqlite3.Connection) -> dict[str, int]:
    """Return microseconds by device id. A device that has no baseline yet is absent."""
    return dict(connection.execute("SELECT device_id, remaining_us FROM device_learning"))


def load_traffic(connection: sqlite3.Connection, device_id: str) -> list[HourlyTraffic]:
    """Return the hours that had traffic, oldest first."""
    query = "SELECT start_us, sent_bytes, received_bytes FROM device_traffic WHERE device_id = ? ORDER BY 1"
    return [
        HourlyTraffic(start_us=start_us, sent_bytes=sent_bytes, received_bytes=received_bytes)
        for start_us, sent_bytes, received_bytes in connection.execute(query, (device_id,))
    ]


def sum_traffic(connection: sqlite3.Connection, since_us: int, until_us: int) -> dict[str, tuple[int, int]]:
    """Return the sent and received bytes of each device, in the hours that overlap the range."""
    # A lookup for each device and hour needs no sort, which would take 12 MB for a full table.
    query = """
        WITH hours AS MATERIALIZED (
            SELECT DISTINCT start_us FROM device_traffic WHERE start_us > ? AND start_us < ?
        )
        SELECT id, sum(sent_bytes), sum(received_bytes)
        FROM device_times CROSS JOIN hours CROSS JOIN device_traffic AS traffic
        WHERE traffic.start_us = hours.start_us AND device_id = id GROUP BY id
    """
    rows = connection.execute(query, (since_us - HOUR_US, until_us))
    return {device_id: (sent_bytes, received_bytes) for device_id, sent_bytes, received_bytes in rows}


def _decode_profile(device_id: str, record: bytes) -> DeviceProfile:
    with detect_damage():
        return replace(_DECODER.decode(decompress_record(record)), device_id=device_id)
