cimport cython
from libc.stdint cimport uint8_t, uint32_t

from flowwarden.schema.records cimport Address, Int32View
from flowwarden.site.baselines.records cimport (
    BaselineStateView,
    BaselineView,
    ExemplarTensor,
    Peer,
    PeerMatrix,
    ReportMatrix,
)


@cython.final
cdef class BaselineArrays:
    cdef readonly object baselines, states, peers, reports, exemplars
    cdef BaselineView baseline_view
    cdef BaselineStateView state_view
    cdef PeerMatrix peer_view
    cdef ReportMatrix report_view
    cdef ExemplarTensor exemplar_view
    cdef set blocked_slots

    cdef int advance_clock(self, int slot, long long now_us) except -1
    cdef bint is_learning(self, int slot) except -1
    cdef bint has_varied_peers(self, int slot) except -1
    cdef bint is_blocked(self, int slot, uint32_t peer_key, uint32_t service_key) except -1
    cdef int find_report(self, int slot, uint32_t peer_key) except -2
    cdef bint take_token(self, int slot, bint is_new_peer) except -1
    cdef int add_traffic(self, int slot, uint32_t wall_seconds, float sent, float received) except -1
    cdef int add_upload(self, int slot, float sent) except -1

    cdef Peer* find_peer(self, int slot, uint32_t key, bint may_insert) noexcept
    cdef bint find_fingerprint(self, int slot, uint32_t key, bint may_insert) except -1
    cdef int learn_peer(self, int slot, uint32_t key, bint is_local, bint is_named) except -1
    cdef int forget_peer(self, int slot, uint32_t key) except -1
    cdef bint find_service(self, int slot, uint32_t key) except -1
    cdef int learn_service(self, int slot, uint32_t key, uint32_t connection_count) except -1

    cdef bint match_exemplar(self, int slot, const uint8_t* inputs) except -1
    cdef int add_exemplar(self, int slot, const uint8_t* inputs) except -1


cdef bint is_near(const uint8_t* first, const uint8_t* second) noexcept
cdef bint is_regular(const Peer* peer) noexcept
cdef void record_routine(Peer* peer, uint32_t clock) noexcept
