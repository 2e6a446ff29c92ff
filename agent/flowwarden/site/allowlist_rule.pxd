cimport cython

from flowwarden.schema.records cimport BytePointer, FlowKey
from flowwarden.site.network_set cimport NetworkSet

cdef struct Subject:                # an event or a finding, with what the site knows about its two ends
    FlowKey key
    int source_slot                 # of its device, or -1
    int destination_slot
    BytePointer domain
    int domain_length
    unsigned long long source_mac   # of a link-layer finding, or 0


@cython.final
cdef class Rule:
    cdef NetworkSet hosts, sources, destinations
    cdef bytes port_bits
    cdef list domains
    cdef object entry
    cdef set macs, device_slots, source_device_slots, mac_slots
    cdef readonly set signature_offsets
    cdef readonly unsigned int families

    cdef bint matches_subject(self, const Subject* subject) except -1
    cdef bint matches_domain(self, BytePointer name, int length) except -1
