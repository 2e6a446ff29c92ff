"""Clients that repeat one rejected login at a slow, steady pace.

Headers cannot distinguish a stale password from slow guessing with padded or hashed passwords. So such a
client is reported once, at low severity, and only if it persists.
"""

from typing import NamedTuple

import numpy as np

from flowwarden.common.time_units import HOUR_US, MINUTE_US, SECOND_US
from flowwarden.detectors.classifier.rejected_logins import is_redis_refusal, is_rejected_login
from flowwarden.models.sequence_features import SEQUENCE_LENGTH, ConnectionSequences
from flowwarden.schema.arrays import Column, Mask, Records

MIN_RETRY_DURATION_US = 15 * MINUTE_US
_MIN_RETRY_COUNT = 8
_MAX_INTERRUPTION_US = 15 * MINUTE_US
_REPORT_TIMEOUT_US = 24 * HOUR_US
_MIN_RETRY_PAUSE_US = 7 * SECOND_US // 10  # many clients reconnect once a second
_MIN_POLLING_PAUSE_US = SECOND_US // 10
# Both fractions leave room for packet loss.
_MIN_IDENTICAL_FRACTION = 0.75
_MIN_REJECTED_FRACTION = 0.5
_MAX_REPEATED_REQUESTS = 3  # a client sends one password at most three times on a connection


def find_steady_retries(
    sequences: ConnectionSequences, ports: Column, is_guessing: Mask
) -> tuple[Mask, Mask]:
    """Return the steady sequences, and those of them that show rejected logins.

    `is_guessing` marks the sequences that the model classified as password guessing. Without rejected logins,
    a steady one is polling.
    """
    is_refusal = is_rejected_login(sequences.stats) | is_redis_refusal(sequences.stats, ports[:, None])
    is_rejected = is_refusal.mean(axis=1) >= _MIN_REJECTED_FRACTION
    is_steady = is_guessing | is_rejected
    if is_steady.any():
        stats, lengths = sequences.stats[is_steady], sequences.lengths[is_steady]
        is_single_attempt = stats["client_repeated_sizes"].mean(axis=1) <= _MAX_REPEATED_REQUESTS
        min_pause_us = np.where(is_rejected[is_steady], _MIN_RETRY_PAUSE_US, _MIN_POLLING_PAUSE_US)
        has_pauses = _has_pauses(stats, lengths, min_pause_us)
        is_steady[is_steady] = is_single_attempt & has_pauses & _has_identical_sizes(stats)
    return is_steady, is_steady & is_rejected


def _has_pauses(stats: Records, lengths: Column, min_pause_us: Column) -> Mask:
    """A guesser reconnects at once, or uses several connections at a time."""
    pauses = np.diff(stats["start"], axis=1) - stats["duration"][:, :-1]
    is_pause = (pauses >= min_pause_us[:, None]) & (np.arange(1, SEQUENCE_LENGTH) < lengths[:, None])
    has_pauses: Mask = is_pause.sum(axis=1) >= _MIN_IDENTICAL_FRACTION * (lengths - 1)
    return has_pauses


def _has_identical_sizes(stats: Records) -> Mask:
    """Compare only connections with equal message counts, because a lost packet changes that count."""
    message_counts, client_bytes = stats["message_count"], stats["client"]["payload_bytes"]
    is_comparable = np.triu(message_counts[:, :, None] == message_counts[:, None], 1)
    is_identical = is_comparable & (client_bytes[:, :, None] == client_bytes[:, None])
    is_constant: Mask = is_identical.sum(axis=(1, 2)) >= _MIN_IDENTICAL_FRACTION * is_comparable.sum(
        axis=(1, 2)
    )
    return is_constant


class RetryPeriod(NamedTuple):
    first_seen_us: int
    last_seen_us: int
    connection_count: int
    """Of the connections in scored sequences."""
    is_reported: bool


class RetryTracker:
    def __init__(self, capacity: int) -> None:
        self._capacity, self.eviction_count = capacity, 0
        self._periods: dict[bytes, RetryPeriod] = {}  # least recently seen first

    def add_sequence(self, key: bytes, starts_us: list[int]) -> RetryPeriod | None:
        """Add the connections of a steady sequence. Return the client's period if its report is due."""
        period = self._periods.pop(key, None)
        timeout_us = _REPORT_TIMEOUT_US if period and period.is_reported else _MAX_INTERRUPTION_US
        if not period or starts_us[0] - period.last_seen_us > timeout_us:
            period = RetryPeriod(starts_us[0], starts_us[0] - 1, 0, is_reported=False)
        if len(self._periods) == self._capacity:
            del self._periods[next(iter(self._periods))]
            self.eviction_count += 1
        count = period.connection_count + sum(start > period.last_seen_us for start in starts_us)
        is_due = count >= _MIN_RETRY_COUNT and starts_us[-1] - period.first_seen_us >= MIN_RETRY_DURATION_US
        self._periods[key] = RetryPeriod(period.first_seen_us, starts_us[-1], count, is_due)
        return self._periods[key] if is_due and not period.is_reported else None
