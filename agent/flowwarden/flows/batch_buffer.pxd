cimport cython

from flowwarden.decode.event_list cimport EVENT_TYPE_COUNT
from flowwarden.decode.event_pool cimport EventPool
from flowwarden.schema.records cimport (
    ConnectionEvent,
    ConnectionEventView,
    ConnectionRecordView,
    FlowRecordView,
    FlowSlot,
    Packet,
)

cdef struct EventArray:
    char* data
    int item_size
    int count
    int capacity

ctypedef EventArray EventArrays[EVENT_TYPE_COUNT]


@cython.final
cdef class BatchBuffer:
    cdef FlowRecordView flows
    cdef ConnectionEventView events
    cdef ConnectionRecordView records
    cdef int flow_count, event_count, record_count
    cdef readonly bint is_full
    cdef bint requests_only
    cdef tuple arrays, protocol_arrays
    cdef EventArrays protocol_events
    cdef EventPool event_pool

    cdef int append_flow(self, FlowSlot* slot, long long now) except -1
    cdef ConnectionEvent* append_event(self, FlowSlot* slot, int event_type, long long now) except *
    cdef int append_protocol_events(self, Packet* packet) except -1
    cdef int append_record(self, FlowSlot* slot, long long now, bint is_final) except -1
