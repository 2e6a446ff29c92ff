from flowwarden.detectors.lan.base cimport LanDetector
from flowwarden.detectors.lan.throttle cimport Throttle
from flowwarden.schema.protocol_events cimport NeighborEvent


cdef class AuthorityDetector(LanDetector):
    cdef object authorities
    cdef Throttle throttle

    cdef void process_neighbor(self, NeighborEvent* event) except *
