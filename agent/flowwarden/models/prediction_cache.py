"""Cache the outputs of a one-step model.

After int8 quantization, many flows have identical inputs: lookups, polls, and nearly all of a flood.
"""

from collections.abc import Callable

import cython
import numpy as np
from cython.cimports.flowwarden.containers.word_hash import hash_words
from cython.cimports.flowwarden.schema.records import Int32View, Int64View, WordMatrix, prefetch

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.schema.arrays import Column, Values

_CACHE_BYTES = 3 * 2**19
_BUCKET_BITS = 16
HASH_SHIFT = cython.declare(cython.int, 64 - _BUCKET_BITS)


@cython.final
@cython.cclass
class PredictionCache:
    """An array of inputs and outputs that is cleared when it is full.

    Its index is direct-mapped, so crafted collisions can only cause cache misses.
    """

    inputs: WordMatrix
    outputs: Values
    buckets: Int32View
    size: cython.int

    def __init__(self, input_count: int, output_count: int) -> None:
        word_count = (input_count + 7) // 8
        capacity = _CACHE_BYTES // (8 * word_count + 4 * output_count)
        self.inputs = allocate_lazy_zeros((capacity, word_count), np.ulonglong)
        self.outputs = allocate_lazy_zeros((capacity, output_count), np.float32)
        self.buckets = allocate_lazy_zeros(2**_BUCKET_BITS, np.int32)

    def get_or_compute(self, rows: Column, compute: Callable[[Column], Values]) -> Values:
        """Return `compute(rows)` for int8 `rows`, calling `compute` only on cache misses."""
        input_count, chunk_size = rows.shape[1], len(self.inputs) // 4
        padded = np.zeros((len(rows), 8 * self.inputs.shape[1]), np.int8)
        padded[:, :input_count] = rows
        outputs = np.empty((len(rows), self.outputs.shape[1]), np.float32)
        for start in range(0, len(rows), chunk_size):
            chunk = padded[start : start + chunk_size]
            if self.size + len(chunk) > len(self.inputs):
                self.size = 0
            indexes, new_size = self.insert_rows(chunk.view(np.ulonglong))
            if new_size > self.size:
                misses = np.asarray(self.inputs)[self.size : new_size].view(np.int8)[:, :input_count]
                self.outputs[self.size : new_size] = compute(misses)
            self.size = new_size  # after `compute`, which KeyboardInterrupt may abort
            outputs[start : start + chunk_size] = self.outputs.take(indexes, axis=0)
        return outputs

    @cython.cfunc
    def insert_rows(self, rows: WordMatrix) -> tuple[Column, int]:
        """Append the missing rows to `inputs`. Return each row's index there, and the new size."""
        buckets: Int64View = np.empty(len(rows), np.longlong)
        indexes: Int64View = np.empty(len(rows), np.longlong)
        size: cython.int = self.size
        for i in range(len(rows)):
            buckets[i] = hash_words(cython.address(rows[i, 0]), 8 * rows.shape[1]) >> HASH_SHIFT
        for i in range(len(rows)):
            prefetch(cython.address(self.buckets[buckets[min(i + 16, len(rows) - 1)]]))
            prefetch(cython.address(self.inputs[self.buckets[buckets[min(i + 8, len(rows) - 1)]], 0]))
            index: cython.int = self.buckets[buckets[i]]
            difference: cython.ulonglong = index >= size
            for word in range(rows.shape[1]):
                difference |= rows[i, word] ^ self.inputs[index, word]
            if difference:
                index = self.buckets[buckets[i]] = size
                size += 1
                for word in range(rows.shape[1]):
                    self.inputs[index, word] = rows[i, word]
            indexes[i] = index
        return np.asarray(indexes), size
