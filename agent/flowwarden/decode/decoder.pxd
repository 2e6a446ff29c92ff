cimport cython

from flowwarden.decode.address_cache cimport AddressCache
from flowwarden.decode.event_pool cimport EventPool
from flowwarden.decode.frame_bytes cimport FrameCursor
from flowwarden.schema.records cimport BytePointer, Int32View, Packet


@cython.final
cdef class Decoder:
    cdef Int32View framing_by_link_type
    cdef long long[256] outcome_counts, protocol_counts
    cdef long long wire_bytes, ipv4_count
    cdef long long[3] message_counts
    cdef readonly EventPool event_pool
    cdef bint has_events
    cdef int interface_index        # of the frames that are being decoded
    cdef AddressCache* address_cache
    cdef object address_cache_memory

    cdef int decode_frame(
        self, Packet* packet, int link_type, BytePointer data, int captured_length, int wire_length
    ) except -1
    cdef int collect_events(self, FrameCursor* frame, bint is_address_due) except -1
