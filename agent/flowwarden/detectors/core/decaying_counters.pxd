cimport cython

from flowwarden.containers.lru_index cimport LruIndex
from flowwarden.containers.timer_queues cimport TimerQueues
from flowwarden.detectors.core.address_log cimport AddressLog
from flowwarden.schema.records cimport ConnectionEvent, DecayingCounter, DecayingCounterView


@cython.final
cdef class DecayingCounters:
    cdef LruIndex index
    cdef TimerQueues pending
    cdef AddressLog address_log
    cdef DecayingCounterView counters
    cdef readonly long long eviction_count
    cdef float threshold, time_constant_us
    cdef object signature
    cdef list findings

    cdef DecayingCounter* get_or_insert(self, ConnectionEvent* event) except *
    cdef DecayingCounter* find_counter(self, ConnectionEvent* event) except *
    cdef void increment_counter(self, ConnectionEvent* event, float amount) except *
    cdef void decrement_counter(self, ConnectionEvent* event, float amount, float max_credit) except *
    cdef void add_event(
        self, DecayingCounter* counter, ConnectionEvent* event, float amount, int event_count
    ) except *
    cdef void report_pending(self, long long now) except *
    cdef void emit_finding(self, DecayingCounter* counter, long long now) except *
    cdef inline void apply_decay(self, DecayingCounter* counter, long long now) noexcept


cdef void reset_totals(DecayingCounter* counter) noexcept
