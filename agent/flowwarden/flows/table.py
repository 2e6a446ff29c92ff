"""The flow table: aggregates packets into flows by the rules of CICFlowMeter 3.0 (docs/flows.md).

A slot belongs to one pair of endpoints and holds their successive flows, together with the state of the
connection that those flows divide.
"""

import cython
from cython.cimports.flowwarden.containers.hash_index import HashIndex
from cython.cimports.flowwarden.containers.prefetching import prefetch_removals
from cython.cimports.flowwarden.containers.timer_queues import TimerQueues
from cython.cimports.flowwarden.decode.event_pool import EVENTS_ONLY, PROTOCOL_MASK
from cython.cimports.flowwarden.flows.batch_buffer import BatchBuffer
from cython.cimports.flowwarden.flows.connection_tracker import ConnectionTracker
from cython.cimports.flowwarden.schema.records import (
    FIN,
    SECOND_US,
    TCP,
    FlowKey,
    FlowSlot,
    FlowSlotView,
    FlowStats,
    Int32Ring,
    Packet,
    PacketView,
    RunningStats,
    canonicalize_key,
    is_same_address,
    prefetch,
    prefetch_range,
)
from cython.cimports.libc.string import memset

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.schema.records import FLOW_SLOT

ACTIVE_TIMEOUT_US = cython.declare(cython.longlong, 120 * SECOND_US)
IDLE_THRESHOLD_US = cython.declare(cython.longlong, 5 * SECOND_US)
EXPIRY_INTERVAL_US = cython.declare(cython.longlong, SECOND_US // 10)
MAX_TIME_US = cython.declare(cython.longlong, 2**62)

ACTIVE_QUEUE = cython.declare(cython.int, 1)
TIMED_OUT_QUEUE = cython.declare(cython.int, 2)  # the slot's next flow inherits the direction
ENDED_QUEUE = cython.declare(cython.int, 3)  # by FIN


@cython.final
@cython.cclass
class FlowTable:
    """Takes sensor time. Each method returns early if `output` is full: flush it, and call again."""

    flow_count = cython.declare(cython.longlong, visibility="readonly")
    eviction_count = cython.declare(cython.longlong, visibility="readonly")
    watermark_us = cython.declare(cython.longlong, visibility="readonly")
    """Every event before this time has been written to `output`."""
    index: HashIndex
    queues: TimerQueues
    slots: FlowSlotView
    connections: ConnectionTracker
    output: BatchBuffer
    next_expiry_us: cython.longlong
    # Ring buffers for the packets in the prefetch pipeline.
    keys: FlowKey[32]
    is_reversed: Int32Ring
    buckets: Int32Ring

    def __init__(self, capacity: int, output: BatchBuffer) -> None:
        self.slots = slots = allocate_lazy_zeros(capacity + 1, FLOW_SLOT, uses_huge_pages=True)
        self.index, self.queues = HashIndex(slots["entry"]), TimerQueues(capacity)
        self.connections, self.output = ConnectionTracker(slots, self.index, output), output

    @property
    def active_count(self) -> int:
        return int(self.queues.lengths[ACTIVE_QUEUE])

    @property
    def capacity(self) -> int:
        return int(self.index.capacity)

    @property
    def is_one_way(self) -> bool:
        """Whether the capture currently lacks one direction of most connections."""
        return bool(self.connections.is_one_way())

    def add_packets(self, packets: PacketView) -> int:
        """Return the number of packets consumed.

        Each packet passes four pipeline stages, a few iterations apart, to hide cache misses.
        """
        self.index.grow_buckets()
        packet_count: cython.Py_ssize_t = len(packets)
        i: cython.Py_ssize_t
        for i in range(-20, packet_count):
            if i + 20 < packet_count:
                position = (i + 20) & 31
                self.is_reversed[position] = canonicalize_key(
                    cython.address(packets[i + 20].key), cython.address(self.keys[position])
                )
                self.keys[position].protocol &= PROTOCOL_MASK
            if 0 <= i + 16 < packet_count:
                position = (i + 16) & 31
                self.buckets[position] = self.index.get_bucket(cython.address(self.keys[position]))
                prefetch(cython.address(self.index.buckets[self.buckets[position]]))
            if 0 <= i + 8 < packet_count:
                self.prefetch_slot(self.index.buckets[self.buckets[(i + 8) & 31]])
                if packets[i + 8].key.protocol > PROTOCOL_MASK and self.output.event_pool is not None:
                    self.output.event_pool.prefetch_events(cython.address(packets[i + 8]))
            if i >= 0:
                packet = cython.address(packets[i])
                if packet.time >= self.next_expiry_us:
                    self.expire_flows(packet.time)
                if self.output.is_full:
                    return i
                if packet.key.protocol > PROTOCOL_MASK:
                    self.output.append_protocol_events(packet)
                    if packet.key.protocol == EVENTS_ONLY:
                        continue
                self.add_packet(packet, i & 31)
        return packet_count

    @cython.ccall
    def expire_flows(self, now: cython.longlong) -> cython.void:
        self.connections.expire_timers(now)
        while not self.output.is_full and (slot := self.queues.get_first_expired(ACTIVE_QUEUE, now)):
            self.prefetch_slot(self.queues.peek_ahead(ACTIVE_QUEUE, 8))
            self.export_flow(slot, TIMED_OUT_QUEUE, self.queues.deadlines[slot])
        for queue in range(TIMED_OUT_QUEUE, ENDED_QUEUE + 1):
            while not self.output.is_full and (slot := self.get_releasable_slot(queue, now)):
                self.prefetch_slot(self.queues.peek_ahead(queue, 12))
                prefetch_removals(self.index, self.queues, queue)
                self.release_slot(slot, min(self.queues.deadlines[slot], now))
        if not self.output.is_full:
            self.watermark_us, self.next_expiry_us = now, now + EXPIRY_INTERVAL_US

    def release_all(self, now: int) -> None:
        """Export every active flow, and close every connection."""
        for queue in range(ACTIVE_QUEUE, ENDED_QUEUE + 1):
            while not self.output.is_full and (slot := self.queues.get_first(queue)):
                self.release_slot(slot, now)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def add_packet(self, packet: cython.pointer[Packet], position: cython.Py_ssize_t) -> cython.int:
        slot = self.index.find_slot(self.buckets[position], cython.address(self.keys[position]))
        if not slot:
            if self.index.size == self.index.capacity:
                self.evict_slot(packet.time)
            slot = self.index.insert_key(self.buckets[position], cython.address(self.keys[position]))
        self.connections.track_packet(slot, packet, self.is_reversed[position])
        return self.update_flow(slot, packet, self.is_reversed[position])

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def prefetch_slot(self, slot: cython.int) -> cython.int:
        prefetch_range(cython.address(self.slots[slot]), cython.sizeof(FlowSlot))
        prefetch(cython.address(self.queues.queue_ids[slot]))
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def get_releasable_slot(self, queue: cython.int, now: cython.longlong) -> cython.int:
        """A queue of slots without an active flow may take a sixteenth of the table."""
        is_over_limit: cython.bint = self.queues.lengths[queue] > self.index.capacity // 16
        slot: cython.int = self.queues.get_first_expired(queue, MAX_TIME_US if is_over_limit else now)
        return slot

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def update_flow(
        self, slot: cython.int, packet: cython.pointer[Packet], is_reversed: cython.bint
    ) -> cython.int:
        stats = cython.address(self.slots[slot].flow_stats)
        if self.queues.queue_ids[slot] == ACTIVE_QUEUE:
            if packet.time - stats.start <= ACTIVE_TIMEOUT_US:
                update_flow_stats(stats, packet, is_reversed)
                if packet.flags & FIN:
                    self.export_flow(slot, ENDED_QUEUE, packet.time)
                return 0
            self.export_flow(slot, TIMED_OUT_QUEUE, packet.time)
        inherits_direction: cython.bint = self.queues.queue_ids[slot] == TIMED_OUT_QUEUE
        reset_flow_stats(stats, packet, stats.is_reversed if inherits_direction else is_reversed)
        self.queues.schedule_slot(ACTIVE_QUEUE, slot, packet.time + ACTIVE_TIMEOUT_US)
        self.flow_count += 1
        return 0

    @cython.cfunc
    def export_flow(self, slot: cython.int, queue: cython.int, now: cython.longlong) -> cython.void:
        self.output.append_flow(cython.address(self.slots[slot]), now)
        self.queues.schedule_slot(queue, slot, now + ACTIVE_TIMEOUT_US)

    @cython.cfunc
    def release_slot(self, slot: cython.int, now: cython.longlong) -> cython.void:
        if self.queues.queue_ids[slot] == ACTIVE_QUEUE:
            self.export_flow(slot, ENDED_QUEUE, now)
        self.connections.release_slot(slot, now)
        self.queues.remove_slot(slot)
        self.index.remove_slot(slot)

    @cython.cfunc
    def evict_slot(self, now: cython.longlong) -> cython.void:
        """Established connections are evicted last, so that a flood cannot displace them."""
        slot = self.queues.get_first(TIMED_OUT_QUEUE) or self.queues.get_first(ENDED_QUEUE)
        if not slot:
            slot = self.connections.get_eviction_candidate() or self.queues.get_first(ACTIVE_QUEUE)
            self.eviction_count += 1
            if queue := self.connections.queues.queue_ids[slot]:
                self.prefetch_slot(self.connections.queues.peek_ahead(queue, 12))
                prefetch_removals(self.index, self.connections.queues, queue)
        self.release_slot(slot, now)


@cython.cfunc
@cython.exceptval(check=False)
def reset_flow_stats(
    stats: cython.pointer[FlowStats], packet: cython.pointer[Packet], is_reversed: cython.bint
) -> cython.void:
    """The first packet counts as forward, even when the direction is inherited."""
    memset(stats, 0, cython.sizeof(FlowStats))
    stats.is_reversed, stats.start = is_reversed, packet.time
    stats.first_payload_length, stats.first_flags = packet.payload_length, packet.flags
    stats.first_window, stats.last_backward_window = get_window(packet), -1
    stats.forward_header_bytes = stats.min_forward_header = packet.header_length
    add_sample(cython.address(stats.forward_sizes), packet.payload_length)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def update_flow_stats(
    stats: cython.pointer[FlowStats], packet: cython.pointer[Packet], is_reversed: cython.bint
) -> cython.void:
    offset: cython.int = cython.cast(cython.int, packet.time - stats.start)
    previous_offset: cython.int = stats.iat.sum
    add_sample(cython.address(stats.iat), offset - previous_offset)
    if offset - previous_offset > IDLE_THRESHOLD_US and not packet.flags & FIN:
        if previous_offset > stats.active_start_offset:
            add_sample(cython.address(stats.active_times), previous_offset - stats.active_start_offset)
        add_sample(cython.address(stats.idle_times), offset - previous_offset)
        stats.active_start_offset = offset
    # CICFlowMeter compares only addresses, so between two ports of one host every packet is forward.
    source, destination = cython.address(packet.key.source), cython.address(packet.key.destination)
    if is_reversed == stats.is_reversed or is_same_address(source, destination):
        add_sample(cython.address(stats.forward_sizes), packet.payload_length)
        add_sample(cython.address(stats.forward_iat), offset - stats.forward_iat.sum)
        stats.forward_header_bytes += packet.header_length
        stats.min_forward_header = min(stats.min_forward_header, packet.header_length)
        stats.forward_data_packets += packet.payload_length > 0
    else:
        if stats.backward_sizes.count:
            add_sample(cython.address(stats.backward_iat), offset - stats.last_backward_offset)
        add_sample(cython.address(stats.backward_sizes), packet.payload_length)
        stats.backward_header_bytes += packet.header_length
        stats.last_backward_offset, stats.last_backward_window = offset, get_window(packet)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def get_window(packet: cython.pointer[Packet]) -> cython.int:
    window: cython.int = packet.window
    return window if packet.key.protocol == TCP else -1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def add_sample(stats: cython.pointer[RunningStats], value: cython.longlong) -> cython.void:
    stats.minimum = min(stats.minimum, value) if stats.count else value
    stats.maximum = max(stats.maximum, value)
    stats.count += 1
    stats.sum += value
    stats.sum_of_squares += value * value
