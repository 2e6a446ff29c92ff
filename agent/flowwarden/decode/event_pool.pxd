cimport cython

from flowwarden.decode.event_list cimport EventList
from flowwarden.schema.records cimport Int64View, Packet

# From the decoder to the flow table, the upper bits of a packet's `key.protocol` refer to its events.
cdef enum:
    PROTOCOL_MASK = 0xFF
    EVENTS_ONLY = 0x100             # the frame is not IP, and belongs to no flow
    HANDLE_SHIFT = 9


@cython.final
cdef class EventPool:
    cdef Int64View entries
    cdef int free_handle, max_handle
    cdef readonly long long byte_count, dropped_count
    cdef public long long max_bytes

    cdef int attach_events(self, Packet* packet, EventList* events) except -1
    cdef EventList* get_events(self, Packet* packet) except *
    cdef int prefetch_events(self, Packet* packet) except -1
    cdef int release_events(self, Packet* packet) except -1
