cimport cython
from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from flowwarden.schema.records cimport Address, BytePointer

ctypedef unsigned long long Hash


@cython.final
cdef class RecentCache:
    cdef uint32_t[:, ::1] entries
    cdef int shift
    cdef long long timeout_seconds

    cdef int find_value(self, Hash key, long long now) except -2
    cdef int store_value(self, Hash key, long long now, int value) except -2
    cdef bint add_key(self, Hash key, long long now) except -1


cdef inline Hash mix_hash(Hash state, Hash word) noexcept:
    # The hash has no seed, so that results are reproducible.
    state = (state ^ word) * 0x9E3779B97F4A7C15ULL
    return (state ^ state >> 32) * 0xD6E8FEB86659FD93ULL + 1


cdef inline Hash hash_address(Hash state, const Address* address) noexcept:
    return mix_hash(mix_hash(state, address.high), address.low)


cdef inline Hash hash_bytes(BytePointer data, int length) noexcept:
    cdef Hash state = length, word, tail = 0
    cdef int offset
    for offset in range(0, length - 7, 8):
        memcpy(&word, data + offset, 8)
        state = mix_hash(state, word)
    for offset in range(length & ~7, length):
        tail = tail << 8 | data[offset]
    return mix_hash(state, tail)
