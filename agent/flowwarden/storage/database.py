"""Open the store, and upgrade its schema.

Connections are in autocommit mode. Keep them short-lived: the daemon replaces a damaged file.
"""

import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from flowwarden.common.errors import GROUP_HINT
from flowwarden.storage import files, migrations
from flowwarden.storage.errors import (
    StoreDamagedError,
    StoreError,
    StoreMissingError,
    translate_errors,
)

LOCK_TIMEOUT_SECONDS = 10.0
_APPLICATION_ID = int.from_bytes(b"FLWD")
_CONNECTION_PRAGMAS = (
    "trusted_schema = OFF",  # root opens a file that the daemon can write
    "foreign_keys = ON",
    "secure_delete = FAST",
    "synchronous = NORMAL",  # a power failure can lose the latest commits, but cannot damage the file
    "journal_size_limit = 4000000",
    "temp_store = MEMORY",
)


@contextmanager
def open_database(
    state_dir: Path, *, writable: bool = False, create: bool = False
) -> Iterator[sqlite3.Connection]:
    """Faults of the store, also inside the block, raise StoreError. `create` implies `writable`."""
    with (
        translate_errors(files.get_database_path(state_dir)),
        closing(connect_database(state_dir, create=create)) as connection,
    ):
        connection.execute(f"PRAGMA query_only = {not (writable or create)}")
        yield connection


@contextmanager
def write_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Hold the write lock, and commit unless the block raises. A nested block joins the outer one."""
    if connection.in_transaction:
        yield
        return
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


@contextmanager
def read_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Let several queries see one state of the store. A nested block joins the outer one."""
    if connection.in_transaction:
        yield
        return
    connection.execute("BEGIN")
    try:
        yield
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


def connect_database(
    state_dir: Path, *, create: bool = False, timeout_seconds: float = LOCK_TIMEOUT_SECONDS
) -> sqlite3.Connection:
    """Return a writable connection to the latest schema. The caller closes it, and translates its errors."""
    path = files.get_database_path(state_dir)
    _prepare_file(state_dir, create)
    with translate_errors(path):
        try:
            return _connect_file(path, create, timeout_seconds, "NORMAL")
        except sqlite3.OperationalError as error:
            if create or getattr(error, "sqlite_errorcode", 0) != sqlite3.SQLITE_IOERR_SHMSIZE:
                raise
        # A full disk has no room for the `-shm` file, which an exclusive connection does not need.
        return _connect_file(path, create, timeout_seconds, "EXCLUSIVE")


def _prepare_file(state_dir: Path, create: bool) -> None:
    path = files.get_database_path(state_dir)
    try:
        if create:
            files.create_store_directory(state_dir)
            files.create_shared_file(path)
        mode = path.lstat().st_mode
    except FileNotFoundError as error:
        raise _make_missing_error(state_dir) from error
    except PermissionError as error:
        raise StoreError(f"no permission to open {path}; {GROUP_HINT}") from error
    except OSError as error:
        raise StoreError(f"cannot open {path}: {error.strerror}") from error
    if not stat.S_ISREG(mode):
        raise StoreError(f"cannot open {path}: it is not a regular file")


def _connect_file(path: Path, create: bool, timeout_seconds: float, locking_mode: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode=rw"
    connection = sqlite3.connect(
        uri, timeout=timeout_seconds, uri=True, autocommit=True, check_same_thread=False
    )
    try:
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE)
        for pragma in (f"locking_mode = {locking_mode}", *_CONNECTION_PRAGMAS):
            connection.execute(f"PRAGMA {pragma}")
        version = _read_version(connection, path)
        if not version and not create:
            raise _make_missing_error(path.parent.parent)
        if version < migrations.get_latest_version():
            _migrate_schema(connection, path)
        files.share_wal_files(path)
    except BaseException:
        connection.close()
        raise
    return connection


def _read_version(connection: sqlite3.Connection, path: Path) -> int:
    query = "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
    application_id, version, object_count = connection.execute(query).fetchone()
    if application_id != _APPLICATION_ID and (application_id or version or object_count):
        raise StoreDamagedError(path, "it is not a Flowwarden store")
    if version > (latest_version := migrations.get_latest_version()):
        raise StoreError(
            f"{path} has schema version {version}, and this release reads up to {latest_version}; "
            "upgrade Flowwarden, or move the file away"
        )
    return int(version)


def _migrate_schema(connection: sqlite3.Connection, path: Path) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    with write_transaction(connection):
        # Another process may have migrated while this one waited for the lock.
        for statement in migrations.list_statements(_read_version(connection, path)):
            connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {migrations.get_latest_version()}")


def _make_missing_error(state_dir: Path) -> StoreMissingError:
    return StoreMissingError(
        f"{state_dir} has no store yet; start the sensor, or use `analyze --save DIR` and `--state-dir DIR`"
    )
