"""Merge streams of packets by time. A stream is opened only when the merge reaches its start."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from flowwarden.schema.arrays import Records
from flowwarden.schema.records import PACKET

MAX_OPEN_STREAMS = 256


class Heartbeat(NamedTuple):
    """The estimated capture time of a live stream that is idle."""

    time_us: int


type PacketStream = Iterator[Records | Heartbeat]
"""No batch is empty, and the consumer owns each."""


class _Cursor:
    """The unconsumed part of a stream's current batch."""

    def __init__(self, stream: PacketStream) -> None:
        self._stream = stream
        self.fetch_batch()

    def fetch_batch(self) -> None:
        item = next(self._stream, None)
        self.is_exhausted, self.is_idle = item is None, isinstance(item, Heartbeat)
        self.packets = item if isinstance(item, np.ndarray) else np.empty(0, PACKET)
        # The running maximum is the sort key, so that packets keep their order within a stream.
        self.keys = np.maximum.accumulate(self.packets["time"])
        self.end_us = item.time_us if isinstance(item, Heartbeat) else int(self.keys[-1:].sum())

    def take_packets(self, end_us: int) -> tuple[Records, Records]:
        """Consume the packets up to `end_us`, and return them with their sort keys."""
        count = self.keys.searchsorted(end_us, "right")
        taken = self.packets[:count], self.keys[:count]
        self.packets, self.keys = self.packets[count:], self.keys[count:]
        return taken


def merge_streams(
    streams: Iterable[tuple[int, PacketStream]], on_limit: Callable[[], None] = lambda: None
) -> PacketStream:
    """Take each stream with its start time. Call `on_limit` whenever MAX_OPEN_STREAMS delays a stream."""
    waiting = deque(sorted(streams, key=lambda entry: entry[0]))
    cursors: list[_Cursor] = []
    while (cursors := [cursor for cursor in cursors if not cursor.is_exhausted]) or waiting:
        earliest = min(cursors, key=lambda cursor: cursor.end_us, default=None)
        if earliest is None or (waiting and waiting[0][0] < earliest.end_us):
            if earliest is None or len(cursors) < MAX_OPEN_STREAMS:
                cursors.append(_Cursor(waiting.popleft()[1]))
                continue
            on_limit()
        parts = [part for cursor in cursors if len((part := cursor.take_packets(earliest.end_us))[0])]
        if len(parts) == 1:
            yield parts[0][0]
        elif parts:
            packets, keys = map(np.concatenate, zip(*parts, strict=True))
            yield packets.take(keys.argsort(kind="stable"))
        if earliest.is_idle:
            yield Heartbeat(earliest.end_us)
        earliest.fetch_batch()
