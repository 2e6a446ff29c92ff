cimport cython

from flowwarden.containers.hash_index cimport HashIndex
from flowwarden.containers.lru_index cimport LruIndex
from flowwarden.schema.records cimport Connection, FlowKey, FlowSlotView, Int64View, Packet


@cython.final
cdef class RelatedTraffic:
    cdef FlowSlotView slots
    cdef HashIndex index
    cdef LruIndex requesters
    cdef Int64View request_times
    cdef int tunnel_fragment_credit

    cdef bint match_icmp_error(self, Packet* packet) except -1
    cdef void record_first_fragment(self, Packet* packet) except *
    cdef bint match_later_fragment(self, Connection* connection) noexcept
    cdef bint match_udp_reply(self, Packet* packet, bint is_broadcast) except -1
    cdef Connection* find_connection(self, FlowKey* key) except *
