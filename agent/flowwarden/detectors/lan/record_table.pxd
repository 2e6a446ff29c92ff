cimport cython

from flowwarden.containers.lru_index cimport LruIndex
from flowwarden.detectors.lan.records cimport TokenBucket
from flowwarden.schema.protocol_events cimport Mac
from flowwarden.schema.records cimport Address, FlowKey, MutableByteView


@cython.final
cdef class RecordTable:
    cdef LruIndex index
    cdef MutableByteView records, fingerprints
    cdef TokenBucket insertions
    cdef int record_size, slot
    cdef bint was_inserted
    cdef readonly long long eviction_count

    cdef void* find_record(self, FlowKey key) except *
    cdef void* get_or_insert(self, FlowKey key, long long now) except *
    cdef void* get_record(self, int slot) except *
    cdef bint admit_key(self, FlowKey* key, long long now) except *


cdef inline FlowKey create_key(const Address* first, const Address* second, Mac mac, int tag) noexcept:
    # Either address may be NULL. `tag` has 16 bits.
    cdef FlowKey key
    key.source.high = key.source.low = key.destination.high = key.destination.low = 0
    if first:
        key.source = first[0]
    if second:
        key.destination = second[0]
    (<unsigned long long*>&key)[4] = mac << 16 | tag
    return key


cdef inline int create_tag(int vlan_id, bint is_ipv6) noexcept:
    return vlan_id << 1 | is_ipv6
