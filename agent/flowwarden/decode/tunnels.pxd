from flowwarden.decode.frame_bytes cimport NO_OFFSET, FrameCursor

cdef struct Payload:
    int ethertype                   # 0 if there is no payload to decode
    int offset
    int source_mac_offset           # of an IEEE 802.11 header before the payload
    int destination_mac_offset

cdef int find_tunnel_payload(FrameCursor* frame, Payload* payload) except -1


cdef inline Payload create_payload(int ethertype, int offset) noexcept:
    return Payload(ethertype, offset, NO_OFFSET, NO_OFFSET)
