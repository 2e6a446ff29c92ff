cimport cython
from libc.stdint cimport uint8_t

from flowwarden.schema.records cimport Int32View, Int64View


@cython.final
cdef class TimerQueues:
    cdef int[:, ::1] items
    cdef Int32View positions
    cdef Int64View deadlines
    cdef uint8_t[::1] queue_ids
    cdef int[4] heads, tails, lengths

    cdef int push_slot(self, int queue, int slot) except -1
    cdef int schedule_slot(self, int queue, int slot, long long deadline) except -1
    cdef int remove_slot(self, int slot) except -1
    cdef int get_first(self, int queue) except -1
    cdef int get_first_expired(self, int queue, long long now) except -1
    cdef int peek_ahead(self, int queue, int distance) except -1
    cdef int compact_queue(self, int queue) except -1
