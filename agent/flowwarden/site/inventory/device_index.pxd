cimport cython

from flowwarden.containers.hash_index cimport HashIndex
from flowwarden.schema.records cimport Address, Int32View, Int64View, MutableByteView


@cython.final
cdef class DeviceIndex:
    cdef readonly int capacity              # device slots are from 0 to `capacity - 1`
    cdef readonly Int32View generations     # by slot; changes when its device is removed or merged away
    cdef readonly MutableByteView is_router # by slot
    cdef readonly Int64View last_seen_us    # by slot, in sensor time; 0 until it is seen by this process
    cdef readonly Int32View revisions       # by slot; a change has its bindings reviewed again
    cdef public long long name_revision     # changes when an id, name or MAC may refer to another slot
    cdef HashIndex addresses
    cdef Int32View address_owners

    # Return the slot of the device that has `address`, or -1.
    cdef int find_slot(self, const Address* address) except -2
