"""Exponentially decaying counters by flow key, which emit findings while they exceed a threshold."""

import cython
from cython.cimports.flowwarden.containers.lru_index import LruIndex
from cython.cimports.flowwarden.containers.timer_queues import TimerQueues
from cython.cimports.flowwarden.detectors.core.address_log import AddressLog
from cython.cimports.flowwarden.schema.records import SECOND_US, ConnectionEvent, DecayingCounter, FlowKey
from cython.cimports.libc.math import expf
from cython.cimports.libc.string import memset

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.containers.key_masks import KeyMask
from flowwarden.schema.findings import Endpoints, Finding
from flowwarden.schema.records import DECAYING_COUNTER
from flowwarden.schema.signatures import Signature

REPORT_INTERVAL_US = cython.declare(cython.longlong, SECOND_US)
PENDING_QUEUE = cython.declare(cython.int, 1)


@cython.final
@cython.cclass
class DecayingCounters:
    """A value decays to 37% in `time_constant_seconds`, so a steady rate converges to their product.

    A counter emits at most one finding a second. Events in between are added to its next finding.
    """

    def __init__(
        self,
        signature: Signature,
        key_mask: KeyMask,
        threshold: float,
        time_constant_seconds: float,
        capacity: int,
        findings: list[Finding],
    ) -> None:
        self.signature, self.threshold, self.eviction_count = signature, threshold, 0
        self.time_constant_us = time_constant_seconds * SECOND_US
        self.index, self.pending = LruIndex(capacity, key_mask), TimerQueues(capacity)
        self.counters, self.findings = allocate_lazy_zeros(capacity + 1, DECAYING_COUNTER), findings
        self.address_log = AddressLog(signature)

    @cython.cfunc
    def get_or_insert(self, event: cython.pointer[ConnectionEvent]) -> cython.pointer[DecayingCounter]:
        slot = self.index.get_or_insert(cython.address(event.key))
        counter = cython.address(self.counters[slot])
        if self.index.was_inserted:
            if self.index.was_evicted:
                self.apply_decay(counter, event.time)
                self.eviction_count += counter.value >= self.threshold / 10
                if self.pending.queue_ids[slot]:
                    self.pending.remove_slot(slot)
                    self.emit_finding(counter, counter.last_seen)
            memset(counter, 0, cython.sizeof(DecayingCounter))
            counter.decay_time = event.time
        self.apply_decay(counter, event.time)
        return counter

    @cython.cfunc
    def find_counter(self, event: cython.pointer[ConnectionEvent]) -> cython.pointer[DecayingCounter]:
        """For an unknown key, return a zero counter that is never reported."""
        slot = self.index.find_slot(cython.address(event.key))
        counter = cython.address(self.counters[slot])
        if slot:
            self.apply_decay(counter, event.time)
        else:
            counter.value = 0
        return counter

    @cython.cfunc
    def increment_counter(self, event: cython.pointer[ConnectionEvent], amount: cython.float) -> cython.void:
        self.add_event(self.get_or_insert(event), event, amount, 1)

    @cython.cfunc
    def decrement_counter(
        self, event: cython.pointer[ConnectionEvent], amount: cython.float, max_credit: cython.float
    ) -> cython.void:
        """Subtract `amount` from the counter of `event.key`, but not to below `-max_credit`."""
        counter = self.find_counter(event)
        counter.value = max(counter.value - amount, -max_credit)

    @cython.cfunc
    def add_event(
        self,
        counter: cython.pointer[DecayingCounter],
        event: cython.pointer[ConnectionEvent],
        amount: cython.float,
        event_count: cython.int,
    ) -> cython.void:
        if not counter.event_count:
            counter.first_seen = event.start
        counter.key, counter.last_seen = event.key, event.time
        counter.value += amount
        counter.event_count += event_count
        slot: cython.int = counter - cython.address(self.counters[0])
        if event_count:
            self.address_log.append_event(slot, event, counter.first_seen)
            counter.packet_count += event.packet_count
            counter.payload_bytes += event.payload_bytes
            counter.reply_packet_count += event.reply_packet_count
            counter.reply_bytes += event.reply_bytes
        if counter.value < self.threshold or self.pending.queue_ids[slot]:
            return
        if event.time >= counter.next_report_time:
            self.emit_finding(counter, event.time)
        else:
            self.pending.schedule_slot(PENDING_QUEUE, slot, event.time + REPORT_INTERVAL_US)

    @cython.cfunc
    def report_pending(self, now: cython.longlong) -> cython.void:
        while slot := self.pending.get_first_expired(PENDING_QUEUE, now):
            self.pending.remove_slot(slot)
            self.emit_finding(cython.address(self.counters[slot]), self.counters[slot].last_seen)

    @cython.cfunc
    def emit_finding(self, counter: cython.pointer[DecayingCounter], now: cython.longlong) -> cython.void:
        key: FlowKey = counter.key
        if counter.top_source_value:
            key.source = counter.top_source
        slot: cython.int = counter - cython.address(self.counters[0])
        finding = Finding(
            signature=self.signature,
            endpoints=Endpoints.from_key(key),
            first_seen_us=counter.first_seen,
            last_seen_us=now,
            event_count=counter.event_count,
            packet_count=counter.packet_count,
            payload_bytes=int(counter.payload_bytes),
            reply_packet_count=counter.reply_packet_count,
            reply_bytes=int(counter.reply_bytes),
            new_source_count=counter.source_count,
            sampled_addresses=self.address_log.pop_addresses(slot, counter.first_seen),
        )
        self.findings.append(finding)
        reset_totals(counter)
        counter.next_report_time = now + REPORT_INTERVAL_US

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def apply_decay(self, counter: cython.pointer[DecayingCounter], now: cython.longlong) -> cython.void:
        if now > counter.decay_time:
            counter.value *= expf((counter.decay_time - now) / self.time_constant_us)
            counter.decay_time = now
        if counter.value < self.threshold / 10 and now - counter.first_seen > self.time_constant_us:
            reset_totals(counter)  # so that old noise is not counted as part of a later attack
            counter.top_source_value = 0


@cython.cfunc
@cython.exceptval(check=False)
def reset_totals(counter: cython.pointer[DecayingCounter]) -> cython.void:
    counter.event_count = counter.packet_count = counter.reply_packet_count = counter.source_count = 0
    counter.payload_bytes = counter.reply_bytes = 0
