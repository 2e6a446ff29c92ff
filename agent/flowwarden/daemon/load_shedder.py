"""Skip work when the sensor falls behind: first explanations, then model scoring."""

import time
from collections.abc import Callable

from flowwarden.capture.interface_reader import TARGET_RING_UTILIZATION
from flowwarden.pipeline.sensor import LoadPolicy
from flowwarden.schema.findings import Explanation

_MAX_IDLE_UTILIZATION = 1.25 * TARGET_RING_UTILIZATION
_OVERLOAD_UTILIZATION = 0.6
_MAX_BUDGET_SECONDS = 2.0  # for one batch, so that the watchdog and `status` get a timely response
_MAX_ESTIMATE_SECONDS = 0.5  # so that one slow explanation does not disable all later ones


class LoadShedder(LoadPolicy):
    def __init__(self) -> None:
        self._deadline = 0.0
        self._estimate_seconds = 0.1

    def update_load(self, ring_utilization: float, seconds_to_overflow: float) -> None:
        is_idle = ring_utilization <= _MAX_IDLE_UTILIZATION
        self.is_overloaded = not is_idle if self.is_overloaded else ring_utilization > _OVERLOAD_UTILIZATION
        budget_seconds = min(seconds_to_overflow / 2, _MAX_BUDGET_SECONDS) if is_idle else 0
        self._deadline = time.monotonic() + budget_seconds

    def run_explanation(self, explain: Callable[[], Explanation]) -> Explanation | None:
        """Run `explain` only if it would finish before the ring buffer overflows."""
        start = time.monotonic()
        if start + self._estimate_seconds > self._deadline:
            return None
        explanation = explain()
        self._estimate_seconds = min(time.monotonic() - start, _MAX_ESTIMATE_SECONDS)
        return explanation
