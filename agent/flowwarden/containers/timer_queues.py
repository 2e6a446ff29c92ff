"""FIFO queues of slot numbers, with optional deadlines."""

import cython
import numpy as np
from cython.cimports.flowwarden.schema.records import prefetch

from flowwarden.common.memory import allocate_lazy_zeros

MIN_GAPS_TO_COMPACT = cython.declare(cython.int, 64)


@cython.final
@cython.cclass
class TimerQueues:
    """Up to three queues, numbered from 1. A slot is in at most one, and can be removed from any position.

    Each queue is an array with gaps, because a linked list would cost a cache miss at every step.
    """

    def __init__(self, capacity: int) -> None:
        self.heads, self.tails, self.lengths = [0] * 4, [0] * 4, [0] * 4
        self.items = allocate_lazy_zeros((4, capacity + capacity // 2 + MIN_GAPS_TO_COMPACT + 1), np.intc)
        self.positions = allocate_lazy_zeros(capacity + 1, np.int32)
        self.deadlines = allocate_lazy_zeros(capacity + 1, np.longlong)
        self.queue_ids = allocate_lazy_zeros(capacity + 1, np.uint8)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def push_slot(self, queue: cython.int, slot: cython.int) -> cython.int:
        if self.queue_ids[slot] == queue and self.positions[slot] == self.tails[queue] - 1:
            return 0
        self.remove_slot(slot)
        if self.tails[queue] - self.lengths[queue] > self.lengths[queue] // 2 + MIN_GAPS_TO_COMPACT:
            self.compact_queue(queue)
        self.items[queue, self.tails[queue]] = slot
        self.queue_ids[slot], self.positions[slot] = queue, self.tails[queue]
        self.tails[queue] += 1
        self.lengths[queue] += 1
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def schedule_slot(self, queue: cython.int, slot: cython.int, deadline: cython.longlong) -> cython.int:
        """A queue stays sorted by deadline as long as all its slots have the same timeout."""
        self.deadlines[slot] = deadline
        return self.push_slot(queue, slot)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def remove_slot(self, slot: cython.int) -> cython.int:
        if queue := self.queue_ids[slot]:
            self.items[queue, self.positions[slot]] = self.queue_ids[slot] = 0
            self.lengths[queue] -= 1
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def get_first(self, queue: cython.int) -> cython.int:
        if not self.lengths[queue]:
            return 0
        while not self.items[queue, self.heads[queue]]:
            self.heads[queue] += 1
        slot: cython.int = self.items[queue, self.heads[queue]]
        return slot

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def get_first_expired(self, queue: cython.int, now: cython.longlong) -> cython.int:
        slot = self.get_first(queue)
        return slot if slot and self.deadlines[slot] < now else 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def peek_ahead(self, queue: cython.int, distance: cython.int) -> cython.int:
        """Return a slot about `distance` positions behind the head, for the caller to prefetch."""
        position: cython.int = self.heads[queue] + distance
        end: cython.int = min(self.tails[queue], self.heads[queue] + 2 * distance)
        while position < end and not self.items[queue, position]:
            position += 1
        slot: cython.int = self.items[queue, position] if position < self.tails[queue] else 0
        prefetch(cython.address(self.positions[slot]))
        prefetch(cython.address(self.deadlines[slot]))
        return slot

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def compact_queue(self, queue: cython.int) -> cython.int:
        length: cython.int = 0
        for position in range(self.heads[queue], self.tails[queue]):
            slot = self.items[queue, position]
            self.items[queue, length], self.positions[slot] = slot, length
            length += slot != 0
        self.heads[queue], self.tails[queue] = 0, length
        return 0
