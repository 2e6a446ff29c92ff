from flowwarden.decode.event_list cimport EventList
from flowwarden.decode.frame_bytes cimport FrameCursor
from flowwarden.schema.protocol_events cimport DhcpEvent

cdef enum:
    PAD = 0
    ROUTERS = 3
    DNS_SERVERS = 6
    HOST_NAME = 12
    REQUESTED_ADDRESS = 50
    OVERLOAD = 52
    MESSAGE_TYPE = 53
    SERVER_ID = 54
    CLIENT_ID = 61
    CLIENT_FQDN = 81
    CLASSLESS_ROUTES = 121
    MICROSOFT_CLASSLESS_ROUTES = 249
    END = 255

cdef struct DhcpOptions:
    DhcpEvent* event
    int overload                    # the `file` field (1) and the `sname` field (2) hold more options
    int fqdn_offset
    int fqdn_size

cdef int parse_dhcp(FrameCursor* frame, int offset, EventList* events) except -1
