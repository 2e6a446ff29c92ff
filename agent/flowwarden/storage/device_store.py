"""The stored inventory."""

import sqlite3
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from flowwarden.schema.devices import Device
from flowwarden.storage.records import detect_damage

_SELECT = "SELECT record, first_seen_us, last_seen_us FROM devices JOIN device_times USING (id)"
_DECODER = msgspec.json.Decoder(Device)


def save_devices(connection: sqlite3.Connection, devices: Iterable[Device]) -> None:
    """A row that has not changed is not written."""
    for device in devices:
        record = msgspec.json.encode(replace(device, first_seen_us=0, last_seen_us=0)).decode()
        connection.execute(
            "INSERT INTO devices VALUES (?, ?) "
            "ON CONFLICT DO UPDATE SET record = excluded.record WHERE record != excluded.record",
            (device.id, record),
        )
        connection.execute(
            "INSERT INTO device_times VALUES (?, ?, ?) ON CONFLICT DO UPDATE "
            "SET first_seen_us = excluded.first_seen_us, last_seen_us = excluded.last_seen_us",
            (device.id, device.first_seen_us, device.last_seen_us),
        )


def delete_devices(connection: sqlite3.Connection, device_ids: Iterable[str]) -> None:
    """Their profiles are deleted too."""
    connection.executemany("DELETE FROM devices WHERE id = ?", ((device_id,) for device_id in device_ids))


def list_device_ids(connection: sqlite3.Connection) -> set[str]:
    return {device_id for (device_id,) in connection.execute("SELECT id FROM device_times")}


def load_devices(connection: sqlite3.Connection, first_seen_since_us: int = 0) -> list[Device]:
    """Return the devices, oldest first."""
    query = f"{_SELECT} WHERE first_seen_us >= ? ORDER BY first_seen_us, id"
    return _decode_rows(connection.execute(query, (first_seen_since_us,)))


def load_device(connection: sqlite3.Connection, device_id: str) -> Device | None:
    return next(iter(_decode_rows(connection.execute(f"{_SELECT} WHERE id = ?", (device_id,)))), None)


def _decode_rows(rows: Iterable[tuple[str, int, int]]) -> list[Device]:
    with detect_damage():
        return [
            replace(_DECODER.decode(record), first_seen_us=first_seen_us, last_seen_us=last_seen_us)
            for record, first_seen_us, last_seen_us in rows
        ]
