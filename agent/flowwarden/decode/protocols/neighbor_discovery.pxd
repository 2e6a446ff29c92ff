from flowwarden.decode.event_list cimport EventList
from flowwarden.decode.frame_bytes cimport FrameCursor

cdef int parse_neighbor_message(FrameCursor* frame, int offset, EventList* events) except -1
cdef int parse_router_advertisement(FrameCursor* frame, int offset, EventList* events) except -1
