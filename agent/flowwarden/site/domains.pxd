cimport cython
from libc.stdint cimport uint8_t

from flowwarden.containers.hash_index cimport HashIndex
from flowwarden.containers.timer_queues cimport TimerQueues
from flowwarden.schema.protocol_events cimport DnsEvent
from flowwarden.schema.records cimport Address, BytePointer, Int64View

cdef struct CachedName:
    unsigned long long domain_hash  # `hash_name` of the registered domain, or else of the whole name
    uint8_t is_solicited            # the query for it was seen
    uint8_t length
    unsigned char text[118]

ctypedef CachedName[::1] CachedNameView


@cython.final
cdef class DomainCache:
    cdef HashIndex index
    cdef TimerQueues queues
    cdef CachedNameView names
    cdef Int64View query_hashes
    cdef long long start_us, elapsed_us, eviction_count

    # `client` may be NULL. Its own answer is preferred to the latest answer that any client got.
    cdef unsigned long long find_domain_hash(self, const Address* address, const Address* client) except? 0
    # Without a name, the result is 0, and `names[0]` is empty.
    cdef int find_slot(self, const Address* address, const Address* client) except -1
    cdef int find_exact_slot(self, const Address* address, const Address* client) except -1
    cdef int record_message(self, DnsEvent* event) except -1
    cdef int store_name(self, const Address* address, const Address* client, CachedName* name) except -1
    cdef int schedule_expiry(self, int queue, int slot) except -1
    cdef int remove_slot(self, int slot) except -1
