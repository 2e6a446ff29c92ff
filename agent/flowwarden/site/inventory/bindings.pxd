cimport cython
from libc.stdint cimport int32_t, uint8_t, uint16_t

from flowwarden.containers.hash_index cimport HashIndex
from flowwarden.containers.timer_queues cimport TimerQueues
from flowwarden.schema.protocol_events cimport DhcpEvent, DnsEvent, Mac, NeighborEvent
from flowwarden.schema.records cimport Address, Int32View
from flowwarden.site.inventory.device_index cimport DeviceIndex
from flowwarden.site.inventory.link_topology cimport LinkTopology

cdef struct Binding:                # one MAC's use of one address
    long long first_time
    long long start_time            # of the current period of activity
    long long last_time
    long long request_time
    long long next_review_time
    Mac client_mac
    unsigned long long client_id
    int32_t device_slot
    int32_t device_revision         # it needs no review while this is the device's revision; 0 is none
    uint16_t usage                  # a set of Usage
    uint16_t is_ipv6                # one ND packet is both a claim and an IP packet, so it corroborates nothing
    uint8_t is_pending
    uint8_t is_admitted
    uint8_t name_lengths[2]         # from DHCP and from mDNS
    char names[128]

ctypedef double TierValues[4]
ctypedef int TierCounts[5]
ctypedef Binding[::1] BindingView


@cython.final
cdef class BindingTable:
    cdef HashIndex index
    cdef TimerQueues queues
    cdef BindingView bindings
    cdef Int32View pending_slots
    cdef int pending_count
    cdef TierValues allowances
    cdef long long refill_time
    cdef DeviceIndex devices
    cdef LinkTopology topology
    cdef readonly long long eviction_count, deferral_count

    cdef int record_neighbor(self, NeighborEvent* event) except -1
    cdef int record_dhcp(self, DhcpEvent* event) except -1
    cdef int record_mdns(self, DnsEvent* event) except -1
    cdef int record_usage(self, Mac mac, const Address* address, long long time, int usage) except -1
    cdef int record_name(self, int slot, int source, const uint8_t* name, int length) except -1
    cdef int find_slot(self, Mac mac, const Address* address, bint inserts) except -1
    cdef int request_review(self, int slot, bint is_urgent) except -1
    cdef object build_sighting(self, int slot, bint is_corroborated)
