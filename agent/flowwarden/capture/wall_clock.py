"""Convert the kernel's wall-clock timestamps to monotonic time."""

import cython

from flowwarden.common.time_units import get_monotonic_us, get_wall_time_us

MIN_STEP_US = cython.declare(cython.longlong, 10_000)


@cython.final
@cython.cclass
class WallClock:
    """Both clocks run at the same rate, so their offset changes only when the wall clock is set."""

    def __init__(self) -> None:
        self.offset_us = self.previous_offset_us = get_wall_time_us() - get_monotonic_us()
        self.step_time_us = self.sample_time_us = 0

    def sample_offset(self) -> None:
        before, wall, after = get_monotonic_us(), get_wall_time_us(), get_monotonic_us()
        if after - before < MIN_STEP_US // 2 and abs(wall - after - self.offset_us) > MIN_STEP_US:
            self.previous_offset_us, self.offset_us, self.step_time_us = self.offset_us, wall - after, after
        self.sample_time_us = after

    @cython.cfunc
    @cython.exceptval(-1, check=True)
    def convert_to_monotonic(
        self, timestamp_us: cython.longlong, earliest_us: cython.longlong
    ) -> cython.longlong:
        """Convert the timestamp of a packet that arrived at monotonic time `earliest_us` or later."""
        if not earliest_us - MIN_STEP_US <= timestamp_us - self.offset_us <= self.sample_time_us:
            self.sample_offset()  # the packet arrived after the last sample, or the clock was set
        time_us: cython.longlong = timestamp_us - self.offset_us
        if earliest_us <= self.step_time_us:  # it may have been in the ring buffer since before the step
            if not earliest_us - MIN_STEP_US <= time_us <= self.sample_time_us:
                time_us = timestamp_us - self.previous_offset_us
            time_us = max(time_us, earliest_us)
        return min(time_us, self.sample_time_us)
