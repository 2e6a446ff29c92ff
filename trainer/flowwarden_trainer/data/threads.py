"""A thread pool for Polars and NumPy calls, which release the GIL."""

import os
from collections.abc import Callable, Iterable
from multiprocessing.pool import ThreadPool

_MAX_THREADS = 4


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Results are ordered, so the first invalid item raises. Ctrl-C does not wait for the workers."""
    with ThreadPool(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        return list(pool.imap(function, items))
