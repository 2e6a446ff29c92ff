"""Read the packets of one open interface, with monotonic times, and estimate its ring buffer's load."""

from collections import deque

from flowwarden.capture.dispatch_callback import DispatchBuffer
from flowwarden.capture.libpcap import BLOCK_BYTES, BLOCK_TIMEOUT_SECONDS, PcapHandle
from flowwarden.capture.wall_clock import WallClock
from flowwarden.common.time_units import SECOND_US, get_monotonic_us
from flowwarden.decode.decoder import Decoder
from flowwarden.schema.arrays import Records
from flowwarden.settings.schema import CaptureSettings

NO_END_US = 2**62
# An empty ring buffer may still have an open block, which the kernel's timer retires on its second expiry.
MAX_DELIVERY_DELAY_US = int(2.5 * BLOCK_TIMEOUT_SECONDS * SECOND_US)
TARGET_RING_UTILIZATION = 0.08
"""A busy ring buffer may fill to this fraction between two reads."""
_MAX_QUEUED_PACKETS = 2**18
_BATCH_PACKETS_PER_MEGABYTE, _MIN_BATCH_PACKETS, _MAX_BATCH_PACKETS = 256, 2048, 32768
_FRAME_OVERHEAD_BYTES = 88  # in the ring buffer
_RATE_INTERVAL_US = 20_000
_BUSY_BYTE_RATE = 2 * BLOCK_BYTES / BLOCK_TIMEOUT_SECONDS
# A burst of a million packets a second during such a delay fills a third of the ring buffer.
_POLL_DELAY_SECONDS_PER_MEGABYTE, _MAX_POLL_DELAY_SECONDS = 0.0012, 0.2


class InterfaceReader:
    """Returns the packets from `start_us` to `end_us`, so that one reader can take over from another."""

    def __init__(
        self, name: str, index: int, settings: CaptureSettings, decoder: Decoder, clock: WallClock
    ) -> None:
        self.name, self.index = name, index
        self.watermark_us = self._rate_start_us = get_monotonic_us()
        """Every packet before this time has been read."""
        self.start_us, self.end_us = 0, NO_END_US
        self.handle = PcapHandle(name, settings)
        megabytes = settings.buffer_megabytes
        batch_size = min(max(megabytes * _BATCH_PACKETS_PER_MEGABYTE, _MIN_BATCH_PACKETS), _MAX_BATCH_PACKETS)
        self._buffer = DispatchBuffer(batch_size, self.handle.link_type, index, decoder, clock)
        self.is_drained = True
        self.ring_utilization = 0.0
        self.queue: deque[Records] = deque()
        """Batches that wait to be merged with those of other interfaces."""
        self._ring_bytes = megabytes << 20
        self._ring_seconds = self._ring_bytes / BLOCK_BYTES * BLOCK_TIMEOUT_SECONDS
        self._max_poll_delay = min(megabytes * _POLL_DELAY_SECONDS_PER_MEGABYTE, _MAX_POLL_DELAY_SECONDS)
        self._queued_count = self._consumed_count = self._rate_bytes = self._bytes_since_stats = 0
        self._byte_rate = 0.0

    @property
    def should_read(self) -> bool:
        return self.watermark_us < self.end_us and self._queued_count < _MAX_QUEUED_PACKETS

    @property
    def poll_delay_seconds(self) -> float:
        """A busy ring buffer is read less often, because each wakeup starts with cold caches."""
        if self._byte_rate <= _BUSY_BYTE_RATE:
            return 0
        return min(self._max_poll_delay, TARGET_RING_UTILIZATION * self._ring_bytes / self._byte_rate)

    @property
    def seconds_to_overflow(self) -> float:
        return (1 - self.ring_utilization) * min(
            self._ring_seconds, self._ring_bytes / (self._byte_rate or 1)
        )

    def read_packets(self) -> Records:
        """The result is valid until the next call."""
        now_us, buffer = get_monotonic_us(), self._buffer
        buffer.start_batch(self.watermark_us, self.start_us, self.end_us)
        self.is_drained = self.handle.dispatch_frames(buffer)
        self.watermark_us = max(self.watermark_us, buffer.last_time_us)
        if self.is_drained:
            self.watermark_us = max(self.watermark_us, now_us - MAX_DELIVERY_DELAY_US)
        byte_count = buffer.captured_bytes + _FRAME_OVERHEAD_BYTES * buffer.frame_count
        self._update_load(buffer.frame_count, byte_count, now_us)
        return buffer.get_packets()

    def enqueue_packets(self, packets: Records) -> None:
        if len(packets):
            self.queue.append(packets.copy())
            self._queued_count += len(packets)

    def dequeue_packets(self, until_us: int) -> list[Records]:
        batches = []
        while self.queue and self.queue[0]["time"][0] <= until_us:
            batch = self.queue.popleft()
            end = int((batch["time"] > until_us).argmax()) or len(batch)
            if end < len(batch):
                self.queue.appendleft(batch[end:])
            batches.append(batch[:end])
            self._queued_count -= end
        return batches

    def _update_load(self, frame_count: int, byte_count: int, now_us: int) -> None:
        self._consumed_count += frame_count
        self._rate_bytes += byte_count
        self._bytes_since_stats += byte_count
        # The rate uses packet times, because reads come in bursts.
        if (elapsed_us := self.watermark_us - self._rate_start_us) >= _RATE_INTERVAL_US:
            self._byte_rate = self._rate_bytes * SECOND_US / elapsed_us
            self._rate_start_us, self._rate_bytes = self.watermark_us, 0
        if self.is_drained:
            self.ring_utilization = 0.0
            # libpcap discards some frames, such as the loopback's second copies, and `pcap_stats` is slow.
            if self._bytes_since_stats > self._ring_bytes // 32:
                self._consumed_count, self._bytes_since_stats = self._get_received_count(), 0
        else:
            backlog_bytes = (self._get_received_count() - self._consumed_count) * byte_count / frame_count
            backlog_seconds = (now_us - self.watermark_us) / SECOND_US
            utilization = max(backlog_bytes / self._ring_bytes, backlog_seconds / self._ring_seconds)
            self.ring_utilization = min(utilization, 1)

    def _get_received_count(self) -> int:
        stats = self.handle.get_stats()
        return stats.received - stats.dropped
