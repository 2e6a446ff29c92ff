"""Count a packet once, although it crosses several monitored interfaces."""

import cython
import numpy as np
from cython.cimports.flowwarden.containers.lru_index import LruIndex
from cython.cimports.flowwarden.decode.event_pool import PROTOCOL_MASK, EventPool
from cython.cimports.flowwarden.schema.records import SECOND_US, FlowKey, Int32View, Int64View, PacketView

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.schema.arrays import Records
from flowwarden.settings.schema import MAX_INTERFACES

# A packet may be queued this long between two interfaces.
WINDOW_US = cython.declare(cython.longlong, SECOND_US)
# Each slot has one count for each interface, and then their maximum.
MAXIMUM_COLUMN = cython.declare(cython.int, MAX_INTERFACES)
_CAPACITY = 16384


@cython.final
@cython.cclass
class Deduplicator:
    """Identical packets count as often as any one interface saw them, so retransmissions are kept."""

    dropped_count = cython.declare(cython.longlong, visibility="readonly")
    event_pool: EventPool
    index: LruIndex
    last_seen: Int64View
    counts: Int32View

    def __init__(self, event_pool: EventPool) -> None:
        self.event_pool = event_pool
        self.index = LruIndex(_CAPACITY)
        self.last_seen = allocate_lazy_zeros(_CAPACITY + 1, np.int64)
        self.counts = allocate_lazy_zeros((_CAPACITY + 1) * (MAXIMUM_COLUMN + 1), np.int32)

    def remove_duplicates(self, batch: Records, interface_indexes: Int32View) -> Records:
        """Compact `batch`, which is sorted by time, in place."""
        packets: PacketView = batch
        key = cython.declare(FlowKey)
        kept_count: cython.int = 0
        for i in range(len(packets)):
            packet = cython.address(packets[i])
            key = packet.key
            key.source.high ^= cython.cast(cython.ulonglong, packet.fingerprint) << 32 | packet.payload_length
            key.protocol &= PROTOCOL_MASK
            key.protocol |= cython.cast(cython.uint, packet.window) << 16 | packet.flags << 8
            slot = self.index.get_or_insert(cython.address(key))
            row: cython.int = slot * (MAXIMUM_COLUMN + 1)
            if self.index.was_inserted or packet.time - self.last_seen[slot] > WINDOW_US:
                for column in range(MAXIMUM_COLUMN + 1):
                    self.counts[row + column] = 0
            self.last_seen[slot] = packet.time
            self.counts[row + interface_indexes[i]] += 1
            if self.counts[row + interface_indexes[i]] > self.counts[row + MAXIMUM_COLUMN]:
                self.counts[row + MAXIMUM_COLUMN] += 1
                packets[kept_count] = packets[i]
                kept_count += 1
            else:
                self.event_pool.release_events(packet)
        self.dropped_count += len(packets) - kept_count
        return batch[:kept_count]
