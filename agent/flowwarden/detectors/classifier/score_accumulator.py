"""Accumulate the weights of verdicts for each client and service."""

import cython
import numpy as np
from cython.cimports.flowwarden.containers.lru_index import LruIndex
from cython.cimports.flowwarden.schema.records import (
    SECOND_US,
    FloatMatrix,
    FloatView,
    FlowKeyView,
    Int64View,
)
from cython.cimports.libc.math import expf

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.containers.key_masks import BY_SOURCE_AND_SERVICE

ALERT_SCORE = cython.declare(cython.float, 1)
TIME_CONSTANT_US = cython.declare(cython.float, 600 * SECOND_US)
REPORT_INTERVAL_US = cython.declare(cython.longlong, SECOND_US)


@cython.final
@cython.cclass
class ScoreAccumulator:
    """Keeps a decaying score for each family, and reports when their sum reaches `ALERT_SCORE`.

    So an attack is found even while the model alternates between families. The highest score names it.
    """

    index: LruIndex
    scores: FloatMatrix
    decay_times: Int64View
    first_seen: Int64View
    pending_counts: Int64View
    next_report_times: Int64View

    def __init__(self, capacity: int, family_count: int) -> None:
        self.index = LruIndex(capacity, BY_SOURCE_AND_SERVICE)
        self.scores = allocate_lazy_zeros((capacity + 1, family_count), np.float32)
        self.decay_times, self.first_seen, self.pending_counts, self.next_report_times = allocate_lazy_zeros(
            (4, capacity + 1), np.longlong
        )

    def add_verdicts(
        self,
        keys: FlowKeyView,
        times: Int64View,
        table_rows: Int64View,
        multipliers: FloatView,
        weights: FloatMatrix,
        max_scores: FloatMatrix,
        predicted_families: Int64View,
    ) -> list[tuple[int, int, int]]:
        """Apply the verdicts in order of time. `table_rows` index the last three arguments, a `WeightTable`.

        Return (verdict index, first time, verdict count) for each report, at most one a second for each key.
        """
        order: Int64View = np.argsort(times, kind="stable")
        reports = []
        for position in range(len(order)):
            i = order[position]
            key, row, now = cython.address(keys[i]), table_rows[i], times[i]
            if not multipliers[i]:
                continue
            predicted = predicted_families[row]
            slot = self.index.get_or_insert(key) if predicted >= 0 else self.index.find_slot(key)
            if not slot:
                continue
            is_new: cython.bint = predicted >= 0 and (
                self.index.was_inserted or now - self.decay_times[slot] > 2 * TIME_CONSTANT_US
            )
            if is_new:
                self.first_seen[slot], self.pending_counts[slot], self.next_report_times[slot] = now, 0, 0
            decay: cython.float = (
                0 if is_new else expf(min(self.decay_times[slot] - now, 0) / TIME_CONSTANT_US)
            )
            self.decay_times[slot] = now
            total: cython.float = 0
            highest: cython.float = 0
            for family in range(self.scores.shape[1]):
                score: cython.float = self.scores[slot, family] * decay
                limit: cython.float = max(score, max_scores[row, family])
                score = max(min(score + weights[row, family] * multipliers[i], limit), 0)
                self.scores[slot, family], total, highest = score, total + score, max(highest, score)
            if predicted < 0:
                continue
            self.pending_counts[slot] += 1
            can_report: cython.bint = (
                self.scores[slot, predicted] == highest and max_scores[row, predicted] >= ALERT_SCORE
            )
            if total >= ALERT_SCORE and can_report and now >= self.next_report_times[slot]:
                reports.append((i, self.first_seen[slot], self.pending_counts[slot]))
                self.pending_counts[slot], self.next_report_times[slot] = 0, now + REPORT_INTERVAL_US
        return reports
