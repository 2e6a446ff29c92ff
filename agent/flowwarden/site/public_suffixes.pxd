from flowwarden.schema.records cimport BytePointer

# Each `name` is dotted, in lower case and without a final dot, as in a DnsEvent.

# Return the offset at which the registered domain starts, or -1 if `name` is itself a public suffix.
cdef int find_registered_offset(BytePointer name, int length) except -2
# Return whether the last label is in the list, unlike `lan` or `test`.
cdef bint has_public_top_level(BytePointer name, int length) except -1
# The hash is never 0, and is the same in every process.
cdef unsigned long long hash_name(BytePointer name, int length) noexcept
