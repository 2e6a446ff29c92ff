"""Persistence for `--save`. It writes on the sensor's thread, and any fault of the store ends the command."""

import hashlib
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from flowwarden.capture.capture_set import CaptureSet
from flowwarden.capture.file_source import STANDARD_INPUT
from flowwarden.capture.stream_merge import Heartbeat, PacketStream
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.output_paths import is_capture_file
from flowwarden.common.text import print_warning
from flowwarden.common.time_units import HOUR_US, SECOND_US, get_monotonic_us
from flowwarden.outputs.eve import encode_record
from flowwarden.outputs.rotating_log import RotatingLog
from flowwarden.persistence.sensor_link import SensorLink, extend_allowlist
from flowwarden.persistence.store_session import StoreSession
from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.schema.alerts import Alert
from flowwarden.schema.arrays import Records
from flowwarden.settings.schema import AlertSettings
from flowwarden.storage import state_store
from flowwarden.storage.coverage import CoverageInterval
from flowwarden.storage.database import LOCK_TIMEOUT_SECONDS
from flowwarden.storage.errors import StoreDamagedError, StoreError

_WRITE_INTERVAL_US = 2 * SECOND_US
_MAX_PACKET_GAP_US = HOUR_US  # a longer gap lies between two captures


class CaptureSaver:
    def __init__(self, session: StoreSession, sensor: Sensor, config: SensorConfig) -> None:
        self._session, self._sensor, self._link = session, sensor, SensorLink(sensor)
        log_path = session.state_dir / Path(AlertSettings().log).name
        self._log = RotatingLog(log_path, int(config.settings.alerts.log_megabytes * 1e6))
        self._intervals: list[CoverageInterval] = []
        self._write_time_us = get_monotonic_us() + _WRITE_INTERVAL_US
        self._append_alerts([])  # fails early if the log is not writable
        session.restore_sensor(self._link, None)
        sensor.configure(
            config._replace(settings=extend_allowlist(config.settings, session.accepted_behaviours))
        )

    def replay_captures(
        self, paths: list[Path], digests: list[bytes], read_packets: Callable[[CaptureSet], PacketStream]
    ) -> Iterator[Alert]:
        """After a read error or a signal, save what was read. Interrupted captures can be saved again."""
        try:
            for alert in replay_captures(
                paths, self._sensor, lambda captures: self._observe_packets(read_packets(captures))
            ):
                self._append_alerts([alert])
                yield alert
        except StoreError:
            raise
        except (FlowwardenError, KeyboardInterrupt, SystemExit) as error:
            self._save_final_state(digests if isinstance(error, FlowwardenError) else [])
            raise
        self._save_final_state(digests)

    def _observe_packets(self, stream: PacketStream) -> PacketStream:
        """Pass `stream` on, and write between its batches."""
        for item in stream:
            if not isinstance(item, Heartbeat) and len(item):
                self._record_coverage(item)
            yield item
            if get_monotonic_us() > self._write_time_us:
                self._write_changes(is_final=False)

    def _append_alerts(self, alerts: list[Alert]) -> None:
        self._log.append_lines(map(encode_record, alerts))
        if self._log.error:
            raise StoreError(f"cannot write {self._log.path}: {self._log.error}")

    def _save_final_state(self, digests: list[bytes]) -> None:
        self._link.request_all()
        self._write_changes(is_final=True)
        with self._session.use_connection() as connection:
            state_store.save_capture_digests(connection, digests)
        self._session.prune_rows(self._sensor.get_wall_time())

    def _record_coverage(self, packets: Records) -> None:
        times = packets["time"]
        if not self._intervals:
            with self._session.use_connection() as connection:
                self._link.resume_incidents(connection, int(times[0]))
        for run in np.split(times, np.flatnonzero(abs(np.diff(times)) > _MAX_PACKET_GAP_US) + 1):
            start_us, end_us = int(run[0]), int(run[-1])
            if self._intervals and abs(start_us - self._intervals[-1].end_us) <= _MAX_PACKET_GAP_US:
                start_us = self._intervals.pop().start_us
            self._intervals.append(CoverageInterval(start_us, max(start_us, end_us), None))

    def _write_changes(self, is_final: bool) -> None:
        session = self._session
        session.poll_updates()
        self._link.apply_updates(session.take_updates())
        changes = self._link.take_changes(
            has_incidents=True, max_profiles=sys.maxsize * is_final, has_domains=is_final
        )
        changes.coverage, self._intervals = self._intervals, self._intervals[-1:]
        session.backlog.add_changes(changes)
        session.write_backlog(math.inf)
        self._write_time_us = get_monotonic_us() + _WRITE_INTERVAL_US


@contextmanager
def open_session(state_dir: Path) -> Iterator[StoreSession]:
    """Lock the store, and create it if necessary."""
    with closing(StoreSession(state_dir, LOCK_TIMEOUT_SECONDS, is_live=False)) as session:
        session.acquire_lock()
        try:
            session.check_integrity()
        except StoreDamagedError as error:
            session.replace_damaged(error)
            session.check_integrity()
        yield session


def select_new_captures(session: StoreSession, paths: list[Path]) -> tuple[list[Path], list[bytes]]:
    """Return `paths` without the files that were saved before, and the digests of the other files.

    A baseline would count a repeated capture's traffic twice.
    """
    new_paths: list[Path] = []
    new_digests: list[bytes] = []
    for path in paths:
        digests = _compute_digests(path)
        with session.use_connection() as connection:
            saved = [file for file in digests if state_store.has_capture_digest(connection, digests[file])]
        for file in saved:
            print_warning(f"{file} is already in {session.state_dir}, and is not saved again")
            del digests[file]
        new_paths += list(digests) if saved else [path]
        new_digests += digests.values()
    return new_paths, new_digests


def _compute_digests(path: Path) -> dict[Path, bytes]:
    """Pipes have no digest. Unreadable files are reported when they are analyzed."""
    digests = {}
    for file_path in [] if path == STANDARD_INPUT else [path, *sorted(path.rglob("*"))]:
        try:
            if file_path.is_file() and is_capture_file(file_path):
                with file_path.open("rb") as file:
                    digests[file_path] = hashlib.file_digest(file, "sha256").digest()
        except OSError:
            continue
    return digests
