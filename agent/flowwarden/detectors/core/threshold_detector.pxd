from flowwarden.schema.records cimport ConnectionEvent, Probe


cdef class ThresholdDetector:
    cdef list findings, tables
    cdef unsigned int family_bit

    cdef bint is_flood_traffic(self, ConnectionEvent* event) except -1
    cdef void record_success(self, ConnectionEvent* event) except *
    cdef void record_failure(self, ConnectionEvent* event, Probe* probe) except *
    cdef void record_stall(self, ConnectionEvent* event) except *
    cdef void report_pending(self, long long now) except *
