"""Collect the flow table's output until a batch is full."""

import cython
from cython.cimports.flowwarden.decode.event_list import EventSegment
from cython.cimports.flowwarden.decode.event_pool import HANDLE_SHIFT, EventPool
from cython.cimports.flowwarden.flows.batch_buffer import EventArrays
from cython.cimports.flowwarden.schema.records import (
    ACCEPTED,
    UNSOLICITED_REPLY,
    ConnectionEvent,
    FlowSlot,
    Packet,
    copy_key,
    get_totals,
)
from cython.cimports.libc.string import memcpy, memset

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.schema.events import EventBatch
from flowwarden.schema.protocol_events import EVENT_DTYPES, ProtocolEvents
from flowwarden.schema.records import CONNECTION_EVENT, CONNECTION_RECORD, FLOW_RECORD, NESTED_FLOW_RECORD

# The flow table and the models evict each other from the CPU cache, so large batches cost least.
BATCH_FLOW_COUNT = 5120
# More records of one type than one packet or one expired slot can add to a full buffer.
HEADROOM = cython.declare(cython.int, 16)
MAX_INT32 = cython.declare(cython.longlong, 2**31 - 1)


@cython.final
@cython.cclass
class BatchBuffer:
    """Once `is_full` is set, the producer must return after its current packet or slot.

    With `requests_only`, it discards the flows that are not requests, which are about half.
    """

    def __init__(self, requests_only: bool, event_pool: EventPool | None) -> None:
        self.arrays = (
            allocate_lazy_zeros(BATCH_FLOW_COUNT + HEADROOM, FLOW_RECORD),
            allocate_lazy_zeros(2 * BATCH_FLOW_COUNT + HEADROOM, CONNECTION_EVENT),
            allocate_lazy_zeros(BATCH_FLOW_COUNT + HEADROOM, CONNECTION_RECORD),
        )
        flows, self.events, self.records = self.arrays
        self.flows = flows.view(NESTED_FLOW_RECORD)
        self.flow_count = self.event_count = self.record_count = 0
        self.is_full, self.requests_only = False, requests_only
        self.event_pool = event_pool
        # Half as many of the large events fit, to limit the batch's memory.
        capacities = [(1 if dtype.itemsize > 128 else 2) * BATCH_FLOW_COUNT for dtype in EVENT_DTYPES]
        self.protocol_arrays = tuple(
            [
                allocate_lazy_zeros(count + HEADROOM, dtype)
                for count, dtype in zip(capacities, EVENT_DTYPES, strict=True)
            ]
        )
        targets = cython.declare(EventArrays)
        i: cython.int
        for i, array in enumerate(self.protocol_arrays):
            target = cython.address(targets[i])
            target.data = cython.cast(cython.p_char, cython.cast(cython.Py_ssize_t, array.ctypes.data))
            target.item_size, target.count, target.capacity = array.itemsize, 0, len(array)
        self.protocol_events = targets

    def flush_batch(self, watermark_us: int) -> EventBatch:
        flows, events, records = self.arrays
        protocol_events = []
        i: cython.int
        for i, array in enumerate(self.protocol_arrays):
            protocol_events.append(array[: self.protocol_events[i].count])
            self.protocol_events[i].count = 0
        batch = EventBatch(
            flows[: self.flow_count],
            events[: self.event_count],
            records[: self.record_count],
            watermark_us,
            ProtocolEvents(*protocol_events),
        )
        self.flow_count = self.event_count = self.record_count = 0
        self.is_full = False
        return batch

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def append_flow(self, slot: cython.pointer[FlowSlot], now: cython.longlong) -> cython.int:
        self.is_full |= self.flow_count + HEADROOM >= len(self.flows)
        flow, stats = cython.address(self.flows[self.flow_count]), cython.address(slot.flow_stats)
        copy_key(cython.address(slot.entry.key), cython.address(flow.key), stats.is_reversed)
        is_from_client: cython.bint = stats.is_reversed == slot.connection.is_client_reversed
        flow.is_request = is_from_client and stats.forward_sizes.sum + stats.backward_sizes.sum > 0
        if flow.is_request or not self.requests_only:
            flow.export_time, flow.stats = now, stats[0]
            self.flow_count += 1
        return 0

    @cython.cfunc
    def append_event(
        self, slot: cython.pointer[FlowSlot], event_type: cython.int, now: cython.longlong
    ) -> cython.pointer[ConnectionEvent]:
        """Return the new event, which describes the slot's connection."""
        self.is_full |= self.event_count + HEADROOM >= len(self.events)
        event, connection = cython.address(self.events[self.event_count]), cython.address(slot.connection)
        self.event_count += 1
        is_from_client: cython.bint = connection.is_opened_by_client or connection.outcome == ACCEPTED
        is_reversed: cython.bint = connection.is_client_reversed == is_from_client
        copy_key(cython.address(slot.entry.key), cython.address(event.key), is_reversed)
        event.key.source_port |= connection.icmp_type_and_code
        event.event_type, event.start, event.time = event_type, connection.stats.start, now
        sent, received = get_totals(connection, is_from_client), get_totals(connection, 1 - is_from_client)
        event.packet_count, event.payload_bytes = min(sent.packet_count, MAX_INT32), sent.payload_bytes
        event.reply_packet_count = min(received.packet_count, MAX_INT32)
        event.reply_bytes = received.payload_bytes
        event.state, event.saw_syn = connection.record_state, connection.saw_syn
        event.stall_percent, event.is_broadcast = connection.stall_percent, connection.is_broadcast
        event.is_reply, event.is_unconfirmed = event_type == UNSOLICITED_REPLY, False
        return event

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def append_protocol_events(self, packet: cython.pointer[Packet]) -> cython.int:
        """Move the packet's events from the pool into the batch, with the packet's time."""
        if not packet.key.protocol >> HANDLE_SHIFT:
            return 0
        if self.event_pool is None:
            raise ValueError("the packet carries protocol events, but the meter was not given its decoder")
        events, segment = self.event_pool.get_events(packet), cython.declare(EventSegment)
        offset: cython.int = 0
        while offset < events.size:
            memcpy(cython.address(segment), events.data + offset, cython.sizeof(segment))
            offset += cython.sizeof(segment)
            array = cython.address(self.protocol_events[segment.event_type])
            if not segment.offset:
                if array.count == array.capacity:
                    raise IndexError("the batch's array of protocol events is full")
                self.is_full |= array.count + HEADROOM >= array.capacity
                array.count += 1
            event = array.data + (array.count - 1) * array.item_size
            memcpy(event + segment.offset, events.data + offset, segment.size)
            if not segment.offset:
                memcpy(event, cython.address(packet.time), cython.sizeof(packet.time))
                memset(event + segment.size, 0, array.item_size - segment.size)
            offset += segment.size
        self.event_pool.release_events(packet)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def append_record(
        self, slot: cython.pointer[FlowSlot], now: cython.longlong, is_final: cython.bint
    ) -> cython.int:
        self.is_full |= self.record_count + HEADROOM >= len(self.records)
        record, connection = cython.address(self.records[self.record_count]), cython.address(slot.connection)
        self.record_count += 1
        copy_key(cython.address(slot.entry.key), cython.address(record.key), connection.is_client_reversed)
        record.server_totals, record.client_totals = connection.server_totals, connection.client_totals
        record.time, record.stats = now, connection.stats
        record.stats.duration = now - record.stats.start
        record.stats.packet_count = record.client_totals.packet_count + record.server_totals.packet_count
        record.record_index, record.state = connection.record_count, connection.record_state
        record.is_final = is_final
        record.has_handshake = connection.saw_syn and connection.outcome == ACCEPTED
        return 0
