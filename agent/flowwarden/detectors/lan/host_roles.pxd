cimport cython

from flowwarden.detectors.lan.record_table cimport RecordTable
from flowwarden.detectors.lan.records cimport HostRole
from flowwarden.schema.protocol_events cimport AddressEvent, Mac
from flowwarden.schema.records cimport Address
from flowwarden.site.network_set cimport NetworkSet


@cython.final
cdef class HostRoles:
    cdef RecordTable hosts
    cdef NetworkSet home_networks
    cdef Mac latest_mac             # of the latest `record_activity`, whose record is in `hosts.slot`
    cdef long long gateway_time     # when its record was last updated
    cdef readonly Mac gateway_mac    # the latest one, or 0

    cdef HostRole* find_host(self, Mac mac) except *
    cdef HostRole* record_activity(self, Mac mac, long long now) except *
    cdef void refresh_activity(self, Mac mac, long long now) except *
    cdef void record_source(self, AddressEvent* event) except *
    cdef bint routes_for_others(self, Mac mac, Address* own_address, long long now) except *
    cpdef bint is_gateway(self, Mac mac, long long now) except *
    cpdef bint is_other_gateway_known(self, Mac mac, long long now) except *
    cpdef bint is_active(self, Mac mac, long long now) except *
