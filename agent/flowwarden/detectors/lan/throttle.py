"""Limit how many events leave the compiled path."""

import cython
from cython.cimports.flowwarden.detectors.lan.record_table import RecordTable
from cython.cimports.flowwarden.detectors.lan.records import (
    MINUTE_US,
    ThrottleEntry,
    TokenBucket,
    is_recent,
    take_token,
)
from cython.cimports.flowwarden.schema.records import FlowKey

_CAPACITY = 1024
MAX_EVENTS_PER_SECOND = cython.declare(cython.double, 10)
MAX_BURST = cython.declare(cython.double, 100)


@cython.final
@cython.cclass
class Throttle:
    """Admits one event for each key and interval. New keys have a separate limit from recurring ones."""

    def __init__(self, interval_us: int) -> None:
        self.entries, self.interval_us = RecordTable(_CAPACITY, cython.sizeof(ThrottleEntry)), interval_us
        self.buckets = [TokenBucket(refill_time=0, spent_tokens=0)] * 2

    @cython.cfunc
    def admit_event(self, key: FlowKey, now: cython.longlong) -> cython.bint:
        """If the event is admitted, `event_count` and `first_time` cover it and those skipped before it."""
        entry = cython.cast(cython.pointer[ThrottleEntry], self.entries.get_or_insert(key, now))
        if not (entry.skipped_count and is_recent(entry.first_skipped, now, 5 * MINUTE_US)):
            entry.first_skipped, entry.skipped_count = now, 0
        entry.skipped_count += 1
        bucket = cython.address(self.buckets[self.entries.was_inserted])
        if is_recent(entry.last_admitted, now, self.interval_us) or not take_token(
            bucket, now, MAX_EVENTS_PER_SECOND, MAX_BURST
        ):
            return False
        self.event_count, self.first_time = entry.skipped_count, min(entry.first_skipped, now)
        entry.last_admitted, entry.skipped_count = now, 0
        return True
