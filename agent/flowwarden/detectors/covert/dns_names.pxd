from flowwarden.schema.protocol_events cimport DnsEvent
from flowwarden.schema.records cimport BytePointer
from flowwarden.site.network_set cimport NetworkSet

cdef int count_encoded_bytes(BytePointer name, int length) noexcept
cdef bint is_structured(BytePointer name, int length) noexcept
cdef bint is_unreadable(BytePointer label, int length) noexcept
cdef int find_domain_offset(DnsEvent* event) except -1
cdef bint is_inbound(DnsEvent* event, NetworkSet home_networks) except -1
cdef str decode_name(DnsEvent* event, int offset)
cdef object build_endpoints(DnsEvent* event)
