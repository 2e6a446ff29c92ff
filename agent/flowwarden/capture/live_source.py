"""Live packets from any number of interfaces, in order of time. Interfaces may come and go."""

import logging
import select
import socket
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

import numpy as np
from msgspec.structs import replace

from flowwarden.capture.deduplication import Deduplicator
from flowwarden.capture.interface_reader import MAX_DELIVERY_DELAY_US, NO_END_US, InterfaceReader
from flowwarden.capture.interfaces import get_link_state
from flowwarden.capture.libpcap import IncompatibleInterfaceError, InterfaceError, PcapStats, load_library
from flowwarden.capture.wall_clock import WallClock
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.time_units import SECOND_US, get_monotonic_us
from flowwarden.decode.decoder import Decoder
from flowwarden.schema.arrays import Records
from flowwarden.schema.records import PACKET
from flowwarden.settings.schema import MAX_INTERFACES, CaptureSettings

_log = logging.getLogger(__name__)
# Packets wait for the slowest interface, and their protocol events with them.
_MAX_PENDING_EVENT_BYTES = 16 << 20
_NO_PACKETS = np.empty(0, PACKET)
_OPAQUE_PACKET = np.dtype((np.void, PACKET.itemsize))  # NumPy copies structured records field by field


class LiveCapture:
    """Call `read_packets` in a loop, and `check_interfaces` about once a second.

    A packet's time is its monotonic time plus `clock_offset_us`.
    """

    def __init__(self, settings: CaptureSettings, decoder: Decoder) -> None:
        load_library()
        self.interface_errors: dict[str, str] = {}
        """Why each interface cannot be captured now, or an empty string."""
        self.ready_descriptors: list[int] = []
        self._clock, self._deduplicator = WallClock(), Deduplicator(decoder.event_pool)
        decoder.event_pool.max_bytes = _MAX_PENDING_EVENT_BYTES
        self._decoder, self._settings = decoder, CaptureSettings()
        self._readers: list[InterfaceReader] = []
        self._incompatible: dict[str, tuple[int, str]] = {}
        """The index and error of each interface not to retry: an attempt toggles promiscuous mode."""
        self._totals = Counter(PcapStats(0, 0, 0).to_counters() | {"errors": 0})
        self.configure(settings)

    @property
    def clock_offset_us(self) -> int:
        return int(self._clock.offset_us)

    @property
    def watermark_us(self) -> int:
        """The monotonic time before which every packet has been returned."""
        watermarks = (each.watermark_us for each in self._readers if each.watermark_us < each.end_us)
        return min(watermarks, default=get_monotonic_us() - MAX_DELIVERY_DELAY_US)

    @property
    def ring_utilization(self) -> float:
        return max((reader.ring_utilization for reader in self._readers), default=0)

    @property
    def seconds_to_overflow(self) -> float:
        return min((reader.seconds_to_overflow for reader in self._readers), default=float("inf"))

    @property
    def duplicate_count(self) -> int:
        return self._deduplicator.dropped_count

    @property
    def is_open(self) -> bool:
        return bool(self._readers)

    def configure(self, settings: CaptureSettings) -> None:
        """Switch to `settings` without losing or duplicating a packet. An error changes nothing."""
        has_same_options = replace(settings, interfaces=[]) == replace(self._settings, interfaces=[])
        kept = [
            each
            for each in self._get_active_readers()
            if has_same_options and each.name in settings.interfaces
        ]
        opened = []
        with ExitStack() as rollback:
            for name in settings.interfaces:
                if all(reader.name != name for reader in kept):
                    try:
                        opened.append(self._open_reader(name, get_link_state(name)[0], settings))
                    except InterfaceError:
                        continue  # `check_interfaces` reports the error, and retries
                    rollback.callback(opened[-1].handle.close)
            rollback.pop_all()
        now_us = get_monotonic_us()
        for reader in self._get_active_readers():
            reader.end_us = NO_END_US if reader in kept else now_us
        for reader in opened:
            reader.start_us = now_us
        self._readers += opened
        self._incompatible.clear()
        self._settings = settings
        self.interface_errors = {
            name: error for name, error in self.interface_errors.items() if name in settings.interfaces
        }
        self.check_interfaces()

    def stop(self) -> None:
        """While `is_open`, `read_packets` still returns the packets that arrived before this call."""
        self.configure(replace(self._settings, interfaces=[]))

    def check_interfaces(self) -> None:
        self._clock.sample_offset()
        for name in self._settings.interfaces:
            error = self._recover_interface(name)
            if error != self.interface_errors.get(name):
                if not error:
                    _log.info("capturing on %s", name)
                else:
                    available = ", ".join(other for _, other in socket.if_nameindex()[:20])
                    hint = f" (available: {available})" if error == "absent" else ""
                    _log.warning("cannot capture on %s, and will retry: %s%s", name, error, hint)
            self.interface_errors[name] = error

    def read_packets(self, timeout_seconds: float, other_descriptors: Sequence[int] = ()) -> Records:
        """Wait for packets, which are valid until the next call, or for `other_descriptors`.

        `ready_descriptors` then lists those that are readable.
        """
        readers = [reader for reader in self._readers if reader.should_read]
        self._wait_until_readable(readers, timeout_seconds, other_descriptors)
        if len(self._readers) == len(readers) == 1 and not readers[0].queue:
            packets = self._read_interface(readers[0])
        else:
            for reader in readers:
                reader.enqueue_packets(self._read_interface(reader))
            packets = self._merge_queues()
        for reader in [each for each in self._readers if each.watermark_us >= each.end_us and not each.queue]:
            self._close_reader(reader)
        packets["time"] += self._clock.offset_us
        return packets

    def get_counters(self) -> dict[str, int]:
        totals = self._totals.copy()
        for reader in self._readers:
            totals.update(reader.handle.get_stats().to_counters())
        return dict(totals)

    def close(self) -> None:
        for reader in list(self._readers):
            self._close_reader(reader)

    def _get_active_readers(self) -> list[InterfaceReader]:
        return [reader for reader in self._readers if reader.end_us == NO_END_US]

    def _open_reader(self, name: str, index: int, settings: CaptureSettings) -> InterfaceReader:
        return InterfaceReader(name, index, settings, self._decoder, self._clock)

    def _recover_interface(self, name: str) -> str:
        """Return the interface's error. A handle survives a link that goes down, but not a recreated one."""
        index, link_error = get_link_state(name)
        for reader in self._get_active_readers():
            if reader.name == name:
                if reader.index == index:
                    return link_error
                reader.end_us = get_monotonic_us()
        if link_error in ("absent", "down"):
            self._incompatible.pop(name, None)  # the link type can change while the interface is down
            return link_error
        if (previous := self._incompatible.get(name)) and previous[0] == index:
            return previous[1]
        try:
            self._readers.append(self._open_reader(name, index, self._settings))
        except IncompatibleInterfaceError as error:
            self._incompatible[name] = index, str(error)
            return str(error)
        except FlowwardenError as error:
            return str(error)
        return link_error

    def _wait_until_readable(
        self, readers: list[InterfaceReader], timeout_seconds: float, other_descriptors: Sequence[int]
    ) -> None:
        if not all(reader.is_drained for reader in readers):
            timeout_seconds = 0
        elif any(reader.queue or reader.end_us != NO_END_US for reader in self._readers):
            timeout_seconds = min(timeout_seconds, 0.1)
        poll_delay = min(filter(None, (reader.poll_delay_seconds for reader in readers)), default=0)
        if (poll_delay := min(timeout_seconds, poll_delay)) > 0:
            select.select(other_descriptors, [], [], poll_delay)
            timeout_seconds -= poll_delay
        descriptors = [*(reader.handle.fileno() for reader in readers), *other_descriptors]
        self.ready_descriptors = select.select(descriptors, [], [], max(timeout_seconds, 0))[0]

    def _read_interface(self, reader: InterfaceReader) -> Records:
        try:
            return reader.read_packets()
        except InterfaceError:
            self._totals["errors"] += 1
            reader.end_us = reader.watermark_us
            return _NO_PACKETS

    def _merge_queues(self) -> Records:
        watermark_us, names = self.watermark_us, list(dict.fromkeys(each.name for each in self._readers))
        batches = [(each, batch) for each in self._readers for batch in each.dequeue_packets(watermark_us)]
        if not batches:
            return _NO_PACKETS
        packets: Records = np.concatenate([batch.view(_OPAQUE_PACKET) for _, batch in batches]).view(PACKET)
        order = packets["time"].argsort(kind="stable")
        if len(names) == 1:
            return packets.take(order)
        interface_indexes = np.array(
            [names.index(each.name) % MAX_INTERFACES for each, _ in batches], np.int32
        )
        interface_indexes = interface_indexes.repeat([len(batch) for _, batch in batches])
        return self._deduplicator.remove_duplicates(packets.take(order), interface_indexes[order])

    def _close_reader(self, reader: InterfaceReader) -> None:
        self._totals.update(reader.handle.get_stats().to_counters())
        reader.handle.close()
        self._readers.remove(reader)


def capture_packets(
    settings: CaptureSettings, decoder: Decoder, duration_seconds: float
) -> Iterator[Records]:
    """Yield a batch, perhaps empty, at least once a second. Its times ignore steps of the wall clock."""
    with closing(LiveCapture(settings, decoder)) as capture:
        for name, error in capture.interface_errors.items():
            if error:
                raise FlowwardenError(f"cannot capture on {name}: {error}; `ip link` lists the interfaces")
        initial_offset_us, check_time_us = capture.clock_offset_us, get_monotonic_us()
        end_us = check_time_us + int(duration_seconds * SECOND_US)
        while (now_us := get_monotonic_us()) < end_us or capture.is_open:
            if now_us >= end_us:
                capture.stop()
            elif now_us - check_time_us > SECOND_US:
                check_time_us = now_us
                capture.check_interfaces()
            packets = capture.read_packets(min(max((end_us - now_us) / SECOND_US, 0.1), 1))
            packets["time"] += initial_offset_us - capture.clock_offset_us
            yield packets
