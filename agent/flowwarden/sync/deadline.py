"""A limit on the total duration of a sync's downloads."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from flowwarden.common.errors import FlowwardenError


class DeadlineExceeded(BaseException):
    """Not an `Exception`, which the libraries would catch and retry."""


@contextmanager
def enforce_deadline(timeout_seconds: int) -> Iterator[None]:
    """A socket timeout is not enough: every byte from a slow server restarts it."""

    def handle_alarm(*_: object) -> None:
        raise DeadlineExceeded

    previous_handler = signal.signal(signal.SIGALRM, handle_alarm)
    signal.alarm(timeout_seconds)
    try:
        yield
    except DeadlineExceeded:
        raise FlowwardenError(
            f"the download timed out after {timeout_seconds} s; check the source, or increase --timeout"
        ) from None
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous_handler)
