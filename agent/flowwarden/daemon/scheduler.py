"""Timers for the event loop's periodic tasks."""

from math import inf

from flowwarden.common.time_units import SECOND_US, get_monotonic_us


class IntervalTimer:
    """A new timer is due at once."""

    def __init__(self, interval_seconds: float) -> None:
        self.interval_seconds = interval_seconds
        self._start_us = -inf

    @property
    def remaining_seconds(self) -> float:
        return max(self.interval_seconds - (get_monotonic_us() - self._start_us) / SECOND_US, 0)

    def restart(self) -> None:
        self._start_us = get_monotonic_us()

    def expire(self) -> None:
        self._start_us = -inf

    def restart_if_due(self) -> bool:
        if is_due := not self.remaining_seconds:
            self.restart()
        return is_due
