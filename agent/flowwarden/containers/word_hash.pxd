cdef inline unsigned long long mix_word(unsigned long long state, unsigned long long word) noexcept:
    return (state ^ state >> 32 ^ word) * 0x9E3779B97F4A7C15ULL


cdef inline unsigned long long hash_words(const void* data, int size) noexcept:
    # `size` is in bytes, and a multiple of 8. The hash has no seed, so that results are reproducible: use
    # it only where a crafted collision is harmless.
    cdef unsigned long long state = 0
    cdef int index
    for index in range(size // 8):
        state = mix_word(state, (<const unsigned long long*>data)[index])
    return state
