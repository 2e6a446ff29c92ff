"""The period of a report, and the time in it that was not watched."""

import subprocess
import sys

from flowwarden.common.resources import DEMO_CAPTURE
from flowwarden.common.time_units import HOUR_US, MINUTE_US, get_wall_time_us
from flowwarden.storage.coverage import STOPPED, CoverageInterval, list_blind_intervals, save_interval
from flowwarden.storage.database import open_database
from flowwarden.triage.report import build_report_data, get_report_end


def test_a_report_ends_with_piped_captures_but_now_once_a_daemon_has_run(tmp_path):
    command = [sys.executable, "-m", "flowwarden", "analyze", "-", "--save", tmp_path]
    subprocess.run(command, input=DEMO_CAPTURE.read_bytes(), capture_output=True, check=True)
    with open_database(tmp_path, writable=True) as connection:
        until_us = get_report_end(connection)
        assert build_report_data(connection, until_us - 24 * HOUR_US, until_us).incidents.total_count
        now_us = get_wall_time_us()
        save_interval(connection, CoverageInterval(now_us - 3 * HOUR_US, now_us - HOUR_US, None))
        (interval,) = list_blind_intervals(connection, now_us - 2 * HOUR_US, get_report_end(connection))
        assert (interval.start_us, interval.failure) == (now_us - HOUR_US, STOPPED)


def test_a_clock_that_was_once_ahead_adds_no_blind_time(tmp_path):
    with open_database(tmp_path, create=True) as connection:
        save_interval(connection, CoverageInterval(900 * HOUR_US, 901 * HOUR_US, None))
        save_interval(connection, CoverageInterval(0, HOUR_US, None))
        assert list_blind_intervals(connection, 0, HOUR_US + 4 * MINUTE_US) == []
