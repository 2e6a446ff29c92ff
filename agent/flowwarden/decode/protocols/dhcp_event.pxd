# The parts of a `DhcpEvent` that DHCP and DHCPv6 share.

from libc.string cimport memset

from flowwarden.decode.event_list cimport DHCP_EVENT, EventList, add_event
from flowwarden.decode.frame_bytes cimport FrameCursor, get_frame_bytes, read_mac, read_u8, read_vlan_id
from flowwarden.decode.protocols.names cimport to_label_character, to_printable
from flowwarden.schema.protocol_events cimport DhcpEvent
from flowwarden.schema.records cimport BytePointer


cdef inline int start_dhcp_event(
    const FrameCursor* frame, DhcpEvent* event, int ip_version, int client_port
) except -1:
    # Set the fields that need no payload, since a capture may end after the UDP header.
    memset(event, 0, sizeof(DhcpEvent))
    event.source, event.destination = frame.packet.key.source, frame.packet.key.destination
    event.source_mac, event.vlan_id = read_mac(frame, frame.offsets.source_mac), read_vlan_id(frame)
    event.ip_version, event.is_from_server = ip_version, frame.packet.key.destination_port == client_port
    return 0


cdef inline int add_dhcp_event(EventList* events, const DhcpEvent* event) except -1:
    cdef int fixed_size = <const char*>event.host_name - <const char*>event
    return add_event(events, DHCP_EVENT, event, fixed_size + event.host_name_length)


cdef inline int read_host_name(
    const FrameCursor* frame, int offset, int size, int terminator, DhcpEvent* event
) except -1:
    # Read text up to a NUL or `terminator`.
    cdef BytePointer text = get_frame_bytes(frame, offset, size)
    cdef int length = 0
    while length < min(size, <int>sizeof(event.host_name)) and text[length] and text[length] != terminator:
        event.host_name[length] = to_printable(text[length])
        length += 1
    event.host_name_length = length
    return 0


cdef inline int read_host_label(const FrameCursor* frame, int offset, int size, DhcpEvent* event) except -1:
    # Read the first label of a name in DNS encoding.
    cdef int i, length = read_u8(frame, offset) if size > 0 else 0
    if 0 < length < min(size, <int>sizeof(event.host_name)):
        for i in range(length):
            event.host_name[i] = to_label_character(read_u8(frame, offset + 1 + i))
        event.host_name_length = length
    return 0
