cimport cython
from libc.stdint cimport uint16_t

from flowwarden.containers.hash_index cimport HashIndex
from flowwarden.containers.timer_queues cimport TimerQueues
from flowwarden.schema.records cimport FlowKey, FlowKeyView, WordMatrix


@cython.final
cdef class LruIndex:
    cdef HashIndex index
    cdef TimerQueues segments
    cdef WordMatrix masks
    cdef FlowKeyView masked_key
    cdef uint16_t[::1] ghosts
    cdef int bucket
    cdef bint was_inserted, was_evicted

    cdef int find_slot(self, const FlowKey* key) except -1
    cdef int get_or_insert(self, const FlowKey* key) except -1
    cdef int evict_slot(self) except -1
