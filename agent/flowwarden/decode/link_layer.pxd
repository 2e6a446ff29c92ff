from flowwarden.decode.frame_bytes cimport FrameCursor

cdef int decode_link(FrameCursor* frame, int framing, int offset) except -1
