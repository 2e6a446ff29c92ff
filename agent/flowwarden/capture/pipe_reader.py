"""Read a pipe with a timeout. A decompressor cannot resume an interrupted read, so a thread does the read."""

import io
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from queue import Empty, Queue, ShutDown
from threading import Thread

_TIMEOUT_SECONDS = 0.25
_READ_BYTES = 256 * 1024
_MAX_QUEUED_READS = 8

type StreamOpener = Callable[[], AbstractContextManager[io.BufferedIOBase]]


class PipeReader:
    def __init__(self, open_stream: StreamOpener) -> None:
        self._queue: Queue[bytes | Exception] = Queue(_MAX_QUEUED_READS)
        self._unread = memoryview(b"")
        Thread(target=self._fill_queue, args=[open_stream], daemon=True).start()

    def readinto1(self, buffer: memoryview) -> int | None:
        """Return the number of bytes read: 0 at the end of the stream, and None after a timeout."""
        if not self._unread:
            try:
                result = self._queue.get(timeout=_TIMEOUT_SECONDS)
            except Empty:
                return None
            if isinstance(result, Exception):
                raise result
            self._unread = memoryview(result)
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def close(self) -> None:
        """The thread exits when its current read returns."""
        self._queue.shutdown(immediate=True)

    def _fill_queue(self, open_stream: StreamOpener) -> None:
        with suppress(ShutDown):
            try:
                with open_stream() as stream:
                    while data := stream.read1(_READ_BYTES):
                        self._queue.put(data)
                self._queue.put(b"")
            except Exception as error:
                self._queue.put(error)
