"""Tell an isolated event from one of a burst."""

from flowwarden.common.time_units import MINUTE_US

BURST_WINDOW_US = 5 * MINUTE_US


class BurstLimit:
    """Events over the limit count too, so a burst lasts until the rate falls."""

    __slots__ = ("_max_count", "_times_us")

    def __init__(self, max_count: int) -> None:
        self._max_count = max_count
        self._times_us: list[int] = []

    def admit_event(self, now_us: int) -> bool:
        """Record an event. Return whether fewer than `max_count` preceded it within `BURST_WINDOW_US`."""
        is_admitted = len(self._times_us) < self._max_count or now_us - self._times_us[0] > BURST_WINDOW_US
        self._times_us = [*self._times_us, now_us][-self._max_count :]
        return is_admitted
