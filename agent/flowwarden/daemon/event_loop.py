"""The daemon's event loop: read packets, and run periodic tasks between batches."""

import logging
import os
import socket
from contextlib import closing
from pathlib import Path

from flowwarden import __version__
from flowwarden.capture.live_source import LiveCapture
from flowwarden.common.memory import release_free_memory, retain_heap_memory
from flowwarden.common.time_units import SECOND_US, get_monotonic_us
from flowwarden.daemon.health import HealthMonitor
from flowwarden.daemon.interface_monitor import InterfaceMonitor
from flowwarden.daemon.load_shedder import LoadShedder
from flowwarden.daemon.output_writer import OutputWriter, create_alert_log
from flowwarden.daemon.scheduler import IntervalTimer
from flowwarden.daemon.settings_reloader import SettingsReloader
from flowwarden.daemon.signals import SignalFlags
from flowwarden.daemon.state_watcher import StateWatcher
from flowwarden.daemon.status_socket import StatusSocket
from flowwarden.daemon.systemd import notify_systemd
from flowwarden.persistence.live import LivePersistence
from flowwarden.persistence.sensor_link import extend_allowlist
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.schema.alerts import Alert
from flowwarden.schema.stats import HealthReport, StatsRecord
from flowwarden.settings.schema import AllowlistEntry, Settings

_TICK_SECONDS, _INTERFACE_POLL_SECONDS, _METRICS_SECONDS = 1, 5, 30

_log = logging.getLogger(__name__)


