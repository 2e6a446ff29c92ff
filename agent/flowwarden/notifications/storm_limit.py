"""Limit the rate of incident messages, so that a storm becomes digests."""

from collections import deque

from flowwarden.schema.families import Severity

MAX_MESSAGES = 5
WINDOW_SECONDS = 600


class StormLimit:
    def __init__(self) -> None:
        self._deliveries: deque[tuple[float, Severity]] = deque()

    def count_available(self, severity: Severity, now_seconds: float) -> int:
        """Return how many messages may go now. One that is worse than all recent ones never waits."""
        while self._deliveries and now_seconds - self._deliveries[0][0] >= WINDOW_SECONDS:
            self._deliveries.popleft()
        is_worse = all(severity < recent for _, recent in self._deliveries)
        return max(MAX_MESSAGES - len(self._deliveries), int(is_worse))

    def record_delivery(self, severity: Severity, now_seconds: float, is_digest: bool) -> None:
        """A digest uses up the whole window, so a long storm gives one message in each."""
        self._deliveries.extend([(now_seconds, severity)] * (MAX_MESSAGES if is_digest else 1))
