"""Turn incident changes and outages into messages, and deliver them in order, with retries."""

import logging
import socket
import sqlite3
from pathlib import Path

from msgspec.structs import replace

from flowwarden.common.errors import FlowwardenError
from flowwarden.common.text import escape_control_characters
from flowwarden.common.time_units import HOUR_US, MINUTE_US, get_wall_time_us
from flowwarden.notifications.delivery import DeliveryError, deliver_message
from flowwarden.notifications.health_watcher import HealthWatcher
from flowwarden.notifications.messages import build_digest, build_incident_message, build_summary
from flowwarden.notifications.state import Message, NotifierState, get_state_path
from flowwarden.notifications.storm_limit import StormLimit
from flowwarden.schema.families import Severity
from flowwarden.settings.notifications import NotificationSettings
from flowwarden.storage.database import open_database, read_transaction
from flowwarden.storage.errors import StoreBusyError, StoreError, StoreMissingError
from flowwarden.storage.incident_changes import (
    MAX_CHANGES,
    ChangeCursor,
    IncidentChange,
    get_cursor,
    read_changes,
    resolve_cursor,
)
from flowwarden.triage.incidents import IncidentNotFoundError

FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 5, 900
SUMMARY_INTERVAL_US = 7 * 24 * HOUR_US
_HEALTH_POLL_SECONDS = 10
_STORM_POLL_SECONDS = 5
_MAX_QUEUED_MESSAGES = 20
_FIRST_START_LOOKBACK_US = 5 * MINUTE_US

_log = logging.getLogger(__name__)


def add_host_name(message: Message) -> Message:
    """Name this sensor, since an owner may have several."""
    return replace(message, title=escape_control_characters(f"{message.title} ({socket.gethostname()})"))


class Notifier:
    """Each message arrives at least once. `now_seconds` is monotonic time in seconds."""

    def __init__(self, state_dir: Path, settings: NotificationSettings) -> None:
        self._state_dir, self._state_path = state_dir, get_state_path(state_dir)
        self._health, self._storm_limit = HealthWatcher(state_dir), StormLimit()
        self._state = self._load_state()
        self._saved_state, self._has_write_error = replace(self._state), False
        self._next_health_poll = 0.0
        self.configure(settings)

    def configure(self, settings: NotificationSettings) -> None:
        self._settings, self._next_attempt = settings, 0.0

    def run_tasks(self, now_seconds: float) -> None:
        if now_seconds >= self._next_health_poll:
            self._next_health_poll = now_seconds + _HEALTH_POLL_SECONDS
            if change := self._health.poll_change(self._state.reported_sensor_state, now_seconds):
                self._state.reported_sensor_state, message = change
                self._queue_message(message)
        if now_seconds >= self._next_attempt:
            try:
                self._deliver_pending_messages(now_seconds)
            except DeliveryError as error:
                self._schedule_retry(str(error), now_seconds)
        self._save_state()

    def _deliver_pending_messages(self, now_seconds: float) -> None:
        while self._state.messages:
            self._deliver_message(self._state.messages[0])
            self._state.messages = self._state.messages[1:]
        try:
            with open_database(self._state_dir) as connection:
                self._queue_summary(connection)
                self._deliver_incidents(connection, now_seconds)
            self._state.store_error = None
        except StoreMissingError, StoreBusyError, IncidentNotFoundError:
            self._state.store_error = None  # the daemon is creating, writing or pruning the store
        except StoreError as error:
            if str(error) != self._state.store_error:
                _log.error("%s", error)
            self._state.store_error = str(error)

    def _deliver_incidents(self, connection: sqlite3.Connection, now_seconds: float) -> None:
        with read_transaction(connection):
            changes, latest_cursor = self._read_pending_changes(connection), get_cursor(connection)
        if changes:
            severity = min(change.severity for change in changes)
            if not (available_count := self._storm_limit.count_available(severity, now_seconds)):
                self._next_attempt = now_seconds + _STORM_POLL_SECONDS
                return
            if len(changes) > available_count:
                self._deliver_message(build_digest(connection, changes))
                self._storm_limit.record_delivery(severity, now_seconds, is_digest=True)
            else:
                for change in changes:
                    self._deliver_message(build_incident_message(connection, change))
                    self._storm_limit.record_delivery(change.severity, now_seconds, is_digest=False)
                    self._state.cursor = ChangeCursor(change.sequence, change.incident_id, change.time_us)
                    self._save_state()
        if latest_cursor.sequence:
            self._state.cursor = latest_cursor

    def _read_pending_changes(self, connection: sqlite3.Connection) -> list[IncidentChange]:
        """Return one change for each incident that is due a message."""
        since_us = get_wall_time_us() - _FIRST_START_LOOKBACK_US  # not the store's whole history
        sequence = resolve_cursor(connection, self._state.cursor, since_us)
        if sequence or not self._state.cursor:  # an empty store may yet be replaced by a backup
            self._state.cursor = get_cursor(connection, sequence)
        min_severity, pending = Severity[self._settings.min_severity.upper()], dict[int, IncidentChange]()
        for change in read_changes(connection, sequence, MAX_CHANGES):
            if change.severity <= min_severity:
                earlier = pending.pop(change.incident_id, change)
                pending[change.incident_id] = change._replace(kind=earlier.kind)
        return list(pending.values())

    def _queue_summary(self, connection: sqlite3.Connection) -> None:
        state, now_us = self._state, get_wall_time_us()
        if not self._settings.weekly_summary:
            state.last_summary_us = None
        elif state.last_summary_us is None or state.last_summary_us > now_us:
            state.last_summary_us = now_us
        elif now_us - state.last_summary_us >= SUMMARY_INTERVAL_US:
            self._queue_message(build_summary(connection, now_us - SUMMARY_INTERVAL_US, now_us))
            state.last_summary_us = now_us

    def _queue_message(self, message: Message) -> None:
        self._state.messages = [*self._state.messages, message][-_MAX_QUEUED_MESSAGES:]

    def _deliver_message(self, message: Message) -> None:
        assert self._settings.url
        deliver_message(self._settings.url, add_host_name(message))
        self._state.last_delivery_us = get_wall_time_us()
        self._state.failure_count, self._state.error = 0, None

    def _schedule_retry(self, error: str, now_seconds: float) -> None:
        delay_seconds = min(FIRST_RETRY_SECONDS << min(self._state.failure_count, 16), MAX_RETRY_SECONDS)
        self._next_attempt, self._state.error = now_seconds + delay_seconds, error
        self._state.failure_count += 1
        _log.warning("delivery failed, and is retried in %d s: %s", delay_seconds, error)

    def _load_state(self) -> NotifierState:
        try:
            return NotifierState.load(self._state_path) or NotifierState()
        except FlowwardenError as error:
            _log.warning("starting with an empty queue: %s", error)
            return NotifierState()

    def _save_state(self) -> None:
        """On a full disk the state stays in memory, so that the owner still hears of it."""
        if self._state == self._saved_state:
            return
        try:
            self._state.save(self._state_path, 0o640)
            self._saved_state, self._has_write_error = replace(self._state), False
        except OSError as error:
            if not self._has_write_error:
                _log.warning("cannot write %s: %s", self._state_path, error.strerror)
            self._has_write_error = True
