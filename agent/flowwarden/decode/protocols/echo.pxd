from flowwarden.decode.event_list cimport EventList
from flowwarden.decode.frame_bytes cimport FrameCursor

cdef int parse_echo(FrameCursor* frame, int offset, EventList* events) except -1
