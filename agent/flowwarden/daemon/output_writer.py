"""Write the daemon's alerts, stats and metrics to the configured outputs."""

import errno
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path

from flowwarden.common.atomic_write import open_replacement
from flowwarden.daemon.preflight import make_write_error
from flowwarden.outputs.eve import encode_record
from flowwarden.outputs.journal import open_journal
from flowwarden.outputs.prometheus import format_metrics
from flowwarden.outputs.rotating_log import RotatingLog, get_stats_path, open_log
from flowwarden.outputs.terminal import format_alert, supports_color
from flowwarden.schema.alerts import Alert
from flowwarden.schema.stats import HealthReport, StatsRecord
from flowwarden.settings.schema import Settings

_MAX_STATS_BYTES = 5 * 10**6

_log = logging.getLogger(__name__)


def create_alert_log(settings: Settings) -> None:
    path = Path(settings.alerts.log)
    try:
        os.close(open_log(path)[0])
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # a full disk must not prevent startup
            raise make_write_error("alerts.log", path, str(error.strerror)) from error


class OutputWriter:
    def __init__(self, settings: Settings) -> None:
        self._alert_log, self._stats_log = RotatingLog(Path(), 0), RotatingLog(Path(), 0)
        self._journal_error_count = 0
        create_alert_log(settings)
        self.configure(settings)

    @property
    def failures(self) -> list[str]:
        log = self._alert_log
        return [f"cannot write {log.path}: {log.error}"] if log.error else []

    @property
    def warnings(self) -> list[str]:
        return [self._metrics_error] if self._metrics_error else []

    def configure(self, settings: Settings) -> None:
        """`settings` must have passed `check_settings`."""
        path, max_bytes = Path(settings.alerts.log), int(settings.alerts.log_megabytes * 1e6)
        self._alert_log.path, self._alert_log.max_bytes = path, max_bytes
        self._stats_log.path, self._stats_log.max_bytes = (
            get_stats_path(path),
            min(max_bytes, _MAX_STATS_BYTES),
        )
        self._send_to_journal = open_journal() if settings.alerts.journal else None
        self._metrics_path, self._metrics_error = settings.health.prometheus_file, ""

    def write_alerts(self, alerts: list[Alert]) -> None:
        if not alerts:
            return
        self._alert_log.append_lines(map(encode_record, alerts))
        for alert in alerts:
            try:
                if self._send_to_journal:
                    self._send_to_journal(alert)
            except OSError:
                self._journal_error_count += 1
            if sys.stdout.isatty():
                with suppress(OSError):
                    print(format_alert(alert, supports_color(sys.stdout)))

    def write_stats(self, record: StatsRecord) -> None:
        self._stats_log.append_lines([encode_record(record)])

    def write_metrics(self, report: HealthReport) -> None:
        if not self._metrics_path:
            return
        path = Path(self._metrics_path)
        try:
            if path.exists() and not path.is_file():  # the rename would replace a device or a pipe
                raise OSError(errno.EINVAL, "Not a regular file")
            with open_replacement(path) as file:
                if not path.exists():  # the exporter is another user, and the service's umask is 0027
                    os.fchmod(file.fileno(), 0o644)
                file.write(format_metrics(report).encode())
            self._metrics_error = ""
        except OSError as error:
            if not self._metrics_error:
                self._metrics_error = f"cannot write {path}: {error.strerror}"
                _log.error("%s", self._metrics_error)

    def flush(self) -> None:
        self._alert_log.flush()
        if self._stats_log.pending_lines:
            self._stats_log.flush()

    def close(self) -> None:
        self.flush()
        if pending_count := len(self._alert_log.pending_lines):
            _log.error("%d alerts could not be written, and are lost", pending_count)

    def get_counters(self) -> dict[str, int]:
        return {
            "alerts_waiting": len(self._alert_log.pending_lines),
            "alerts_lost": self._alert_log.lost_count,
            "alerts_rotated_out": self._alert_log.rotated_out_count,
            "journal_errors": self._journal_error_count,
        }
