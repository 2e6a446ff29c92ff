cimport cython

from flowwarden.schema.records cimport ConnectionEvent, Int32View, Int64View


@cython.final
cdef class AddressLog:
    cdef Int32View slots
    cdef Int64View period_starts
    cdef unsigned long long[::1] highs, lows
    cdef int next_index
    cdef bint is_enabled, logs_sources

    cdef void append_event(self, int slot, ConnectionEvent* event, long long period_start) except *
    cdef tuple pop_addresses(self, int slot, long long period_start)
