"""A monotonic clock derived from packet timestamps, which may jump."""

from bisect import bisect_right

import cython
from cython.cimports.flowwarden.schema.records import SECOND_US, PacketView

# Packets from several queues or interfaces arrive slightly out of order.
REORDER_TOLERANCE_US = cython.declare(cython.longlong, 2 * SECOND_US)
# All state expires within this time, so a longer gap is shortened to it.
MAX_GAP_US = cython.declare(cython.longlong, cython.cast(cython.longlong, 2 * 86400) * SECOND_US)
_MIN_RETAINED_STEPS = 4096


@cython.final
@cython.cclass
class PacketClock:
    """Sensor time never decreases. It equals wall time until the first clock step."""

    now_us = cython.declare(cython.longlong, visibility="readonly")
    offset_us = cython.declare(cython.longlong, visibility="readonly")
    """Sensor time minus wall time."""
    is_started: cython.bint
    offset_history: list[tuple[int, int]]

    def __init__(self) -> None:
        self.offset_history = [(0, 0)]

    def convert_timestamps(self, packets: PacketView) -> None:
        """Replace each packet's wall time with sensor time."""
        for i in range(len(packets)):
            packets[i].time = self.advance_time(packets[i].time)

    @cython.ccall
    @cython.exceptval(-1, check=True)
    def advance_time(self, wall_time_us: cython.longlong) -> cython.longlong:
        """Return the sensor time for `wall_time_us`."""
        if not self.is_started:
            self.is_started, self.now_us = True, wall_time_us
        gap: cython.longlong = wall_time_us + self.offset_us - self.now_us
        if not -REORDER_TOLERANCE_US <= gap <= REORDER_TOLERANCE_US:
            if self.offset_us and -REORDER_TOLERANCE_US <= wall_time_us - self.now_us <= REORDER_TOLERANCE_US:
                self.record_step(self.offset_us)  # an earlier step was undone
            elif gap < 0:
                self.record_step(gap)
            elif gap > MAX_GAP_US:
                self.now_us += MAX_GAP_US
                self.record_step(gap - MAX_GAP_US)
        self.now_us = max(self.now_us, wall_time_us + self.offset_us)
        return self.now_us

    @cython.ccall
    def record_step(self, step_us: cython.longlong) -> cython.void:
        """Record that the wall clock was set. In timestamps alone, a forward step looks like idle time."""
        self.offset_us -= step_us
        self.offset_history.append((self.now_us, self.offset_us))
        if len(self.offset_history) > 2 * _MIN_RETAINED_STEPS:
            del self.offset_history[:_MIN_RETAINED_STEPS]

    def get_wall_time(self, sensor_time_us: int) -> int:
        index = max(bisect_right(self.offset_history, (sensor_time_us, float("inf"))) - 1, 0)
        return max(sensor_time_us - self.offset_history[index][1], 0)
