"""Turn the daemon's health at each tick into coverage intervals."""

from flowwarden.common.time_units import SECOND_US
from flowwarden.storage.coverage import CoverageInterval

_MAX_TICK_US = 30 * SECOND_US  # a longer tick is a clock step, or a suspended process


class CoverageTracker:
    def __init__(self) -> None:
        self._current: CoverageInterval | None = None
        self._changed: list[CoverageInterval] = []

    def record_health(self, wall_time_us: int, failure: str | None) -> None:
        current = self._current
        is_continuous = current is not None and abs(wall_time_us - current.end_us) <= _MAX_TICK_US
        if current and is_continuous:
            self._current = current = current._replace(end_us=max(current.end_us, wall_time_us))
            if current.failure == failure:
                return
        self._current = CoverageInterval(wall_time_us, wall_time_us, failure)
        self._changed += filter(None, (current, self._current))

    def take_intervals(self, has_current: bool) -> list[CoverageInterval]:
        """Return the intervals that began or ended, and with `has_current` also the one that goes on."""
        intervals, self._changed = self._changed, []
        return [*intervals, self._current] if has_current and self._current else intervals
