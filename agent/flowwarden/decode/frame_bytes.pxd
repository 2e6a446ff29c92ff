# Bounds-checked, big-endian reads of a frame. They are defined here so that every module inlines them.

from flowwarden.schema.records cimport Address, BytePointer, Packet

cdef enum:
    NO_OFFSET = -1

cdef struct HeaderOffsets:          # of the innermost headers
    int source_mac
    int destination_mac
    int arp
    int ip
    int transport
    int transport_end               # according to the IP header
    int vlan_tag

cdef struct FrameCursor:            # a frame that is being decoded
    BytePointer data
    Packet* packet
    int captured_length
    int wire_length
    int tunnel_depth
    HeaderOffsets offsets


cdef inline BytePointer get_frame_bytes(const FrameCursor* frame, int offset, int size) except NULL:
    # The only access to a frame's bytes, which may be in libpcap's ring buffer.
    if offset < 0 or size < 0 or offset + size > frame.captured_length:
        raise IndexError("offset and size exceed the frame's captured length")
    return frame.data + offset


cdef inline int load_be16(BytePointer data) noexcept:
    return data[0] << 8 | data[1]


cdef inline unsigned int load_be32(BytePointer data) noexcept:
    return <unsigned int>data[0] << 24 | data[1] << 16 | data[2] << 8 | data[3]


cdef inline int read_u8(const FrameCursor* frame, int offset) except -1:
    return get_frame_bytes(frame, offset, 1)[0]


cdef inline int read_u16(const FrameCursor* frame, int offset) except -1:
    return load_be16(get_frame_bytes(frame, offset, 2))


cdef inline unsigned int read_u32(const FrameCursor* frame, int offset) except? 0xFFFFFFFF:
    return load_be32(get_frame_bytes(frame, offset, 4))


cdef inline long long read_mac(const FrameCursor* frame, int offset) except -1:
    if offset == NO_OFFSET:
        return 0
    cdef BytePointer data = get_frame_bytes(frame, offset, 6)
    return <long long>load_be16(data) << 32 | load_be32(data + 2)


cdef inline int read_vlan_id(const FrameCursor* frame) except -1:
    return 0 if frame.offsets.vlan_tag == NO_OFFSET else read_u16(frame, frame.offsets.vlan_tag) & 0xFFF


cdef inline int read_ipv4_address(const FrameCursor* frame, int offset, Address* address) except -1:
    address.high, address.low = 0, 0xFFFF00000000ULL | load_be32(get_frame_bytes(frame, offset, 4))
    return 0


cdef inline int read_ipv6_address(const FrameCursor* frame, int offset, Address* address) except -1:
    cdef BytePointer data = get_frame_bytes(frame, offset, 16)
    address.high = <unsigned long long>load_be32(data) << 32 | load_be32(data + 4)
    address.low = <unsigned long long>load_be32(data + 8) << 32 | load_be32(data + 12)
    return 0


cdef inline long long hash_bytes(const FrameCursor* frame, int offset, int size) except -1:
    # FNV-1a, cut to 63 bits. Client ids are stored, so it must not change.
    cdef BytePointer data = get_frame_bytes(frame, offset, size)
    cdef unsigned long long value = 0xCBF29CE484222325ULL
    cdef int i
    for i in range(size):
        value = (value ^ data[i]) * 0x100000001B3ULL
    return value >> 1
