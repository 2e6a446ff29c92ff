"""The independent signs of one deviation, measured against its device's baseline."""

from typing import NamedTuple, Self

import numpy as np

from flowwarden.common.time_units import SECOND_US
from flowwarden.detectors.baseline.thresholds import MIN_STEADY_INTERVALS
from flowwarden.site.baselines.records import MIN_VARIED_PEER_COUNT

_SETTLED_SECONDS = 48 * 3600
"""A device that has had few peers for this long is not excused by a sudden variety."""
_MIN_CASUAL_PEER_COUNT = 7
"""With this many recent peers and no regular one, a device is used by a person, and has no routine."""
_MAX_RECONNECTIONS = 2
_WEB_PORTS = (80, 443)
_MIN_UPLOAD_RATIO = 4
_MIN_DOWNLOAD_RATIO, _MIN_DOWNLOAD_BYTES = 10, 100_000


class Signs(NamedTuple):
    is_new_peer: bool
    is_local: bool
    is_named: bool
    is_unresolved: bool
    """DNS did not name the peer, though it named most of the device's other peers."""
    is_infrastructure: bool
    is_web: bool
    is_answered: bool
    is_download: bool
    has_new_service: bool
    has_varied_peers: bool
    unusual_count: int
    unusual_weight: float
    """The number of unusual records, decaying within an hour."""
    familiar_count: int
    connection_count: int
    contact_count: int
    active_seconds: float
    open_seconds: float
    dialogue_seconds: float
    steady_count: int
    steady_seconds: float
    interval_seconds: float
    heartbeat_seconds: float
    upload_bytes: float
    """Within about an hour. It is 0 unless far more was sent than received."""
    peak_upload_bytes: float
    observed_seconds: float
    """Before the deviation."""
    known_peer_count: int

    @classmethod
    def from_rows(cls, deviation: np.void, baseline: np.void, has_regular_peer: bool) -> Self:
        sent_bytes, is_named = float(deviation["recent_sent_bytes"]), bool(deviation["is_named"])
        is_varied_now = baseline["new_peer_count"] >= MIN_VARIED_PEER_COUNT
        is_casual = not has_regular_peer and baseline["new_peer_count"] >= _MIN_CASUAL_PEER_COUNT
        min_download_bytes = max(_MIN_DOWNLOAD_BYTES, _MIN_DOWNLOAD_RATIO * deviation["sent_bytes"])
        return cls(
            is_new_peer=bool(deviation["is_new_peer"]),
            is_local=bool(deviation["is_local"]),
            is_named=is_named,
            is_unresolved=bool(
                not is_named and 2 * baseline["named_peer_count"] > baseline["known_peer_count"]
            ),
            is_infrastructure=bool(deviation["is_infrastructure"]),
            is_web=int(deviation["key"]["destination_port"]) in _WEB_PORTS,
            is_answered=bool(deviation["answered_count"]),
            is_download=bool(deviation["received_bytes"] > min_download_bytes),
            has_new_service=bool(deviation["has_new_service"]),
            has_varied_peers=bool(
                deviation["had_varied_peers"]
                or is_casual
                or (is_varied_now and baseline["clock"] < _SETTLED_SECONDS)
            ),
            unusual_count=int(deviation["unusual_count"]),
            unusual_weight=float(deviation["unusual_weight"]),
            familiar_count=int(deviation["familiar_count"]),
            connection_count=int(deviation["connection_count"]),
            contact_count=int(deviation["contact_count"]),
            active_seconds=max(int(deviation["last_activity_us"] - deviation["first_us"]), 0) / SECOND_US,
            open_seconds=float(deviation["max_open_seconds"]),
            dialogue_seconds=float(deviation["max_dialogue_seconds"]),
            steady_count=int(deviation["steady_count"]),
            steady_seconds=float(deviation["steady_seconds"]),
            interval_seconds=float(deviation["interval_seconds"]),
            heartbeat_seconds=float(deviation["heartbeat_seconds"]),
            upload_bytes=sent_bytes
            if sent_bytes > _MIN_UPLOAD_RATIO * deviation["recent_received_bytes"]
            else 0,
            peak_upload_bytes=float(baseline["peak_upload"]),
            observed_seconds=float(deviation["first_clock"]),
            known_peer_count=int(baseline["known_peer_count"]),
        )

    @property
    def is_unlike(self) -> bool:
        """Most of the records are unlike the exemplars."""
        return self.unusual_count > self.familiar_count

    @property
    def is_obscure(self) -> bool:
        """A bare outside address, on a port that neither this device nor a captive portal uses."""
        return self.has_new_service and not (
            self.is_named or self.is_local or self.is_infrastructure or self.is_web
        )

    @property
    def is_replacement(self) -> bool:
        """It may be the device's usual traffic. A long connection's start is unlike the rest of it."""
        is_usual = not self.is_unlike or self.connection_count <= _MAX_RECONNECTIONS
        return self.is_answered and is_usual and not self.has_new_service

    @property
    def is_steady(self) -> bool:
        """The steady run is long, or else holds nearly all contacts so far."""
        is_whole = self.steady_count >= 2 and self.steady_count + 2 >= self.contact_count
        return is_whole or self.steady_count >= max(MIN_STEADY_INTERVALS, min(self.contact_count // 2, 10))
