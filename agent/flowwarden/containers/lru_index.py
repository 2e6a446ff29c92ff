"""A hash index over masked flow keys, with least-recently-used eviction."""

import cython
import numpy as np
from cython.cimports.flowwarden.containers.hash_index import HashIndex
from cython.cimports.flowwarden.containers.prefetching import prefetch_removals
from cython.cimports.flowwarden.containers.timer_queues import TimerQueues
from cython.cimports.flowwarden.containers.word_hash import hash_words
from cython.cimports.flowwarden.schema.records import FlowKey

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.containers.key_masks import HOST_BITS, KeyMask
from flowwarden.schema.records import FLOW_KEY, HASH_ENTRY

PROBATIONARY = cython.declare(cython.int, 1)
PROTECTED = cython.declare(cython.int, 2)
_GHOSTS_PER_SLOT, _MAX_GHOSTS = 16, 2**16


@cython.final
@cython.cclass
class LruIndex:
    """A segmented LRU: keys that were used once are evicted first, so a burst of new keys spares the rest.

    An evicted key leaves a 16-bit hash, its ghost. A key that returns is protected at once, so a slow
    attacker stays in the table even if its first event was evicted.
    """

    def __init__(self, capacity: int, key_mask: KeyMask = ()) -> None:
        self.index = HashIndex(allocate_lazy_zeros(capacity + 1, HASH_ENTRY))
        self.segments = TimerQueues(capacity)
        self.ghosts = allocate_lazy_zeros(min(_GHOSTS_PER_SLOT * capacity, _MAX_GHOSTS), np.uint16)
        self.masked_key = np.zeros(1, FLOW_KEY)
        self.masks = masks = np.full((2, FLOW_KEY.itemsize // 8), 2**64 - 1, np.ulonglong)  # IPv4, IPv6
        for field in key_mask:
            if field == HOST_BITS:
                masks.view(FLOW_KEY)["destination"]["low"] = [[2**64 - 256], [0]]
            else:
                masks.view(FLOW_KEY)[field] = 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def find_slot(self, key: cython.pointer[cython.const[FlowKey]]) -> cython.int:
        # Whole words, because loading a word that was just stored in parts defeats store forwarding.
        key_words = cython.cast(cython.p_ulonglong, key)
        masked_key = cython.address(self.masked_key[0])
        masked_words = cython.cast(cython.p_ulonglong, masked_key)
        mask = cython.address(self.masks[cython.cast(cython.int, key.destination.high != 0), 0])
        # Successive events often have the same key, which then needs no hash.
        latest_slot: cython.int = self.segments.items[PROTECTED, max(self.segments.tails[PROTECTED] - 1, 0)]
        latest_words = cython.cast(cython.p_ulonglong, cython.address(self.index.entries[latest_slot].key))
        difference: cython.ulonglong = not latest_slot
        for word in range(cython.sizeof(FlowKey) // 8):
            masked_words[word] = key_words[word] & mask[word]
            difference |= masked_words[word] ^ latest_words[word]
        if not difference:
            return latest_slot
        self.bucket = self.index.get_bucket(masked_key)
        slot: cython.int = self.index.find_slot(self.bucket, masked_key)
        return slot

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def get_or_insert(self, key: cython.pointer[cython.const[FlowKey]]) -> cython.int:
        """Return the key's slot. If `was_inserted` is then true, the caller must reset the slot's value.

        If `was_evicted` is also true, that value belonged to the key that was just evicted.
        """
        self.index.grow_buckets()
        slot: cython.int = self.find_slot(key)
        self.was_inserted, self.was_evicted = not slot, False
        segment: cython.int = PROBATIONARY if self.was_inserted else PROTECTED
        if self.was_inserted:
            masked_key = cython.address(self.masked_key[0])
            if self.index.size == self.index.capacity:
                ghost = hash_ghost(masked_key)
                if self.ghosts[(ghost >> 16) % len(self.ghosts)] == ghost & 0xFFFF:
                    segment = PROTECTED
                self.evict_slot()
            slot = self.index.insert_key(self.bucket, masked_key)
        self.segments.push_slot(segment, slot)
        return slot

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def evict_slot(self) -> cython.int:
        is_mostly_new: cython.bint = self.segments.lengths[PROBATIONARY] > self.index.capacity // 2
        segment: cython.int = PROBATIONARY if is_mostly_new else PROTECTED
        slot: cython.int = self.segments.get_first(segment)
        prefetch_removals(self.index, self.segments, segment)
        ghost = hash_ghost(cython.address(self.index.entries[slot].key))
        self.ghosts[(ghost >> 16) % len(self.ghosts)] = ghost & 0xFFFF
        self.was_evicted = True
        self.index.remove_slot(slot)
        return slot


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def hash_ghost(key: cython.pointer[FlowKey]) -> cython.ulonglong:
    """A collision costs only one ghost."""
    key_hash: cython.ulonglong = hash_words(key, cython.sizeof(FlowKey))
    return key_hash >> 24
