from flowwarden.decode.frame_bytes cimport FrameCursor

cdef int decode_ip_packet(FrameCursor* frame, int offset) except -1
