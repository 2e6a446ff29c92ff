cimport cython

from flowwarden.detectors.baseline.records cimport Observation, OpenConnectionView, Totals
from flowwarden.schema.records cimport ConnectionRecord
from flowwarden.site.domains cimport DomainCache
from flowwarden.site.network_set cimport NetworkSet


@cython.final
cdef class Observer:
    cdef public NetworkSet home_networks
    cdef DomainCache domains
    cdef OpenConnectionView open_connections

    cdef int compute_increment(self, ConnectionRecord* record, Totals* increment) except -1
    cdef int describe_record(self, Observation* observation) except -1
