cimport cython

from flowwarden.containers.lru_index cimport LruIndex
from flowwarden.containers.timer_queues cimport TimerQueues
from flowwarden.detectors.baseline.records cimport Deviation, DeviationView, Observation
from flowwarden.site.baselines.arrays cimport BaselineArrays


@cython.final
cdef class DeviationTable:
    cdef readonly object rows
    cdef readonly long long eviction_count
    cdef DeviationView deviations
    cdef LruIndex index
    cdef TimerQueues expiries, reviews
    cdef BaselineArrays arrays
    cdef object review
    cdef long long next_timer_us

    cdef bint has_connection(self, Observation* observation) except -1
    cdef int add_observation(self, Observation* observation, bint is_new_peer) except -1
    cdef int open_deviation(self, int row, Observation* observation, bint is_new_peer) except -1
    cdef bint needs_review(self, Deviation* deviation) except -1
    cpdef int expire_timers(self, long long now_us) except -1
    cpdef bint is_active(self, int row) except -1
    cpdef int accept_deviation(self, int row) except -1
