"""The victims of sweeps and the sources of distributed attacks, which a counter's key omits."""

import cython
import numpy as np
from cython.cimports.flowwarden.schema.records import ConnectionEvent

from flowwarden.common.addresses import IPAddress, join_address
from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.schema.signatures import Signature

CAPACITY = cython.declare(cython.int, 4096)
MAX_ADDRESSES_PER_FINDING = cython.declare(cython.int, 64)


@cython.final
@cython.cclass
class AddressLog:
    """A ring buffer that a table's counters share, because few of them ever emit a finding.

    An entry belongs to a counter's slot and to the start of the period that its next finding covers.
    """

    def __init__(self, signature: Signature) -> None:
        self.logs_sources = signature.is_multi_source
        self.is_enabled = signature.is_multi_source or signature.counts_hosts
        self.slots, self.next_index = allocate_lazy_zeros(CAPACITY, np.int32), 0
        self.period_starts = allocate_lazy_zeros(CAPACITY, np.int64)
        self.highs, self.lows = allocate_lazy_zeros((2, CAPACITY), np.uint64)

    @cython.cfunc
    def append_event(
        self, slot: cython.int, event: cython.pointer[ConnectionEvent], period_start: cython.longlong
    ) -> cython.void:
        if not self.is_enabled:
            return
        index = self.next_index
        address = event.key.source if self.logs_sources else event.key.destination
        self.slots[index], self.period_starts[index] = slot, period_start
        self.highs[index], self.lows[index] = address.high, address.low
        self.next_index = (index + 1) % CAPACITY

    @cython.cfunc
    def pop_addresses(self, slot: cython.int, period_start: cython.longlong) -> tuple[IPAddress, ...]:
        """Return the first addresses of the period that are still in the buffer."""
        addresses: list[IPAddress] = []
        offset: cython.int
        for offset in range(CAPACITY if self.is_enabled else 0):
            index: cython.int = (self.next_index + offset) % CAPACITY
            if self.slots[index] == slot and self.period_starts[index] == period_start:
                self.slots[index] = 0
                if len(addresses) < MAX_ADDRESSES_PER_FINDING:
                    addresses.append(join_address(self.highs[index], self.lows[index]))
        return tuple(addresses)
