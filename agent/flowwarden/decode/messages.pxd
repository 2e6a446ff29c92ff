from flowwarden.decode.event_list cimport EventList
from flowwarden.decode.frame_bytes cimport FrameCursor

cdef enum:                          # the outcomes of `parse_message`
    PARSED
    TRUNCATED_MESSAGE               # by the snap length, or by fragmentation
    MALFORMED_MESSAGE

cdef int parse_message(FrameCursor* frame, EventList* events) except -1
