cimport cython

from flowwarden.containers.lru_index cimport LruIndex
from flowwarden.detectors.covert.recent_cache cimport Hash
from flowwarden.schema.records cimport Address, MutableByteView


cdef struct Score:
    long long decay_time
    long long first_seen
    long long last_report_time      # 0 before the first finding
    long long event_count
    long long byte_count
    long long reported_event_count
    long long reported_byte_count
    float value
    float slow_value                # the same amounts, with a longer time constant
    int last_size                   # this and the next are for the detector
    int last_step
    bint is_exempt
    bint has_group_key


@cython.final
cdef class ScoreTable:
    cdef LruIndex index
    cdef MutableByteView scores
    cdef readonly long long eviction_count
    cdef float threshold, time_constant_us, slow_threshold, slow_time_constant_us
    cdef long long group_window_end
    cdef int group_count
    cdef object signature

    cdef Score* find_score(self, const Address* source, Hash subject, long long now) except *
    cdef Score* get_or_insert(self, const Address* source, Hash subject, long long now) except *
    cdef bint add_event(self, Score* score, long long now, float amount, int byte_count) noexcept
    cdef void subtract_amount(self, const Address* source, Hash subject, long long now, float amount) except *
    cdef object build_finding(self, Score* score, object endpoints, long long now, str group_key)
    cdef Score* get_score(self, int slot, long long now) except *
