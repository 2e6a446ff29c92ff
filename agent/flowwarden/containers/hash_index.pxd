cimport cython

from flowwarden.schema.records cimport FlowKey, HashEntryView, Int32View


@cython.final
cdef class HashIndex:
    cdef readonly int capacity, size
    cdef HashEntryView entries
    cdef Int32View buckets
    cdef unsigned long long hash_seed[10]
    cdef int shift, free_list

    cdef int grow_buckets(self) except -1
    cdef int get_bucket(self, const FlowKey* key) noexcept
    cdef int find_slot(self, int bucket, const FlowKey* key) except -1
    cdef int insert_key(self, int bucket, const FlowKey* key) except -1
    cdef int link_slot(self, int bucket, int slot) except -1
    cdef int remove_slot(self, int slot) except -1
