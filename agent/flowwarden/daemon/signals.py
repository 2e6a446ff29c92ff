"""Turn signals into flags that the event loop checks between two batches."""

import os
import signal
from contextlib import suppress
from types import FrameType


class SignalFlags:
    def __init__(self) -> None:
        self.should_stop = self.should_reload = False
        self._read_descriptor, write_descriptor = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_descriptor, warn_on_full_buffer=False)
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(signal_number, self._handle_signal)

    def fileno(self) -> int:
        """Readable from a signal until `clear_wakeup`."""
        return self._read_descriptor

    def clear_wakeup(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._read_descriptor, 4096)

    def _handle_signal(self, signal_number: int, _: FrameType | None) -> None:
        if signal_number == signal.SIGHUP:
            self.should_reload = True
        else:
            self.should_stop = True
