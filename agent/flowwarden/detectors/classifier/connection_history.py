"""Keep the last connections between each client and service, and decide when to score them."""

import cython
import numpy as np
from cython.cimports.flowwarden.containers.lru_index import LruIndex
from cython.cimports.flowwarden.schema.records import (
    SECOND_US,
    ByteView,
    ConnectionRecordView,
    ConnectionStats,
    ConnectionStatsMatrix,
    ConnectionStatsView,
    FlowKey,
    Int64View,
)

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.containers.key_masks import BY_SOURCE_AND_SERVICE, KeyMask
from flowwarden.detectors.classifier.rejected_logins import is_possible_rejection
from flowwarden.models.sequence_features import SEQUENCE_LENGTH, ConnectionSequences, build_sequences
from flowwarden.schema.arrays import Column, Records
from flowwarden.schema.records import CONNECTION_STATS

MIN_SEQUENCE_LENGTH = 4
FIRST_SCORING_COUNT = cython.declare(cython.int, MIN_SEQUENCE_LENGTH)
RING_SIZE = cython.declare(cython.int, SEQUENCE_LENGTH)
HISTORY_TIMEOUT_US = cython.declare(cython.longlong, 900 * SECOND_US)
# Beyond this many connections, a history is scored less often, and at most once in this interval.
LONG_HISTORY_COUNT = cython.declare(cython.int, 96)
MIN_SCORING_INTERVAL_US = cython.declare(cython.longlong, SECOND_US // 2)


def select_first_records(records: Records) -> Records:
    """Return the records that a history holds: the first of each TCP connection whose handshake was seen."""
    if not len(records):
        return records
    indexes = np.flatnonzero(records["has_handshake"])
    first_records: Records = records.take(indexes[records["record_index"][indexes] == 0])
    return first_records


@cython.final
@cython.cclass
class ConnectionHistory:
    """Most clients connect once, so a client gets a ring buffer only with its second connection.

    Clients with rejected logins have a reserved part of the ring buffers, so that other traffic cannot evict
    a slow guesser between two of its attempts.
    """

    eviction_count = cython.declare(cython.longlong, visibility="readonly")
    """Of the clients that were evicted before their timeout."""
    first_index: LruIndex
    first_stats: ConnectionStatsView
    index: LruIndex
    reserved_index: LruIndex
    reserved_offset: cython.int
    ring_buffers: ConnectionStatsMatrix
    connection_counts: Int64View
    last_seen: Int64View
    next_scoring_counts: Int64View
    last_scored: Int64View

    def __init__(self, capacity: int, key_mask: KeyMask = BY_SOURCE_AND_SERVICE) -> None:
        self.first_index = LruIndex(capacity, key_mask)
        self.first_stats = allocate_lazy_zeros(capacity + 1, CONNECTION_STATS)
        self.index, self.reserved_index = LruIndex(capacity // 2, key_mask), LruIndex(capacity // 4, key_mask)
        self.reserved_offset, slot_count = capacity // 2, capacity // 2 + capacity // 4 + 1
        self.ring_buffers = allocate_lazy_zeros((slot_count, SEQUENCE_LENGTH), CONNECTION_STATS)
        self.connection_counts, self.last_seen, self.next_scoring_counts, self.last_scored = (
            allocate_lazy_zeros((4, slot_count), np.longlong)
        )

    def add_records(self, record_array: Records) -> tuple[Column, ConnectionSequences]:
        """Return the sequences to score, and for each the index of the record that completed it.

        `record_array` is a result of `select_first_records`.
        """
        records: ConnectionRecordView = record_array
        needs_reserved_slot: ByteView = is_possible_rejection(record_array["stats"]).view(np.uint8)
        stats_array = np.empty((len(records) // 8 + 1, SEQUENCE_LENGTH), CONNECTION_STATS)
        index_array, length_array = np.empty((2, len(records)), np.longlong)
        stats: ConnectionStatsMatrix = stats_array
        indexes: Int64View = index_array
        lengths: Int64View = length_array
        count: cython.int = 0
        for i in range(len(records)):
            key, now = cython.address(records[i].key), records[i].time
            slot = self.find_history(key, now)
            if needs_reserved_slot[i] and slot <= self.reserved_offset:
                slot = self.reserve_history(key, slot, now)
            elif not slot and not (slot := self.start_history(key, cython.address(records[i].stats))):
                continue
            self.ring_buffers[slot, self.connection_counts[slot] % RING_SIZE] = records[i].stats
            self.connection_counts[slot] += 1
            self.last_seen[slot] = now
            if self.schedule_scoring(slot, now, records[i].stats.message_count):
                if count == len(stats):  # `concatenate` would copy each record field by field
                    stats = stats_array = stats_array.take(np.arange(2 * count), axis=0, mode="wrap")
                for step in range(RING_SIZE):
                    stats[count, step] = self.ring_buffers[slot, step]
                indexes[count], lengths[count] = i, min(self.connection_counts[slot], RING_SIZE)
                count += 1
        return index_array[:count], build_sequences(stats_array[:count], length_array[:count])

    @cython.cfunc
    def find_history(self, key: cython.pointer[FlowKey], now: cython.longlong) -> cython.int:
        """Return the slot of the client's history, or 0 if it has none or that has timed out."""
        slot: cython.int = self.reserved_index.find_slot(key)
        if slot and now - self.last_seen[self.reserved_offset + slot] <= HISTORY_TIMEOUT_US:
            slot = self.reserved_offset + self.reserved_index.get_or_insert(key)
        elif (slot := self.index.find_slot(key)) and now - self.last_seen[slot] <= HISTORY_TIMEOUT_US:
            self.index.get_or_insert(key)
        else:
            slot = 0
        return slot

    @cython.cfunc
    def reserve_history(
        self, key: cython.pointer[FlowKey], old_slot: cython.int, now: cython.longlong
    ) -> cython.int:
        """Return a reserved slot that holds the client's previous connections. `old_slot` may be 0."""
        slot: cython.int = self.reserved_offset + self.reserved_index.get_or_insert(key)
        self.count_eviction(self.last_seen[slot], now)
        self.connection_counts[slot], self.next_scoring_counts[slot] = 0, FIRST_SCORING_COUNT
        if old_slot:
            for step in range(RING_SIZE):
                self.ring_buffers[slot, step] = self.ring_buffers[old_slot, step]
            self.connection_counts[slot] = self.connection_counts[old_slot]
            self.next_scoring_counts[slot] = self.next_scoring_counts[old_slot]
            self.last_scored[slot] = self.last_scored[old_slot]
        elif first_slot := self.first_index.find_slot(key):
            self.ring_buffers[slot, 0] = self.first_stats[first_slot]
            self.connection_counts[slot] = now - self.first_stats[first_slot].start <= HISTORY_TIMEOUT_US
        return slot

    @cython.cfunc
    def start_history(
        self, key: cython.pointer[FlowKey], stats: cython.pointer[ConnectionStats]
    ) -> cython.int:
        """Return a slot that holds the client's previous connection, or 0 if this is its first."""
        previous = cython.address(self.first_stats[self.first_index.get_or_insert(key)])
        slot: cython.int = 0
        if self.first_index.was_inserted:
            self.count_eviction(previous.start, stats.start)
        elif stats.start - previous.start <= HISTORY_TIMEOUT_US:
            slot = self.index.get_or_insert(key)
            self.count_eviction(self.last_seen[slot], stats.start)
            self.ring_buffers[slot, 0], self.connection_counts[slot] = previous[0], 1
            self.next_scoring_counts[slot] = FIRST_SCORING_COUNT
        previous[0] = stats[0]
        return slot

    @cython.cfunc
    def count_eviction(self, last_seen: cython.longlong, now: cython.longlong) -> cython.void:
        """`last_seen` is that of a reused slot's previous client, and 0 for an unused slot."""
        self.eviction_count += last_seen != 0 and now - last_seen <= HISTORY_TIMEOUT_US

    @cython.cfunc
    def schedule_scoring(
        self, slot: cython.int, now: cython.longlong, message_count: cython.int
    ) -> cython.bint:
        """Return whether to score the history now. The interval grows with the history's length.

        Connections of one request each are common and uninformative, so they need a full ring buffer.
        """
        count = self.connection_counts[slot]
        if count < self.next_scoring_counts[slot] or (count < RING_SIZE and message_count <= 2):
            return False
        if count > LONG_HISTORY_COUNT and now - self.last_scored[slot] < MIN_SCORING_INTERVAL_US:
            return False
        interval = 2 if count < 8 else 4 if count < RING_SIZE else 8 if count < LONG_HISTORY_COUNT else 16
        self.next_scoring_counts[slot], self.last_scored[slot] = count + interval, now
        return True


@cython.final
@cython.cclass
class AttemptLimiter:
    """Selects each client's first few connections, which are too few for its own history to be scored."""

    index: LruIndex
    counts: Int64View
    last_seen: Int64View

    def __init__(self, capacity: int) -> None:
        self.index = LruIndex(capacity, BY_SOURCE_AND_SERVICE)
        self.counts, self.last_seen = allocate_lazy_zeros((2, capacity + 1), np.longlong)

    def select_records(self, records: ConnectionRecordView) -> Column:
        """Return the indexes of the selected records."""
        index_array = np.empty(len(records), np.longlong)
        indexes: Int64View = index_array
        count: cython.int = 0
        for i in range(len(records)):
            slot = self.index.get_or_insert(cython.address(records[i].key))
            if self.index.was_inserted or records[i].time - self.last_seen[slot] > HISTORY_TIMEOUT_US:
                self.counts[slot] = 0
            self.counts[slot] += 1
            self.last_seen[slot], indexes[count] = records[i].time, i
            count += self.counts[slot] < FIRST_SCORING_COUNT
        return index_array[:count]
