cimport cython

from flowwarden.containers.lru_index cimport LruIndex
from flowwarden.detectors.core.threshold_detector cimport ThresholdDetector
from flowwarden.schema.records cimport ConnectionEvent, FlowKey, Int64View
from flowwarden.site.allowlist cimport Allowlist
from flowwarden.site.network_set cimport NetworkSet


@cython.final
cdef class ProbeTracker:
    cdef list subscribers, findings
    cdef NetworkSet home_networks
    cdef Allowlist allowlist
    cdef LruIndex attempts, peers, sweeps
    cdef Int64View attempt_counts, attempt_times, success_times, sweep_families, sweep_times
    cdef long long last_attempt_count, next_report_time, allowlisted_count

    cdef list[ThresholdDetector] select_subscribers(self, ConnectionEvent* event)
    cdef void report_pending(self, long long now) except *
    cdef void dispatch_failure(self, ConnectionEvent* event, list[ThresholdDetector] subscribers) except *
    cdef float record_attempt(self, FlowKey* key, long long now) except? -1
    cdef long long get_attempt_time(self, FlowKey* key) except -1
    cdef bint is_known_peer(self, ConnectionEvent* event) except -1
    cdef bint claim_sweep(self, ConnectionEvent* event, unsigned int family_bit) except -1
