cimport cython


@cython.final
cdef class WallClock:
    cdef readonly long long offset_us
    cdef long long previous_offset_us, step_time_us, sample_time_us

    cdef long long convert_to_monotonic(self, long long timestamp_us, long long earliest_us) except? -1
