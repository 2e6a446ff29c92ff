# The protocol events of one frame, without the unused bytes of their structs.

from libc.stdint cimport uint8_t, uint16_t
from libc.string cimport memcpy

from flowwarden.schema.records cimport Address

cdef enum:                          # in the order of the fields of `ProtocolEvents`
    ADDRESS_EVENT
    NEIGHBOR_EVENT
    ROUTER_EVENT
    DHCP_EVENT
    DNS_EVENT
    ECHO_EVENT
    EVENT_TYPE_COUNT

cdef enum:                          # what a parser returns
    COMPLETE
    INCOMPLETE                      # a field extends past the readable bytes
    INVALID

cdef enum:
    MAX_EVENT_LIST_BYTES = 4096

cdef struct EventSegment:           # precedes `size` bytes of an event
    uint16_t event_type
    uint16_t offset                 # within the event; 0 starts a new one
    uint16_t size

cdef struct EventList:              # only its first `size` bytes of `data` are stored
    int size
    uint8_t data[MAX_EVENT_LIST_BYTES]


cdef inline int add_segment(
    EventList* events, int event_type, const void* event, const void* start, int size
) except -1:
    # Add the `size` bytes at `start`, which lies within `event`.
    cdef EventSegment segment = EventSegment(event_type, <const char*>start - <const char*>event, size)
    if events.size + sizeof(segment) + size > MAX_EVENT_LIST_BYTES:
        raise IndexError("the events of one frame exceed MAX_EVENT_LIST_BYTES")
    memcpy(events.data + events.size, &segment, sizeof(segment))
    memcpy(events.data + events.size + sizeof(segment), start, size)
    events.size += sizeof(segment) + size
    return 0


cdef inline int add_event(EventList* events, int event_type, const void* event, int size) except -1:
    # The bytes after the first `size` become zeros, and the meter sets the time.
    return add_segment(events, event_type, event, event, size)


cdef inline bint is_absent(const Address* address) noexcept:
    return not (address.high or address.low)
