"""A chained hash table from flow keys to slot numbers."""

import os

import cython
import numpy as np
from cython.cimports.flowwarden.schema.records import FlowKey, HashEntryView, is_same_address

from flowwarden.common.memory import allocate_lazy_zeros

_INITIAL_BUCKET_BITS = 12  # a table with few keys then stays in the CPU cache


@cython.final
@cython.cclass
class HashIndex:
    """The hash has a random seed, so that an attacker cannot craft collisions.

    Slot numbers do not depend on the seed, so results are reproducible.
    """

    def __init__(self, entries: HashEntryView) -> None:
        capacity = len(entries) - 1
        bucket_bits = (4 * capacity - 1).bit_length()
        self.capacity, self.size, self.free_list = capacity, 0, 0
        self.shift = 64 - min(bucket_bits, _INITIAL_BUCKET_BITS)
        self.entries = entries
        self.buckets = allocate_lazy_zeros(1 << bucket_bits, np.int32)
        self.hash_seed = np.frombuffer(os.urandom(80), np.uint64).tolist()

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def grow_buckets(self) -> cython.int:
        """Double the buckets in use while the load factor exceeds 1/4. That changes every key's bucket."""
        while 4 * self.size > 1 << (64 - self.shift):
            bucket_count: cython.int = 1 << (64 - self.shift)
            self.shift -= 1
            # In descending order, because each bucket splits into two with higher indexes.
            for old_bucket in range(bucket_count - 1, -1, -1):
                slot: cython.int = self.buckets[old_bucket]
                self.buckets[old_bucket] = 0
                while slot:
                    entry = cython.address(self.entries[slot])
                    next_slot = entry.next
                    self.link_slot(self.get_bucket(cython.address(entry.key)), slot)
                    slot = next_slot
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def get_bucket(self, key: cython.pointer[cython.const[FlowKey]]) -> cython.int:
        # Thorup's pair-multiply-shift is universal; the final round separates runs of similar keys.
        words: cython.p_uint = cython.cast(cython.p_uint, key)
        total: cython.ulonglong = 0
        i: cython.int
        for i in range(0, 10, 2):
            total += (self.hash_seed[i] + words[i + 1]) * (self.hash_seed[i + 1] + words[i])
        total = (total ^ (total >> 32)) * (self.hash_seed[0] | 1)
        return cython.cast(cython.int, total >> self.shift)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def find_slot(self, bucket: cython.int, key: cython.pointer[cython.const[FlowKey]]) -> cython.int:
        slot: cython.int = self.buckets[bucket]
        while slot:
            stored = cython.address(self.entries[slot].key)
            if (
                stored.source_port == key.source_port
                and stored.destination_port == key.destination_port
                and stored.protocol == key.protocol
                and is_same_address(cython.address(stored.source), cython.address(key.source))
                and is_same_address(cython.address(stored.destination), cython.address(key.destination))
            ):
                break
            slot = self.entries[slot].next
        return slot

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def insert_key(self, bucket: cython.int, key: cython.pointer[cython.const[FlowKey]]) -> cython.int:
        """Return the slot of a new key. `size` must be less than `capacity`."""
        self.size += 1
        slot: cython.int = self.free_list or self.size
        entry = cython.address(self.entries[slot])
        if self.free_list:  # reading an untouched page before writing it would cost a second page fault
            self.free_list = entry.next
        entry.key = key[0]
        return self.link_slot(bucket, slot)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def link_slot(self, bucket: cython.int, slot: cython.int) -> cython.int:
        self.entries[slot].bucket, self.entries[slot].next = bucket, self.buckets[bucket]
        self.buckets[bucket] = slot
        return slot

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def remove_slot(self, slot: cython.int) -> cython.int:
        entry = cython.address(self.entries[slot])
        link = cython.address(self.buckets[entry.bucket])
        while link[0] != slot:
            link = cython.address(self.entries[link[0]].next)
        link[0] = entry.next
        entry.next, self.free_list = self.free_list, slot
        self.size -= 1
        return 0
