"""Merge the rejected logins of all clients of a service, to find guessing from many sources."""

import numpy as np

from flowwarden.common.time_units import SECOND_US
from flowwarden.containers.key_masks import BY_SERVICE
from flowwarden.detectors.classifier.connection_history import AttemptLimiter, ConnectionHistory
from flowwarden.detectors.classifier.rejected_logins import is_rejected_login
from flowwarden.models.sequence_features import SEQUENCE_LENGTH, ConnectionSequences
from flowwarden.schema.arrays import Column, Records
from flowwarden.schema.records import CONNECTION_RECORD

_CLIENTS_PER_SERVICE = 8
_MAX_UNREPORTED_RECORDS = 256
# The typing errors of a service's own users are fewer and slower than this.
_MIN_SEQUENCE_LENGTH = 12
_MAX_MEAN_GAP_US = 45 * SECOND_US


class ServiceHistory:
    """Takes three connections at most from each client, so a sequence always has several sources."""

    def __init__(self, capacity: int) -> None:
        self._limiter = AttemptLimiter(capacity)
        self._history = ConnectionHistory(max(capacity // _CLIENTS_PER_SERVICE, 16), BY_SERVICE)
        self._unreported = np.empty(0, CONNECTION_RECORD)

    @property
    def eviction_count(self) -> int:
        return int(self._history.eviction_count)

    def add_records(self, records: Records) -> tuple[Column, ConnectionSequences] | None:
        """As `ConnectionHistory.add_records`, but return None if there is no sequence to score."""
        candidates = np.flatnonzero(is_rejected_login(records["stats"]))
        if not len(candidates):
            return None
        candidates = candidates[self._limiter.select_records(records[candidates])]
        selected = records[candidates]
        self._unreported = np.concatenate([self._unreported[-_MAX_UNREPORTED_RECORDS:], selected])
        indexes, (stats, lengths) = self._history.add_records(selected)
        is_fast = np.ptp(stats["start"], axis=1) <= (lengths - 1) * _MAX_MEAN_GAP_US
        if not (is_scored := is_fast & (lengths >= _MIN_SEQUENCE_LENGTH)).any():
            return None
        return candidates[indexes[is_scored]], ConnectionSequences(stats[is_scored], lengths[is_scored])

    def pop_records(self, key: np.void, now_us: int) -> Records:
        """Remove and return the recent records of `key`'s service, whose sources a report names."""
        keys, ages_us = self._unreported["key"], now_us - self._unreported["time"]
        is_match = (
            (keys["destination"] == key["destination"])
            & (keys["destination_port"] == key["destination_port"])
            & (ages_us >= 0)
            & (ages_us <= SEQUENCE_LENGTH * _MAX_MEAN_GAP_US)
        )
        matches: Records = self._unreported[is_match]
        self._unreported = self._unreported[~is_match]
        return matches
