"""Hold the protocol events of packets that are on their way from the decoder to the flow table.

A packet carries a handle to its events, so they follow it through every merge, sort and time correction.
"""

import cython
import numpy as np
from cython.cimports.cpython.mem import PyMem_Free, PyMem_Malloc
from cython.cimports.flowwarden.decode.event_list import EventList
from cython.cimports.flowwarden.decode.event_pool import EVENTS_ONLY, HANDLE_SHIFT, PROTOCOL_MASK
from cython.cimports.flowwarden.schema.records import Packet, prefetch_range
from cython.cimports.libc.string import memcpy

# More than the packets that the merge of capture files can hold.
HANDLE_COUNT = cython.declare(cython.int, 1 << (32 - HANDLE_SHIFT))


@cython.final
@cython.cclass
class EventPool:
    """Whoever discards a packet must release its events. Beyond `max_bytes`, new events are dropped.

    An entry is the address of an `EventList`, or else the next free handle, negated.
    """

    def __init__(self) -> None:
        self.entries = np.zeros(1024, np.int64)
        self.free_handle = self.max_handle = self.byte_count = self.dropped_count = 0
        self.max_bytes = 2**62

    def __dealloc__(self) -> None:
        for handle in range(1, self.max_handle + 1):
            if self.entries[handle] > 0:
                PyMem_Free(cython.cast(cython.p_void, cython.cast(cython.Py_ssize_t, self.entries[handle])))

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def attach_events(self, packet: cython.pointer[Packet], events: cython.pointer[EventList]) -> cython.int:
        size: cython.int = cython.sizeof(cython.int) + events.size
        handle: cython.int = self.free_handle or self.max_handle + 1
        if handle == len(self.entries):
            self.entries = np.concatenate([self.entries, np.zeros(handle, np.int64)])
        has_capacity: cython.bint = handle < HANDLE_COUNT and self.byte_count + size <= self.max_bytes
        copy = PyMem_Malloc(size) if has_capacity else cython.NULL
        if not copy:
            self.dropped_count += 1
            return 0
        memcpy(copy, events, size)
        self.free_handle, self.max_handle = -self.entries[handle], max(self.max_handle, handle)
        self.entries[handle] = cython.cast(cython.Py_ssize_t, copy)
        self.byte_count += size
        packet.key.protocol |= cython.cast(cython.uint, handle) << HANDLE_SHIFT
        return 0

    @cython.cfunc
    def get_events(self, packet: cython.pointer[Packet]) -> cython.pointer[EventList]:
        entry: cython.Py_ssize_t = self.entries[packet.key.protocol >> HANDLE_SHIFT]
        if entry <= 0:
            raise KeyError("the packet's events were released, or belong to another decoder")
        return cython.cast(cython.pointer[EventList], entry)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def prefetch_events(self, packet: cython.pointer[Packet]) -> cython.int:
        entry: cython.Py_ssize_t = self.entries[packet.key.protocol >> HANDLE_SHIFT]
        prefetch_range(cython.cast(cython.p_void, entry), 112)  # most lists are no longer
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def release_events(self, packet: cython.pointer[Packet]) -> cython.int:
        handle: cython.int = packet.key.protocol >> HANDLE_SHIFT
        if handle:
            events = self.get_events(packet)
            self.byte_count -= cython.sizeof(cython.int) + events.size
            PyMem_Free(events)
            self.entries[handle], self.free_handle = -self.free_handle, handle
            packet.key.protocol &= PROTOCOL_MASK | EVENTS_ONLY
        return 0
