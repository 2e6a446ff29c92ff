"""Persistence for the daemon.

On each tick, the capture thread hands the sensor's changes to the writer thread, unless that is still
busy. The changes then stay in the sensor, so the threads share nothing and capture never waits.
"""

import logging
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from flowwarden.common.time_units import HOUR_US, MINUTE_US, SECOND_US, get_monotonic_us
from flowwarden.persistence.background_writer import BackgroundWriter, WriterStatus
from flowwarden.persistence.changes import SensorChanges, StoreUpdates
from flowwarden.persistence.coverage_tracker import CoverageTracker
from flowwarden.persistence.sensor_link import SensorLink
from flowwarden.persistence.store_session import StoreSession
from flowwarden.pipeline.sensor import Sensor
from flowwarden.storage.coverage import UPDATE_INTERVAL_US

_LOCK_TIMEOUT_SECONDS = 2
_FINAL_ATTEMPT_COUNT = 5
_INCIDENT_INTERVAL_US = 5 * SECOND_US  # an alert makes it shorter
_PROFILE_INTERVAL_US, _LARGE_PROFILE_INTERVAL_US = 15 * MINUTE_US, 2 * HOUR_US
_PROFILES_PER_TICK = 20

_log = logging.getLogger(__name__)


class LivePersistence:
    """`sensor` must track incidents. Its allowlist must include `accepted_behaviours`."""

    def __init__(
        self,
        state_dir: Path,
        sensor: Sensor,
        wall_time_us: int,
        get_monotonic_us: Callable[[], int] = get_monotonic_us,
    ) -> None:
        self._link = SensorLink(sensor)
        self._session = StoreSession(state_dir, _LOCK_TIMEOUT_SECONDS, is_live=True)
        self._restore_error = self._restore_sensor(wall_time_us)
        self.accepted_behaviours = self._session.accepted_behaviours
        self.status = WriterStatus()
        self._writer = BackgroundWriter(self._session, get_monotonic_us)
        self._executor = ThreadPoolExecutor(1, "store")
        self._future: Future[tuple[StoreUpdates, WriterStatus]] | None = None
        self._coverage, self._get_monotonic_us = CoverageTracker(), get_monotonic_us
        self._start_us = now_us = get_monotonic_us()
        self._incident_time_us, self._profile_time_us = now_us, now_us + MINUTE_US
        self._flush_time_us = now_us + MINUTE_US
        self._remaining_profile_count = 0

    @property
    def warnings(self) -> list[str]:
        warnings = list(filter(None, (self._restore_error, self.status.error)))
        if path := self.status.damaged_path:
            warnings.append(f"the store was damaged, and a new one was started; delete {path} to clear this")
        return warnings

    def notify_alerts(self) -> None:
        """Make the next tick write the changed incidents."""
        self._incident_time_us = 0

    def synchronize_store(self, wall_time_us: int, failures: list[str]) -> bool:
        """Call this once a second. Return whether `accepted_behaviours` has changed."""
        self._coverage.record_health(wall_time_us, "; ".join(failures) or None)
        if self._future and not self._future.done():
            return False
        has_changed = self._collect_result()
        self._future = self._executor.submit(self._writer.process_changes, self._take_changes(), wall_time_us)
        return has_changed

    def wait_for_writer(self) -> None:
        if self._future:
            self._future.result()

    def close(self, wall_time_us: int, failures: list[str]) -> None:
        """Write everything. Call this after the sensor's last alerts."""
        self._coverage.record_health(wall_time_us, "; ".join(failures) or None)
        self._collect_result()
        self._executor.shutdown()
        for _ in range(_FINAL_ATTEMPT_COUNT):
            self._link.request_all()
            changes = self._link.take_changes(has_incidents=True, max_profiles=sys.maxsize, has_domains=True)
            changes.coverage = self._coverage.take_intervals(has_current=True)
            updates, status = self._writer.process_changes(self._filter_changes(changes), wall_time_us, True)
            self._link.apply_updates(updates)
            if not (status.error or updates.commands or updates.is_new_store):
                break
        else:
            _log.error("the latest changes could not be stored, and are lost")
        self._session.close()

    def get_counters(self) -> dict[str, int]:
        return {
            "store_healthy": int(not self.warnings),
            "store_bytes": self.status.size_bytes,
            "store_errors": self.status.error_count,
            "incidents_unsaved": self.status.lost_incident_count,
        }

    def _restore_sensor(self, wall_time_us: int) -> str:
        """Return why the stored state could not be read, or an empty string."""
        try:
            self._session.acquire_lock()
        except OSError as error:  # the writer reports the same cause, for as long as it lasts
            _log.warning("cannot lock %s: %s", self._session.path.parent, error.strerror)
        try:
            self._session.restore_sensor(self._link, wall_time_us)
        except Exception as error:  # not only StoreError: no content of the file may stop the sensor
            _log.error("cannot load the store: %s", error)
            return f"devices and baselines are not stored until a restart, because at the start: {error}"
        return ""

    def _collect_result(self) -> bool:
        if not self._future:
            return False
        (updates, self.status), self._future = self._future.result(), None
        self._link.apply_updates(updates)
        if updates.accepted_behaviours is None:
            return False
        self.accepted_behaviours = updates.accepted_behaviours
        return True

    def _take_changes(self) -> SensorChanges:
        """A flush writes what is not urgent. Some flushes first collect the profiles, over several ticks."""
        now_us = self._get_monotonic_us()
        uptime_us = now_us - self._start_us  # intervals start short, so that a new user soon sees results
        is_flush_due = now_us >= self._flush_time_us
        if is_round_start := is_flush_due and now_us >= self._profile_time_us:
            interval_us = (
                _LARGE_PROFILE_INTERVAL_US if self.status.has_large_profiles else _PROFILE_INTERVAL_US
            )
            self._profile_time_us = now_us + min(interval_us, uptime_us)
            self._remaining_profile_count = self.status.device_count
        if has_incidents := now_us >= self._incident_time_us:
            self._incident_time_us = now_us + _INCIDENT_INTERVAL_US
        max_profiles = min(self._remaining_profile_count, _PROFILES_PER_TICK)
        changes = self._link.take_changes(
            has_incidents=has_incidents, max_profiles=max_profiles, has_domains=is_round_start
        )
        is_round_over = len(changes.profiles) < _PROFILES_PER_TICK
        self._remaining_profile_count = 0 if is_round_over else self._remaining_profile_count - max_profiles
        if is_flush := is_flush_due and is_round_over:
            self._flush_time_us = now_us + min(UPDATE_INTERVAL_US, uptime_us)
        changes.coverage = self._coverage.take_intervals(has_current=is_flush)  # which makes the write urgent
        return self._filter_changes(changes)

    def _filter_changes(self, changes: SensorChanges) -> SensorChanges:
        """A sensor that started without the stored site state must not overwrite it."""
        if self._restore_error:
            return SensorChanges(incidents=changes.incidents, coverage=changes.coverage)
        return changes
