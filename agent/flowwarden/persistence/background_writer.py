"""The work of the daemon's writer thread: when to write, how much, and what to do after an error."""

import logging
import math
import os
from collections.abc import Callable

from msgspec import Struct

from flowwarden.common.time_units import HOUR_US, SECOND_US
from flowwarden.persistence.backlog import MAX_RECORD_BYTES
from flowwarden.persistence.changes import SensorChanges, StoreUpdates
from flowwarden.persistence.store_session import StoreSession
from flowwarden.storage import files, incident_store
from flowwarden.storage.errors import StoreBusyError, StoreDamagedError, StoreError

# For profiles and the DNS cache. Each byte is written twice: to the WAL, and then to the database.
_BUDGET_BYTES_PER_US = 3_000_000 / (24 * HOUR_US)
_MAX_BUDGET_BYTES = 500_000
_RETRY_INTERVAL_US = _COUNT_INTERVAL_US = 5 * SECOND_US

_log = logging.getLogger(__name__)


class WriterStatus(Struct, kw_only=True):
    error: str = ""
    damaged_path: str = ""
    error_count: int = 0
    lost_incident_count: int = 0
    size_bytes: int = 0
    device_count: int = 0
    has_large_profiles: bool = False
    incident_counts: dict[str, dict[str, int]] = {}


class BackgroundWriter:
    def __init__(self, session: StoreSession, get_monotonic_us: Callable[[], int]) -> None:
        self._session, self._get_monotonic_us = session, get_monotonic_us
        self._error, self._error_count = "", 0
        self._is_checked = False
        self._budget_bytes: float = _MAX_BUDGET_BYTES
        self._budget_time_us = self._retry_time_us = get_monotonic_us()
        self._prune_time_us = self._count_time_us = get_monotonic_us()
        self._counted_revision = -1
        self._incident_counts: dict[str, dict[str, int]] = {}

    def process_changes(
        self, changes: SensorChanges, wall_time_us: int, is_final: bool = False
    ) -> tuple[StoreUpdates, WriterStatus]:
        """This raises no exception, because the sensor must outlive any fault of the store."""
        session = self._session
        try:
            session.backlog.add_changes(changes)
            if is_final or self._get_monotonic_us() >= self._retry_time_us:
                self._synchronize_or_replace(wall_time_us, is_final)
                if self._error:
                    _log.info("writing %s again", session.path)
                self._error = ""
        except StoreError as error:
            retry_interval_us = 0 if isinstance(error, StoreBusyError) else _RETRY_INTERVAL_US
            self._record_error(self._describe_error(error), retry_interval_us)
        except Exception as error:
            session.backlog.discard_all()  # the same values would fail again
            self._record_error(f"cannot write {session.path}: {error!r}", _RETRY_INTERVAL_US)
        session.backlog.trim_incidents()
        return session.take_updates(), self._build_status()

    def _synchronize_or_replace(self, wall_time_us: int, is_final: bool) -> None:
        try:
            self._synchronize_store(wall_time_us, is_final)
        except StoreDamagedError as error:
            self._error_count += 1
            self._session.replace_damaged(error)
            self._synchronize_store(wall_time_us, is_final)

    def _synchronize_store(self, wall_time_us: int, is_final: bool) -> None:
        session, now_us = self._session, self._get_monotonic_us()
        if not self._is_checked:
            session.check_integrity()
            self._is_checked = True
        session.poll_updates()
        if session.backlog.is_urgent or is_final:
            accrued_bytes = (now_us - self._budget_time_us) * _BUDGET_BYTES_PER_US
            budget_bytes = min(self._budget_bytes + accrued_bytes, _MAX_BUDGET_BYTES)
            budget_bytes -= session.write_backlog(math.inf if is_final else budget_bytes)
            self._budget_bytes, self._budget_time_us = max(budget_bytes, -_MAX_BUDGET_BYTES), now_us
        if now_us >= self._prune_time_us:
            session.prune_rows(wall_time_us)
            self._prune_time_us = now_us + HOUR_US
        if session.revision != self._counted_revision and now_us >= self._count_time_us:
            with session.use_connection() as connection:
                self._incident_counts = incident_store.count_unacknowledged(connection)
            self._counted_revision, self._count_time_us = session.revision, now_us + _COUNT_INTERVAL_US

    def _describe_error(self, error: StoreError) -> str:
        directory = self._session.path.parent
        if os.access(directory if os.path.lexists(directory) else directory.parent, os.W_OK):
            return str(error)
        return (
            f"cannot write to {directory}; run `flowwarden install` again or, for another state_dir, "
            "create that directory and add it to the service's ReadWritePaths="
        )

    def _record_error(self, message: str, retry_interval_us: int) -> None:
        if message != self._error:
            _log.error("%s; changes are kept in memory", message)
        self._error, self._error_count = message, self._error_count + 1
        self._retry_time_us = self._get_monotonic_us() + retry_interval_us

    def _build_status(self) -> WriterStatus:
        backlog, damaged_path = self._session.backlog, files.get_damaged_path(self._session.state_dir)
        return WriterStatus(
            error=self._error,
            damaged_path=str(damaged_path) if os.path.lexists(damaged_path) else "",
            error_count=self._error_count,
            lost_incident_count=backlog.lost_incident_count,
            size_bytes=self._session.get_size_bytes(),
            device_count=backlog.device_count,
            has_large_profiles=sum(backlog.record_sizes.values()) > MAX_RECORD_BYTES,
            incident_counts=self._incident_counts,
        )
