"""Lazy allocation, and tuning of the C allocator."""

import ctypes
import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_HUGE_PAGE_BYTES = 2 << 20


def allocate_lazy_zeros(
    shape: int | tuple[int, ...], dtype: DTypeLike, uses_huge_pages: bool = False
) -> NDArray[Any]:
    """Return zeros whose pages become resident on first write. `np.zeros` does so only for huge arrays.

    `uses_huge_pages` saves TLB misses in a table that fills from its start. It applies after the first
    2 MiB, so that a nearly empty table stays small.
    """
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = mmap.mmap(-1, byte_count, mmap.MAP_PRIVATE)
    if uses_huge_pages and byte_count > _HUGE_PAGE_BYTES:
        with suppress(OSError):  # a kernel without transparent huge pages
            memory.madvise(mmap.MADV_HUGEPAGE, _HUGE_PAGE_BYTES)
    return np.ndarray(shape, dtype, memory)


def retain_heap_memory() -> None:
    """By default, glibc unmaps each batch's temporary arrays, and the kernel zeroes them again."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 8 << 20)


def release_free_memory() -> None:
    ctypes.CDLL(None).malloc_trim(0)
