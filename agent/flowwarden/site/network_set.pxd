cimport cython

from flowwarden.schema.records cimport Address, WordMatrix


@cython.final
cdef class NetworkSet:
    cdef WordMatrix prefixes

    cdef bint contains_address(self, const Address* address) except -1