class Daemon:
    def __init__(self, settings: SettingsReloader, signals: SignalFlags) -> None:
        self._settings, self._signals, self._start_us = settings, signals, get_monotonic_us()
        state_dir, self._host = Path(settings.active.state_dir), socket.gethostname()
        self._state, self._interfaces = StateWatcher(state_dir), InterfaceMonitor()
        self._health, self._load_shedder = HealthMonitor(), LoadShedder()
        self._sensor = Sensor(
            self._build_sensor_config([]), load_policy=self._load_shedder, tracks_incidents=True
        )
        self._capture = LiveCapture(settings.active.capture, self._sensor.decoder)
        self._status_socket = StatusSocket(state_dir)
        self._outputs = OutputWriter(settings.active)
        self._clock_offset_us, self._clock_step_count = self._capture.clock_offset_us, 0
        self._store = LivePersistence(state_dir, self._sensor, self._get_wall_time())
        if self._store.accepted_behaviours:
            self._configure_sensor()
        self._tick_timer = IntervalTimer(_TICK_SECONDS)
        self._interface_timer = IntervalTimer(_INTERFACE_POLL_SECONDS)
        self._metrics_timer = IntervalTimer(_METRICS_SECONDS)
        self._stats_timer = IntervalTimer(settings.active.health.stats_minutes * 60)
        self._stats_timer.restart()

    def run(self) -> None:
        retain_heap_memory()
        with closing(self._status_socket), closing(self._capture):
            release_free_memory()
            self._run_periodic_tasks()
            _log.info("ready; alerts go to %s", self._settings.active.alerts.log)
            notify_systemd("READY=1")
            while not self._signals.should_stop:
                self._handle_events(self._tick_timer.remaining_seconds)
                if self._signals.should_reload:
                    self._reload_configuration()
                if not self._tick_timer.remaining_seconds:
                    self._run_periodic_tasks()
            notify_systemd("STOPPING=1")
            self._shut_down()

    def _handle_events(self, timeout_seconds: float) -> None:
        signals, status_socket = self._signals, self._status_socket
        packets = self._capture.read_packets(timeout_seconds, (signals.fileno(), status_socket.fileno()))
        if signals.fileno() in self._capture.ready_descriptors:
            signals.clear_wakeup()
        if len(packets):
            self._update_clock_and_load()
            self._write_alerts(self._sensor.process_packets(packets))
        if status_socket.fileno() in self._capture.ready_descriptors:
            status_socket.serve_request(self._build_report)

    def _run_periodic_tasks(self) -> None:
        self._tick_timer.restart()
        self._capture.check_interfaces()
        has_changed = self._state.reload_changed()
        if self._interface_timer.restart_if_due():
            has_changed |= self._interfaces.poll_interfaces(self._settings.active.capture.interfaces)
        if has_changed:
            self._configure_sensor()
        self._advance_sensor()
        self._outputs.flush()
        record = self._build_stats_record()
        self._health.add_sample(record.counters, (get_monotonic_us() - self._start_us) / SECOND_US)
        if self._store.synchronize_store(self._get_wall_time(), self._get_failures()):
            self._configure_sensor()
        if self._stats_timer.interval_seconds and self._stats_timer.restart_if_due():
            self._outputs.write_stats(record)
        if self._metrics_timer.restart_if_due():
            self._outputs.write_metrics(self._build_report())
        notify_systemd("WATCHDOG=1", "STATUS=" + ("; ".join(self._get_failures()) or "watching"))

    def _reload_configuration(self) -> None:
        self._signals.should_reload = False
        notify_systemd("RELOADING=1", f"MONOTONIC_USEC={get_monotonic_us()}")
        self._settings.reload_settings(self._apply_settings)
        self._state.reload_changed(force=True)
        self._configure_sensor()
        self._run_periodic_tasks()
        _log.info("reload finished")
        notify_systemd("READY=1")

    def _apply_settings(self, settings: Settings) -> None:
        create_alert_log(settings)
        self._capture.configure(settings.capture)
        self._outputs.configure(settings)
        self._stats_timer.interval_seconds = settings.health.stats_minutes * 60
        self._interface_timer.expire()
        self._metrics_timer.expire()

    def _shut_down(self) -> None:
        self._capture.stop()
        while self._capture.is_open:
            self._handle_events(_TICK_SECONDS)
        self._advance_sensor()
        self._write_alerts(self._sensor.flush_alerts())
        self._store.close(self._get_wall_time(), self._get_failures())
        if self._stats_timer.interval_seconds:
            self._outputs.write_stats(self._build_stats_record())
        self._outputs.close()

    def _update_clock_and_load(self) -> None:
        capture = self._capture
        if step_us := capture.clock_offset_us - self._clock_offset_us:
            self._clock_offset_us += step_us
            self._clock_step_count += 1
            self._sensor.record_clock_step(step_us)
            _log.info("the clock was set by %+.3f s; flows and incidents continue", step_us / SECOND_US)
        self._load_shedder.update_load(capture.ring_utilization, capture.seconds_to_overflow)

    def _advance_sensor(self) -> None:
        self._update_clock_and_load()
        self._write_alerts(self._sensor.advance_time(self._capture.watermark_us + self._clock_offset_us))

    def _write_alerts(self, alerts: list[Alert]) -> None:
        if alerts:
            self._outputs.write_alerts(alerts)
            self._store.notify_alerts()

    def _get_wall_time(self) -> int:
        return get_monotonic_us() + self._clock_offset_us

    def _configure_sensor(self) -> None:
        self._sensor.configure(self._build_sensor_config(self._store.accepted_behaviours))
        release_free_memory()  # otherwise glibc keeps the memory of the previous models

    def _build_sensor_config(self, accepted_behaviours: list[AllowlistEntry]) -> SensorConfig:
        settings, state = self._settings.active, self._state
        interfaces = settings.capture.interfaces
        return SensorConfig(
            state.bundle,
            extend_allowlist(settings, state.sync_allowlist + accepted_behaviours),
            state.calibration,
            self._interfaces.networks,
            self._host,
            interfaces[0] if len(interfaces) == 1 else None,
        )

    def _build_stats_record(self) -> StatsRecord:
        now_us = get_monotonic_us()
        record = self._sensor.build_stats_record(
            now_us + self._clock_offset_us, (now_us - self._start_us) / SECOND_US
        )
        record.counters["capture"] = self._capture.get_counters()
        record.counters["flowwarden"] |= {
            "packets_duplicate": self._capture.duplicate_count,
            **self._outputs.get_counters(),
            **self._store.get_counters(),
            "clock_steps": self._clock_step_count,
        }
        return record

    def _get_failures(self) -> list[str]:
        idle_timeout = self._settings.active.health.idle_timeout_minutes
        return (
            self._health.get_failures(self._capture.interface_errors, idle_timeout) + self._outputs.failures
        )

    def _build_report(self) -> HealthReport:
        calibration, (packet_rate, flow_rate) = self._state.calibration, self._health.get_rates()
        return HealthReport(
            version=__version__,
            pid=os.getpid(),
            interface_errors=self._capture.interface_errors,
            packet_rate=round(packet_rate, 1),
            flow_rate=round(flow_rate, 1),
            calibration_time=calibration.created_at if calibration else None,
            log_path=str(Path(self._settings.active.alerts.log).absolute()),
            failures=self._get_failures(),
            warnings=[
                *filter(None, [self._settings.reload_error]),
                *self._outputs.warnings,
                *self._store.warnings,
                *self._state.errors.values(),
                *self._settings.warnings,
                *self._health.get_warnings(),
                *self._interfaces.warnings,
            ],
            store_error=self._store.status.error,
            incident_counts=self._store.status.incident_counts,
            counters=self._build_stats_record().counters,
        )
