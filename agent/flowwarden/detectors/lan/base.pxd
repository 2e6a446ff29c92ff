from flowwarden.detectors.lan.host_roles cimport HostRoles
from flowwarden.detectors.lan.record_table cimport RecordTable
from flowwarden.schema.protocol_events cimport AddressEvent, DhcpEvent, NeighborEvent, RouterEvent
from flowwarden.schema.records cimport Address


cdef class LanDetector:
    cdef HostRoles roles
    cdef list findings, tables
    cdef dict open_groups
    cdef object stored_state
    cdef bint is_restored
    cdef long long deadline

    cdef void schedule_timer(self, long long deadline) except *
    cdef void process_address(self, AddressEvent* event) except *
    cdef void process_neighbor(self, NeighborEvent* event) except *
    cdef void process_router(self, RouterEvent* event) except *
    cdef void process_dhcp(self, DhcpEvent* event) except *
    cdef void expire_timers(self, long long now) except *


cdef object convert_address(const Address* address)
