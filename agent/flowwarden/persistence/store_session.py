"""A sensor's exclusive session with the store. One thread at a time may use it."""

import fcntl
import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flowwarden.common.errors import FlowwardenError
from flowwarden.persistence.backlog import Backlog
from flowwarden.persistence.changes import StoreUpdates
from flowwarden.persistence.sensor_link import SensorLink
from flowwarden.settings.schema import AllowlistEntry
from flowwarden.storage import device_commands, device_store, files, incident_store, profile_store
from flowwarden.storage.database import connect_database, open_database, write_transaction
from flowwarden.storage.errors import StoreDamagedError, StoreError, StoreMissingError, translate_errors

_log = logging.getLogger(__name__)


class StoreSession:
    """Methods raise StoreError, and `backlog` then keeps what was not written."""

    def __init__(self, state_dir: Path, timeout_seconds: float, *, is_live: bool) -> None:
        self.state_dir, self.path = state_dir, files.get_database_path(state_dir)
        self.timeout_seconds = timeout_seconds
        self.backlog = Backlog(is_live)
        self.accepted_behaviours: list[AllowlistEntry] = []
        self.revision = 0
        """Increases when the stored incidents may have changed."""
        self._connection: sqlite3.Connection | None = None
        self._lock_descriptor: int | None = None
        self._inode = self._data_version = self._last_command_id = 0
        self._updates = StoreUpdates()

    def acquire_lock(self) -> None:
        """Two sensors would overwrite each other's devices. The lock ends with the process."""
        files.create_store_directory(self.state_dir)
        descriptor = os.open(self.path.parent, os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise FlowwardenError(
                f"a running sensor or another --save is using {self.state_dir}; "
                "stop it, or choose another directory"
            ) from None
        self._lock_descriptor = descriptor

    def restore_sensor(self, link: SensorLink, now_us: int | None) -> None:
        """This needs no write lock and no free disk space."""
        try:
            with open_database(self.state_dir) as connection:
                connection.execute("BEGIN")  # the rows already reflect the commands of the same snapshot
                self._inode = self.path.stat().st_ino
                commands = device_commands.load_commands(connection)
                self._last_command_id = commands[-1].id if commands else 0
                self.backlog.set_stored_devices(device_store.load_devices(connection))
                link.restore_site(connection)
                self.accepted_behaviours = incident_store.load_accepted_behaviours(connection)
                if now_us is not None:
                    link.resume_incidents(connection, now_us)
        except StoreMissingError:
            pass
        except StoreDamagedError as error:
            self.replace_damaged(error)

    @contextmanager
    def use_connection(self) -> Iterator[sqlite3.Connection]:
        """Connect first if necessary, also to a file that has replaced the previous one."""
        if self._inode and self._inode != self._get_inode():
            self._start_new_store()
        with translate_errors(self.path):
            if not self._connection:
                self._connection = connect_database(
                    self.state_dir, create=True, timeout_seconds=self.timeout_seconds
                )
                self._inode, self._data_version = self._get_inode(), 0
            yield self._connection

    def check_integrity(self) -> None:
        with self.use_connection() as connection:
            if (result := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise StoreDamagedError(self.path, " ".join(result.split()))

    def replace_damaged(self, error: StoreDamagedError) -> None:
        try:
            damaged_path = files.move_damaged_database(self.state_dir)
        except OSError as move_error:
            raise StoreError(f"cannot move the damaged {self.path}: {move_error.strerror}") from error
        _log.error("the store is damaged (%s); it was moved to %s", error.cause, damaged_path)
        self._start_new_store()

    def poll_updates(self) -> None:
        """Read what other processes have committed."""
        with self.use_connection() as connection:
            self._read_updates(connection)

    def take_updates(self) -> StoreUpdates:
        updates, self._updates = self._updates, StoreUpdates()
        return updates

    def write_backlog(self, budget_bytes: float) -> int:
        """Return the bytes that were taken from `budget_bytes`."""
        with self.use_connection() as connection, write_transaction(connection):
            self._read_updates(connection)
            record_keys = self.backlog.write_changes(connection, budget_bytes)
            device_commands.delete_commands(connection, self._last_command_id)
        self.revision += self.backlog.has_incidents
        return self.backlog.mark_committed(record_keys)

    def prune_rows(self, now_us: int) -> None:
        with self.use_connection() as connection, write_transaction(connection):
            incident_store.prune_incidents(connection, now_us)
            profile_store.prune_traffic(connection)
        self.revision += 1

    def get_size_bytes(self) -> int:
        size_bytes = 0
        for path in (self.path, Path(f"{self.path}-wal")):
            with suppress(OSError):
                size_bytes += path.stat().st_size
        return size_bytes

    def close(self) -> None:
        self._close_connection()
        if self._lock_descriptor is not None:
            os.close(self._lock_descriptor)

    def _read_updates(self, connection: sqlite3.Connection) -> None:
        (data_version,) = connection.execute("PRAGMA data_version").fetchone()
        if data_version == self._data_version:
            return
        for command in device_commands.load_commands(connection, self._last_command_id):
            self.backlog.discard_superseded(command)
            self._updates.commands.append(command)
            self._last_command_id = command.id
        if (entries := incident_store.load_accepted_behaviours(connection)) != self.accepted_behaviours:
            self.accepted_behaviours = self._updates.accepted_behaviours = entries
        self._data_version, self.revision = data_version, self.revision + 1

    def _start_new_store(self) -> None:
        self._close_connection()
        self._inode = self._last_command_id = 0
        self.backlog.set_stored_devices([])
        self._updates.is_new_store = True

    def _close_connection(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _get_inode(self) -> int:
        try:
            return self.path.stat().st_ino
        except OSError:
            return 0
