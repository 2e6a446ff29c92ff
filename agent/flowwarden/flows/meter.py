"""Packets with wall-clock times in, event batches out."""

from collections.abc import Callable, Iterator

from flowwarden.common.time_units import SECOND_US
from flowwarden.decode.decoder import Decoder
from flowwarden.flows.batch_buffer import BatchBuffer
from flowwarden.flows.packet_clock import PacketClock
from flowwarden.flows.table import FlowTable
from flowwarden.schema.arrays import Records
from flowwarden.schema.events import EventBatch

# The site's state is updated once for each batch, and must be current for the batch's records.
MAX_BATCH_SPAN_US = 300 * SECOND_US
_NO_LIMIT_US = 2**62


class FlowMeter:
    """Each method is a generator that the caller must exhaust. The table pauses while a batch is in use.

    With the `decoder` of its packets, batches have protocol events and span at most MAX_BATCH_SPAN_US.
    """

    def __init__(self, capacity: int, decoder: Decoder | None = None, requests_only: bool = False) -> None:
        if decoder:
            decoder.enable_events()
        self._max_span_us = MAX_BATCH_SPAN_US if decoder else _NO_LIMIT_US
        self._batch_end_us = 0
        self.clock = PacketClock()
        self._buffer = BatchBuffer(requests_only, decoder.event_pool if decoder else None)
        self.table = FlowTable(capacity, self._buffer)

    def add_packets(self, packets: Records) -> Iterator[EventBatch]:
        """Yield only the batches that are full, or have reached their time limit."""
        self.clock.convert_timestamps(packets)
        while len(packets):
            self._batch_end_us = self._batch_end_us or int(packets["time"][0]) + self._max_span_us
            is_before_end = self.clock.now_us < self._batch_end_us
            count = len(packets) if is_before_end else packets["time"].searchsorted(self._batch_end_us)
            if count:
                packets = packets[self.table.add_packets(packets[:count]) :]
                if self._buffer.is_full:
                    yield self._flush_batch()
            else:
                yield from self._end_batch(self._batch_end_us)
                if (next_time_us := int(packets["time"][0])) >= self._batch_end_us:
                    yield from self._end_batch(next_time_us)  # one batch covers all of a long gap

    def advance_time(self, wall_time_us: int | None = None) -> Iterator[EventBatch]:
        """Expire flows, whether or not packets have arrived, and yield everything that is buffered."""
        if wall_time_us is not None:
            self.clock.advance_time(wall_time_us)
        yield from self._end_batch(self.clock.now_us)

    def flush_flows(self) -> Iterator[EventBatch]:
        """End every flow and connection, and yield everything that is buffered."""
        yield from self._run_to_completion(self.table.expire_flows, self.clock.now_us)
        yield from self._run_to_completion(self.table.release_all, self.clock.now_us)
        yield self._flush_batch()

    def _end_batch(self, now_us: int) -> Iterator[EventBatch]:
        yield from self._run_to_completion(self.table.expire_flows, now_us)
        yield self._flush_batch()

    def _run_to_completion(self, operation: Callable[[int], None], now_us: int) -> Iterator[EventBatch]:
        operation(now_us)
        while self._buffer.is_full:
            yield self._flush_batch()
            operation(now_us)

    def _flush_batch(self) -> EventBatch:
        self._batch_end_us = self.table.watermark_us and self.table.watermark_us + self._max_span_us
        return self._buffer.flush_batch(self.table.watermark_us)
