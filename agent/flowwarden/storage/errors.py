"""Turn SQLite's errors into messages that name the cause and the remedy."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowwarden.common.errors import GROUP_HINT, FlowwardenError


class StoreError(FlowwardenError):
    """The store cannot be used now."""


class StoreMissingError(StoreError):
    """No sensor has written to this state directory yet."""


class StoreBusyError(StoreError):
    """Another process held the write lock until the timeout."""


class StoreDamagedError(StoreError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({cause}); restart the sensor, which then starts a new store")
        self.cause = cause


class DamagedRecordError(sqlite3.DatabaseError):
    """SQLite has no checksums, so damage can also appear as a value that cannot be decoded."""

    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Raise StoreError for faults of the file at `path`. An error in an SQL statement passes unchanged."""
    try:
        yield
    except UnicodeDecodeError as error:  # SQLite's message quotes a damaged schema
        raise StoreDamagedError(path, "its schema is not UTF-8") from error
    except sqlite3.Error as error:
        if str(error).startswith("Could not decode to UTF-8"):  # the sqlite3 module's error has no code
            raise StoreDamagedError(path, "a text value is not UTF-8") from error
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:  # the primary result code
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                raise StoreDamagedError(path, error) from error
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_PROTOCOL:
                raise StoreBusyError(f"another process has locked {path}; try again") from error
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                raise StoreError(f"no permission to read and write {path}; {GROUP_HINT}") from error
            case sqlite3.SQLITE_FULL:
                raise StoreError(f"cannot write {path}: the disk is full") from error
            case sqlite3.SQLITE_IOERR:
                raise StoreError(f"cannot use {path}: the disk is full or faulty") from error
        raise
