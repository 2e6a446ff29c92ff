"""Find password guessing inside one connection, which has no history for the conversation model to score.

The server gives the same refusal from the start of the connection, while the sizes of the client's messages
vary by a few bytes, as the passwords of a word list do.
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from flowwarden.common.time_units import SECOND_US
from flowwarden.detectors.core.base import DetectorContext
from flowwarden.detectors.core.probe_tracker import ProbeTracker
from flowwarden.schema.arrays import Mask, Records
from flowwarden.schema.events import EventBatch
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Endpoints, Finding
from flowwarden.schema.signatures import GroupBy, Signature

SESSION_GUESSING = Signature(
    id_offset=42,
    title="Password guessing in one connection",
    family="brute-force",
    severity=Severity.MEDIUM,
    group_by=GroupBy.SOURCE | GroupBy.DESTINATION,
    count_label="suspect connection records",
)
_MIN_VARIED_REQUESTS = 20
_MIN_DELAYED_VARIED_REQUESTS = 10
# The fractions leave room for packet loss, and for protocols that send the user name separately.
_MIN_REPEATED_FRACTION = 0.6
_MIN_VARIED_FRACTION = 0.25
_TLS_HANDSHAKE_REPLIES = 2
_MIN_CLIENT_HELLO_BYTES = 150
_MAX_DELAYED_PREAMBLE_REPLIES = 6
_MIN_REFUSAL_BYTES, _MAX_DELAYED_REFUSAL_BYTES = 16, 160
_MIN_DELAYED_MESSAGE_US = SECOND_US // 8


class SessionGuessingDetector:
    signatures: ClassVar[tuple[Signature, ...]] = (SESSION_GUESSING,)
    is_sheddable: ClassVar[bool] = False

    def __init__(self, table_capacity: int, probes: ProbeTracker) -> None:
        """A record's statistics are cumulative, so this detector keeps no state."""

    def configure(self, context: DetectorContext) -> None:
        pass

    def process_batch(self, batch: EventBatch) -> list[Finding]:
        records = batch.connection_records
        is_candidate = records["stats"]["varied_request_count"] >= _MIN_DELAYED_VARIED_REQUESTS
        if not is_candidate.any():
            return []
        # Without its handshake, a connection may have begun with a successful login.
        candidates = records[is_candidate & (records["has_handshake"] != 0)]
        return [_build_finding(record) for record in candidates[_is_guessing(candidates["stats"])]]

    def flush_findings(self, now_us: int) -> list[Finding]:
        return []

    def get_counters(self) -> Mapping[str, int]:
        return {}


def _is_guessing(stats: Records) -> Mask:
    repeated_count = stats["repeated_reply_count"]
    is_guessing: Mask = (
        (repeated_count >= _MIN_REPEATED_FRACTION * (stats["message_count"] // 2))
        & (stats["varied_request_count"] >= _MIN_VARIED_FRACTION * repeated_count)
        & (_has_immediate_refusals(stats) | _has_delayed_refusals(stats))
    )
    return is_guessing


def _has_immediate_refusals(stats: Records) -> Mask:
    """A client at work first logs in, and the acknowledgements of its updates are shorter than they are."""
    client, server = stats["client"], stats["server"]
    may_use_tls = client["first_size"] >= _MIN_CLIENT_HELLO_BYTES
    has_refusals: Mask = (
        (stats["varied_request_count"] >= _MIN_VARIED_REQUESTS)
        & (
            stats["preamble_reply_count"]
            <= stats["server_sent_first"] + may_use_tls * _TLS_HANDSHAKE_REPLIES + 1
        )
        & (stats["last_reply_size"] >= _MIN_REFUSAL_BYTES)
        & (server["payload_bytes"] >= client["payload_bytes"])
    )
    return has_refusals


def _has_delayed_refusals(stats: Records) -> Mask:
    """The server sets the pace, by delaying short replies."""
    refusal_size = stats["delayed_reply_size"]
    has_refusals: Mask = (
        (stats["preamble_reply_count"] <= _MAX_DELAYED_PREAMBLE_REPLIES)
        & (refusal_size >= _MIN_REFUSAL_BYTES)
        & (refusal_size <= _MAX_DELAYED_REFUSAL_BYTES)
        & (stats["message_count"] - stats["delayed_reply_number"] <= 4)
        & (stats["duration"] >= stats["message_count"] * np.float32(_MIN_DELAYED_MESSAGE_US))
        & (stats["client"]["max_response_time"] < stats["server"]["max_response_time"])
    )
    return has_refusals


def _build_finding(record: np.void) -> Finding:
    return Finding(
        signature=SESSION_GUESSING,
        endpoints=Endpoints.from_key(record["key"]),
        first_seen_us=int(record["stats"]["start"]),
        last_seen_us=int(record["time"]),
        event_count=1,
        packet_count=int(record["client_totals"]["packet_count"]),
        payload_bytes=int(record["client_totals"]["payload_bytes"]),
        reply_packet_count=int(record["server_totals"]["packet_count"]),
        reply_bytes=int(record["server_totals"]["payload_bytes"]),
    )
