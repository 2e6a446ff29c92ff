"""Derive rates, idle time and warnings from recent counters."""

import logging
from collections import deque
from typing import NamedTuple

from flowwarden.schema.stats import ONE_WAY_WARNING, Counters

_RATE_WINDOW_SECONDS = 10
_WARNING_DURATION_SECONDS = 300
# The warning that an increase of each counter raises.
_WARNINGS = {
    ("capture", "kernel_drops"): "the kernel dropped packets; raise capture.buffer_megabytes, or filter",
    ("flowwarden", "flows_shed"): "scoring fell behind, and some flows were only counted",
    ("flowwarden", "flows_evicted"): "the flow table was full; unless this is a flood, raise limits.flows",
    ("flowwarden", "counters_evicted"): "a detector's table was full, so a slow attack may be missed; "
    "unless this is a flood, raise limits.flows",
    ("flowwarden", "incidents_evicted"): "too many incidents were open, and the least severe closed early",
    (
        "flowwarden",
        "baselines_evicted",
    ): "there are too many devices, and the least active lost their baselines",
    ("flowwarden", "alerts_lost"): "the log was not writable, and the least severe alerts were lost",
}

_log = logging.getLogger(__name__)


class _Sample(NamedTuple):
    uptime_seconds: float
    packet_count: int
    flow_count: int


class HealthMonitor:
    def __init__(self) -> None:
        self._samples = deque([_Sample(0, 0, 0)])
        self._counter_values = dict.fromkeys(_WARNINGS, 0)
        self._increase_times: dict[tuple[str, str], float] = {}
        self._last_packet_time = 0.0
        self._is_one_way = False

    def add_sample(self, counters: Counters, uptime_seconds: float) -> None:
        """Record `counters`, and log each warning that starts with them."""
        sample = _Sample(uptime_seconds, counters["decoder"]["pkts"], counters["flow"]["total"])
        if sample.packet_count > self._samples[-1].packet_count:
            self._last_packet_time = uptime_seconds
        self._samples.append(sample)
        while uptime_seconds - self._samples[1].uptime_seconds > _RATE_WINDOW_SECONDS:
            self._samples.popleft()
        active_warnings = self.get_warnings()
        for section, name in _WARNINGS:
            if counters[section][name] > self._counter_values[section, name]:
                self._counter_values[section, name] = counters[section][name]
                self._increase_times[section, name] = uptime_seconds
        self._is_one_way = bool(counters["flowwarden"]["one_way_capture"])
        for warning in self.get_warnings():
            if warning not in active_warnings:
                _log.warning("%s", warning)

    def get_rates(self) -> tuple[float, float]:
        """Return packets and flows a second."""
        first, last = self._samples[0], self._samples[-1]
        seconds = max(last.uptime_seconds - first.uptime_seconds, 1)
        return (last.packet_count - first.packet_count) / seconds, (
            last.flow_count - first.flow_count
        ) / seconds

    def get_idle_seconds(self) -> float:
        return self._samples[-1].uptime_seconds - self._last_packet_time

    def get_warnings(self) -> list[str]:
        since = self._samples[-1].uptime_seconds - _WARNING_DURATION_SECONDS
        warnings = [_WARNINGS[key] for key, time in self._increase_times.items() if time > since]
        return [*warnings, ONE_WAY_WARNING] if self._is_one_way else warnings

    def get_failures(self, interface_errors: dict[str, str], idle_timeout_minutes: float) -> list[str]:
        """Return why the sensor receives no packets."""
        failures = [f"cannot capture on {name}: {error}" for name, error in interface_errors.items() if error]
        if not failures and 0 < idle_timeout_minutes * 60 < self.get_idle_seconds():
            failures.append(f"no packet for over {idle_timeout_minutes:g} min")
        return failures
