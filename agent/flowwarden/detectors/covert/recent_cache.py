"""Remember which hashes occurred recently, to count distinct names and addresses."""

import cython
import numpy as np
from cython.cimports.flowwarden.detectors.covert.recent_cache import Hash
from cython.cimports.flowwarden.schema.records import SECOND_US

from flowwarden.common.memory import allocate_lazy_zeros


@cython.final
@cython.cclass
class RecentCache:
    """A direct-mapped cache: a new key replaces the one at its index, so any key may be forgotten early.

    An entry holds a fingerprint, its expiry time in seconds, and a value that is not negative.
    """

    def __init__(self, capacity: int, timeout_seconds: int) -> None:
        """`capacity` is a power of two, up to 65,536."""
        self.entries = allocate_lazy_zeros((capacity, 3), np.uint32)
        self.shift, self.timeout_seconds = 65 - capacity.bit_length(), timeout_seconds

    @cython.cfunc
    @cython.exceptval(-2, check=False)
    def find_value(self, key: Hash, now: cython.longlong) -> cython.int:
        """Return -1 if `key` is absent."""
        entry = cython.address(self.entries[key >> self.shift, 0])
        is_present: cython.bint = (
            entry[0] == cython.cast(cython.uint, key >> 16) and entry[1] > now // SECOND_US
        )
        return cython.cast(cython.int, entry[2]) if is_present else -1

    @cython.cfunc
    @cython.exceptval(-2, check=False)
    def store_value(self, key: Hash, now: cython.longlong, value: cython.int) -> cython.int:
        """Return the previous value, or -1."""
        previous_value: cython.int = self.find_value(key, now)
        entry = cython.address(self.entries[key >> self.shift, 0])
        entry[0], entry[1], entry[2] = key >> 16, now // SECOND_US + self.timeout_seconds, value
        return previous_value

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_key(self, key: Hash, now: cython.longlong) -> cython.bint:
        """Return whether `key` was absent."""
        return bool(self.store_value(key, now, 0) < 0)
