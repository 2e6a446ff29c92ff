cimport cython

from flowwarden.detectors.lan.record_table cimport RecordTable
from flowwarden.detectors.lan.records cimport TokenBucket
from flowwarden.schema.records cimport FlowKey


@cython.final
cdef class Throttle:
    cdef RecordTable entries
    cdef TokenBucket buckets[2]
    cdef long long interval_us, first_time
    cdef int event_count

    cdef bint admit_event(self, FlowKey key, long long now) except *
