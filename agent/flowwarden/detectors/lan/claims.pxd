cimport cython

from flowwarden.detectors.lan.claim_records cimport Binding, Claim, Delivery
from flowwarden.detectors.lan.host_roles cimport HostRoles
from flowwarden.detectors.lan.record_table cimport RecordTable
from flowwarden.schema.protocol_events cimport AddressEvent, DhcpEvent, Mac, NeighborEvent
from flowwarden.schema.records cimport Address


@cython.final
cdef class ClaimTracker:
    cdef RecordTable bindings, claims, own_addresses, deceptions, gateways
    cdef HostRoles roles
    cdef object on_gateway
    cdef long long last_request_times[2]

    # The latest claim, and the other MAC that claims the same address. `rival` is all zeros if there is none.
    cdef Binding* binding
    cdef Claim* claim
    cdef Claim rival
    cdef Mac rival_mac
    cdef Delivery delivery

    cdef bint record_message(self, NeighborEvent* event) except *
    cdef void record_request(self, NeighborEvent* event) except *
    cdef Delivery classify_delivery(self, NeighborEvent* event) except *
    cdef void update_streaks(self, NeighborEvent* event) except *
    cdef void update_owner(self, NeighborEvent* event) except *
    cdef void record_source(self, AddressEvent* event) except *
    cdef void record_lease(self, DhcpEvent* event) except *
    cdef void record_own_address(self, Mac mac, Address* address, long long now) except *
    cdef Address* find_other_address(self, Mac mac, Address* address, long long now) except *
    cdef Binding* get_binding(self, Address* address, int vlan_id, long long now) except *
    cdef Claim* find_claim(self, Address* address, Mac mac) except *
    cdef void store_gateway(self, Address* address, int vlan_id, Mac mac, long long now) except *
