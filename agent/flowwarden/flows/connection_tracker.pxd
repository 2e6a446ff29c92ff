cimport cython

from flowwarden.containers.timer_queues cimport TimerQueues
from flowwarden.flows.batch_buffer cimport BatchBuffer
from flowwarden.flows.related_traffic cimport RelatedTraffic
from flowwarden.schema.records cimport FlowSlotView, Packet


@cython.final
cdef class ConnectionTracker:
    cdef FlowSlotView slots
    cdef TimerQueues queues
    cdef RelatedTraffic related
    cdef BatchBuffer output
    cdef int one_way_score

    cdef int track_packet(self, int slot, Packet* packet, bint is_reversed) except -1
    cdef void expire_timers(self, long long now) except *
    cdef void release_slot(self, int slot, long long now) except *
    cdef int get_eviction_candidate(self) except -1
    cdef bint is_one_way(self) noexcept
    cdef void open_connection(self, int slot, Packet* packet, bint is_reversed) except *
    cdef void track_handshake(self, int slot, Packet* packet, bint is_reversed) except *
    cdef void track_late_syn(self, int slot, Packet* packet, bint is_reversed) except *
    cdef void track_one_way(self, int slot, Packet* packet, bint is_reversed) except *
    cdef void track_closed(self, int slot, Packet* packet, bint is_reversed) except *
    cdef void track_stateless(self, int slot, Packet* packet, bint is_reversed) except *
    cdef void accept_connection(self, int slot, Packet* packet) except *
    cdef void reject_connection(self, int slot, long long now) except *
    cdef void finish_connection(self, int slot, Packet* packet) except *
    cdef void close_connection(self, int slot, long long now) except *
    cdef void count_burst_packet(self, int slot, Packet* packet) except *
    cdef void check_stall(self, int slot, long long now) except *
    cdef void emit_outcome(self, int slot, long long now) except *
    cdef void emit_burst(self, int slot, Packet* packet, int packet_count, float payload_bytes) except *
    cdef void emit_record(self, int slot, long long now, bint is_final) except *
