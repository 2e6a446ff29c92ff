"""A bounded table of C structs, which a flood of forged keys cannot flush."""

import cython
import numpy as np
from cython.cimports.flowwarden.containers.lru_index import LruIndex
from cython.cimports.flowwarden.containers.word_hash import hash_words, mix_word
from cython.cimports.flowwarden.detectors.lan.records import TokenBucket, take_token
from cython.cimports.flowwarden.schema.records import FlowKey
from cython.cimports.libc.string import memset

from flowwarden.common.memory import allocate_lazy_zeros

MAX_INSERTIONS_PER_SECOND = cython.declare(cython.double, 256)
FINGERPRINT_COUNT = cython.declare(cython.ulonglong, 1 << 19)


@cython.final
@cython.cclass
class RecordTable:
    """During a flood of new keys, a key is stored only at its second use, which forged keys seldom have.

    A pointer to a record is valid until the next `get_or_insert`.
    """

    def __init__(self, capacity: int, record_size: int) -> None:
        self.index, self.record_size, self.eviction_count = LruIndex(capacity), record_size, 0
        self.records = allocate_lazy_zeros((capacity + 1) * record_size, np.uint8)
        self.fingerprints = allocate_lazy_zeros(FINGERPRINT_COUNT, np.uint8)
        self.insertions = TokenBucket(refill_time=0, spent_tokens=0)

    @cython.cfunc
    def find_record(self, key: FlowKey) -> cython.p_void:
        """Return NULL for an unknown key."""
        slot: cython.int = self.index.find_slot(cython.address(key)) if self.index.index.size else 0
        return self.get_record(slot) if slot else cython.NULL

    @cython.cfunc
    def get_or_insert(self, key: FlowKey, now: cython.longlong) -> cython.p_void:
        """Set `slot` and `was_inserted`. A new record is all zeros. If it is not stored, `slot` is 0."""
        if self.index.find_slot(cython.address(key)) or self.admit_key(cython.address(key), now):
            self.slot = self.index.get_or_insert(cython.address(key))
            self.was_inserted = self.index.was_inserted
            self.eviction_count += self.index.was_evicted
        else:
            self.slot, self.was_inserted = 0, True
            self.eviction_count += 1
        record = self.get_record(self.slot)
        if self.was_inserted:
            memset(record, 0, self.record_size)
        return record

    @cython.cfunc
    def get_record(self, slot: cython.int) -> cython.p_void:
        return cython.address(self.records[slot * self.record_size])

    @cython.cfunc
    def admit_key(self, key: cython.pointer[FlowKey], now: cython.longlong) -> cython.bint:
        burst: cython.double = self.index.index.capacity // 2
        if take_token(cython.address(self.insertions), now, MAX_INSERTIONS_PER_SECOND, burst):
            return True
        state = mix_word(hash_words(key, cython.sizeof(FlowKey)), 0)
        stored = cython.address(self.fingerprints[(state >> 32) % FINGERPRINT_COUNT])
        fingerprint: cython.int = (state >> 56) or 1
        is_repeated: cython.bint = stored[0] == fingerprint
        stored[0] = fingerprint
        return is_repeated
