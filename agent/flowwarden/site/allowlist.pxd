cimport cython

from flowwarden.schema.records cimport FlowKey
from flowwarden.site.allowlist_rule cimport Subject
from flowwarden.site.domains cimport DomainCache
from flowwarden.site.inventory.device_index cimport DeviceIndex


@cython.final
cdef class Allowlist:
    cdef list rules, event_rules
    cdef object known_services, inventory
    cdef DeviceIndex devices                # None unless a rule names devices, MACs or domains
    cdef DomainCache domains                # None unless a rule names domains
    cdef long long name_revision

    # Return a set of FAMILY_BITS.
    cdef unsigned int get_allowed_families(self, const FlowKey* key) except? 0
    cdef int fill_subject(self, Subject* subject, const FlowKey* key) except -1
