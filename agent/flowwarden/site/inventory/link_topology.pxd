cimport cython

from flowwarden.containers.lru_index cimport LruIndex
from flowwarden.schema.protocol_events cimport AddressEvent, Mac
from flowwarden.schema.records cimport Address, Int64View
from flowwarden.site.network_set cimport NetworkSet


@cython.final
cdef class LinkTopology:
    cdef public NetworkSet home_networks
    cdef LruIndex prefixes, senders
    cdef Int64View network_bits, window_ends
    cdef Mac last_forwarder
    cdef long long last_forwarder_end
    cdef list forwarders

    cdef bint is_local(self, const Address* address) except -1
    cdef int find_prefix(self, const Address* address, bint inserts) except -1
    cdef int record_external_source(self, const AddressEvent* event) except -1
