"""Summarize a period: its incidents, new devices, top talkers and blind intervals."""

import sqlite3
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from flowwarden import __version__
from flowwarden.common.text import escape_control_characters, format_count, format_quantity
from flowwarden.common.time_units import MINUTE_US, get_wall_time_us
from flowwarden.schema.devices import Device
from flowwarden.schema.families import SEVERITY_NAMES, Severity
from flowwarden.storage.coverage import (
    CoverageInterval,
    get_covered_range,
    has_only_captures,
    list_blind_intervals,
)
from flowwarden.storage.database import read_transaction
from flowwarden.storage.device_store import load_devices
from flowwarden.triage.guides import get_guide
from flowwarden.triage.incident_filter import IncidentFilter
from flowwarden.triage.incidents import IncidentPage, list_incidents
from flowwarden.triage.local_time import format_duration, format_local_time
from flowwarden.triage.statistics import (
    DeviceTraffic,
    IncidentTotals,
    TimelineBucket,
    build_timeline,
    count_incidents,
    list_top_talkers,
)

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
TEMPLATE_FILTERS: dict[str, Callable[..., str]] = {
    "local_time": format_local_time,
    "duration": format_duration,
    "size": lambda byte_count: format_quantity(byte_count, "bytes"),
    "number": "{:,}".format,
    "count_of": format_count,
    "printable": escape_control_characters,
}
MAX_ROWS = 100
_BUCKET_COUNT = 56
_MIN_BUCKET_US = MINUTE_US


class ReportData(Struct, frozen=True, kw_only=True):
    since_us: int
    until_us: int
    first_record_us: int | None
    """When the sensor first ran. None if it never did."""
    incidents: IncidentPage
    """The most severe unmuted ones."""
    totals: IncidentTotals
    unacknowledged: IncidentTotals
    muted_count: int
    timeline: list[TimelineBucket]
    new_devices: list[Device]
    """Latest first."""
    top_talkers: list[DeviceTraffic]
    blind_intervals: list[CoverageInterval]

    @property
    def blind_us(self) -> int:
        return sum(interval.end_us - interval.start_us for interval in self.blind_intervals)


def get_report_end(connection: sqlite3.Connection) -> int:
    """Return the current time or, since saved captures can be years old, the end of those."""
    covered_range = get_covered_range(connection)
    return covered_range[1] if covered_range and has_only_captures(connection) else get_wall_time_us()


def build_report_data(connection: sqlite3.Connection, since_us: int, until_us: int) -> ReportData:
    period = IncidentFilter(since_us=since_us, until_us=until_us)
    with read_transaction(connection):
        covered_range = get_covered_range(connection)
        first_record_us = covered_range[0] if covered_range else None
        timeline_start_us = min(max(since_us, first_record_us or 0), until_us)
        bucket_us = max((until_us - timeline_start_us) // _BUCKET_COUNT + 1, _MIN_BUCKET_US)
        bucket_count = (until_us - timeline_start_us) // bucket_us + 1
        devices = load_devices(connection, first_seen_since_us=since_us)
        return ReportData(
            since_us=since_us,
            until_us=until_us,
            first_record_us=first_record_us,
            incidents=list_incidents(connection, period, MAX_ROWS, order="severity"),
            totals=count_incidents(connection, period),
            unacknowledged=count_incidents(connection, replace(period, statuses=["new"])),
            muted_count=list_incidents(connection, replace(period, statuses=["muted"]), 0).total_count,
            timeline=build_timeline(connection, period, timeline_start_us, bucket_us, bucket_count),
            new_devices=[device for device in reversed(devices) if device.first_seen_us <= until_us],
            top_talkers=list_top_talkers(connection, since_us, until_us),
            blind_intervals=list_blind_intervals(connection, since_us, until_us),
        )


def render_report(data: ReportData) -> str:
    """Return one HTML page that has no script and loads nothing."""
    import jinja2  # a notification needs the data only

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= TEMPLATE_FILTERS
    return environment.get_template("report.html").render(
        data=data,
        severities=SEVERITY_NAMES,
        urgent_severities=(Severity.HIGH, Severity.MEDIUM),
        get_guide=get_guide,
        max_rows=MAX_ROWS,
        version=__version__,
    )
