"""The owner's changes to devices, queued for the sensor.

A command has already changed the stored rows. A running sensor repeats it in memory, and until then its
own changes to those rows are not written.
"""

import sqlite3
from typing import Literal, NamedTuple

type DeviceAction = Literal["rename", "merge", "forget", "relearn"]

_MAX_QUEUE_LENGTH = 10_000  # reached only while no sensor runs, and the next one loads the rows instead


class DeviceCommand(NamedTuple):
    id: int
    action: DeviceAction
    device_id: str
    argument: str | None
    """The new name, or the id of the device that was merged into this one."""


def add_command(
    connection: sqlite3.Connection, action: DeviceAction, device_id: str, argument: str | None = None
) -> None:
    query = "INSERT INTO device_commands VALUES (NULL, ?, ?, ?)"
    command_id = connection.execute(query, (action, device_id, argument)).lastrowid or 0
    delete_commands(connection, command_id - _MAX_QUEUE_LENGTH)


def load_commands(connection: sqlite3.Connection, after_id: int = 0) -> list[DeviceCommand]:
    rows = connection.execute("SELECT * FROM device_commands WHERE id > ? ORDER BY id", (after_id,))
    return [DeviceCommand(*row) for row in rows]


def delete_commands(connection: sqlite3.Connection, last_id: int) -> None:
    connection.execute("DELETE FROM device_commands WHERE id <= ?", (last_id,))
