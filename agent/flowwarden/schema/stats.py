"""The sensor's counters, and the daemon's health."""

from typing import Any

from msgspec import Struct, field

type Counters = dict[str, Any]
"""Nested running totals. The keys are public: stats records and metric names are made from them."""

ONE_WAY_WARNING = (
    "only one direction of the connections is captured, so some attacks cannot be detected; "
    "check that the tap, mirror port and capture filter pass both"
)
"""For `status` and `analyze`, while the gauge `one_way_capture` is 1."""


class StatsRecord(Struct, kw_only=True, omit_defaults=True):
    """An EVE record whose `event_type` is `stats`."""

    timestamp: str
    event_type: str
    host: str | None = None
    interface: str | None = field(default=None, name="in_iface")
    counters: Counters = field(name="stats")


class HealthReport(Struct, kw_only=True):
    """The daemon's response to `status`."""

    version: str
    pid: int
    interface_errors: dict[str, str] = field(name="interfaces")
    """An empty string for each interface that works."""
    packet_rate: float
    flow_rate: float
    calibration_time: str | None = field(name="calibration")
    log_path: str = field(name="log")
    failures: list[str] = field(name="blind")
    """Why attacks would go unreported now. The sensor is healthy if there are none."""
    warnings: list[str]
    store_error: str = ""
    """Why incidents are not being stored, and so cause no notification."""
    incident_counts: dict[str, dict[str, int]] = field(default={}, name="incidents")
    """The stored incidents that are neither acknowledged nor muted, by severity name and family."""
    counters: Counters = field(name="stats")
