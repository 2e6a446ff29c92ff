from flowwarden.decode.event_list cimport EventList
from flowwarden.decode.frame_bytes cimport FrameCursor
from flowwarden.schema.protocol_events cimport DnsEvent

cdef enum:
    TYPE_A = 1
    TYPE_PTR = 12
    TYPE_AAAA = 28

cdef enum:
    MAX_MDNS_EVENTS = 8
    MAX_MDNS_SERVICES = 5           # so that services cannot displace host names

cdef struct DnsReader:
    FrameCursor* frame
    int start                       # of the message, to which compression pointers are relative
    int offset
    int status                      # a parser's status; once it is set, nothing more is read

cdef struct DnsRecord:
    int name_offset
    int record_type                 # 0 outside the Internet class
    unsigned int ttl
    int data_offset
    int data_size

cdef struct MdnsEvents:
    int count
    int service_count
    DnsEvent items[MAX_MDNS_EVENTS]

cdef int parse_dns(FrameCursor* frame, int offset, EventList* events) except -1
cdef int parse_mdns(FrameCursor* frame, int offset, EventList* events) except -1
