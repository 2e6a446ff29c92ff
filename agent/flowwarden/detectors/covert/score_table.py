"""Decaying scores for protocol events, by source address and by the hash of a domain or a peer."""

import cython
import numpy as np
from cython.cimports.flowwarden.containers.lru_index import LruIndex
from cython.cimports.flowwarden.detectors.covert.recent_cache import Hash
from cython.cimports.flowwarden.detectors.covert.score_table import Score
from cython.cimports.flowwarden.schema.records import SECOND_US, Address, FlowKey
from cython.cimports.libc.math import expf
from cython.cimports.libc.string import memset

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.schema.findings import Endpoints, Finding
from flowwarden.schema.signatures import Signature

REPORT_INTERVAL_US = cython.declare(cython.longlong, SECOND_US)
# Findings with a group key bypass burst sharing, so only this many new scores get one in each window.
MAX_GROUP_KEYS = cython.declare(cython.int, 8)
GROUP_WINDOW_US = cython.declare(cython.longlong, 1800 * SECOND_US)


@cython.final
@cython.cclass
class ScoreTable:
    """`limit` and `slow_limit` are each a threshold and a time constant in seconds. Either one suffices."""

    def __init__(
        self,
        signature: Signature,
        capacity: int,
        limit: tuple[int, int],
        slow_limit: tuple[int, int],
    ) -> None:
        self.signature, self.index = signature, LruIndex(capacity)
        self.scores = allocate_lazy_zeros((capacity + 1) * cython.sizeof(Score), np.uint8)
        self.threshold, self.time_constant_us = limit[0], limit[1] * SECOND_US
        self.slow_threshold, self.slow_time_constant_us = slow_limit[0], slow_limit[1] * SECOND_US
        self.eviction_count = self.group_window_end = self.group_count = 0

    @cython.cfunc
    def find_score(
        self, source: cython.pointer[cython.const[Address]], subject: Hash, now: cython.longlong
    ) -> cython.pointer[Score]:
        """Return NULL for an unknown key."""
        key = cython.declare(FlowKey)
        fill_key(cython.address(key), source, subject)
        slot: cython.int = self.index.find_slot(cython.address(key)) if self.index.index.size else 0
        return self.get_score(slot, now) if slot else cython.NULL

    @cython.cfunc
    def get_or_insert(
        self, source: cython.pointer[cython.const[Address]], subject: Hash, now: cython.longlong
    ) -> cython.pointer[Score]:
        key = cython.declare(FlowKey)
        fill_key(cython.address(key), source, subject)
        score = self.get_score(self.index.get_or_insert(cython.address(key)), now)
        if self.index.was_evicted:
            self.eviction_count += score.value >= self.threshold / 10
        if self.index.was_inserted:
            memset(score, 0, cython.sizeof(Score))
            score.decay_time = now
        return score

    @cython.cfunc
    @cython.exceptval(check=False)
    def add_event(
        self, score: cython.pointer[Score], now: cython.longlong, amount: cython.float, byte_count: cython.int
    ) -> cython.bint:
        """Return whether a finding is due."""
        if not score.event_count:
            score.first_seen = now
        score.value += amount
        score.slow_value += amount
        score.event_count += 1
        score.byte_count += byte_count
        is_exceeded: cython.bint = score.value >= self.threshold or score.slow_value >= self.slow_threshold
        return bool(
            is_exceeded and not score.is_exempt and now - score.last_report_time >= REPORT_INTERVAL_US
        )

    @cython.cfunc
    def subtract_amount(
        self,
        source: cython.pointer[cython.const[Address]],
        subject: Hash,
        now: cython.longlong,
        amount: cython.float,
    ) -> cython.void:
        score = self.find_score(source, subject, now)
        if score:
            score.value = max(score.value - amount, 0)
            score.slow_value = max(score.slow_value - amount, 0)

    @cython.cfunc
    def build_finding(
        self, score: cython.pointer[Score], endpoints: Endpoints, now: cython.longlong, group_key: str | None
    ) -> Finding:
        """The finding counts the events since the previous one, and has no summary yet."""
        if not score.last_report_time:
            if now >= self.group_window_end:
                self.group_window_end, self.group_count = now + GROUP_WINDOW_US, 0
            self.group_count += 1
            score.has_group_key = self.group_count <= MAX_GROUP_KEYS
        event_count = score.event_count - score.reported_event_count
        finding = Finding(
            signature=self.signature,
            endpoints=endpoints,
            first_seen_us=min(score.last_report_time or score.first_seen, now),
            last_seen_us=now,
            event_count=event_count,
            packet_count=event_count,
            payload_bytes=score.byte_count - score.reported_byte_count,
            group_key=group_key if score.has_group_key else None,
        )
        score.reported_event_count, score.reported_byte_count = score.event_count, score.byte_count
        score.last_report_time = now
        return finding

    @cython.cfunc
    def get_score(self, slot: cython.int, now: cython.longlong) -> cython.pointer[Score]:
        score = cython.cast(cython.pointer[Score], cython.address(self.scores[slot * cython.sizeof(Score)]))
        if now > score.decay_time:
            score.value *= expf((score.decay_time - now) / self.time_constant_us)
            score.slow_value *= expf((score.decay_time - now) / self.slow_time_constant_us)
            score.decay_time = now
        if score.slow_value < self.threshold / 10 and now - score.first_seen > self.time_constant_us:
            # Old noise is not counted as part of a later attack.
            score.event_count = score.byte_count = score.last_report_time = 0
            score.reported_event_count = score.reported_byte_count = 0
        return score


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def fill_key(
    key: cython.pointer[FlowKey], source: cython.pointer[cython.const[Address]], subject: Hash
) -> cython.void:
    memset(key, 0, cython.sizeof(FlowKey))
    key.source, key.destination.low = source[0], subject
