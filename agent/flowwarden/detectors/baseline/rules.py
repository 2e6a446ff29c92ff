"""Which combinations of signs are a finding. No rule rests on one sign alone."""

from enum import Enum, auto
from typing import NamedTuple

from flowwarden.detectors.baseline.signatures import BEACON, UNUSUAL_TRAFFIC, UPLOAD
from flowwarden.detectors.baseline.signs import Signs
from flowwarden.detectors.baseline.thresholds import (
    MIN_STEADY_INTERVALS,
    MIN_UPLOAD_BYTES,
    MIN_VARIED_STEADY_SECONDS,
    MIN_VARIED_UPLOAD_BYTES,
)
from flowwarden.schema.signatures import Signature

_PEAK_UPLOAD_FACTOR = 3
_MIN_UNLIKE_UPLOAD_BYTES = 1_000_000
_MIN_CONTACTS = 3
_LONG_RUN_INTERVALS, _LONG_RUN_SECONDS, _LONG_RUN_MAX_INTERVAL_SECONDS = 8, 600, 3600

# A weight of 2.5 takes 3 unusual records within about 20 minutes, and one of 5.5 takes 6.
_NEW_PEER_WEIGHT, _NEW_PEER_SECONDS, _MIN_DIALOGUE_SECONDS = 2.5, 25, 10
_KNOWN_PEER_WEIGHT, _KNOWN_PEER_SESSION_WEIGHT, _KNOWN_PEER_SESSION_SECONDS = 5.5, 4.5, 300
_KNOWN_PEER_UPLOAD_FACTOR = 10
_DAY_SECONDS = 86400


class Condition(Enum):
    """What a match requires of the device's usual traffic, if an outage or a move could explain it."""

    NONE = auto()
    NOT_INTERRUPTED = auto()
    CONTINUING = auto()
    """A device without a regular peer never meets this."""


class Match(NamedTuple):
    signature: Signature
    condition: Condition


def match_rules(signs: Signs) -> Match | None:
    if signs.is_local and (signs.has_varied_peers or not signs.has_new_service):
        return None
    if signs.has_varied_peers:
        return _match_varied_device(signs) if signs.is_new_peer else None
    if not signs.is_new_peer:
        return _match_known_peer(signs)
    match = _match_new_peer(signs)
    # A device without regular outside traffic may be a phone, whose apps look for local devices.
    return match._replace(condition=Condition.CONTINUING) if match and signs.is_local else match


def is_large_upload(signs: Signs) -> bool:
    min_bytes = MIN_VARIED_UPLOAD_BYTES if signs.has_varied_peers else MIN_UPLOAD_BYTES
    return signs.upload_bytes >= max(min_bytes, _PEAK_UPLOAD_FACTOR * signs.peak_upload_bytes)


def _match_new_peer(signs: Signs) -> Match | None:
    # Fallback resolvers and retries are what an outage brings.
    is_doubtful = signs.is_infrastructure or not signs.is_answered
    condition = Condition.NOT_INTERRUPTED if is_doubtful else Condition.NONE
    if is_large_upload(signs) or (signs.is_unlike and signs.upload_bytes >= _MIN_UNLIKE_UPLOAD_BYTES):
        return Match(UPLOAD, condition)
    signature = _select_signature(signs)
    is_long_run = signs.steady_count >= _LONG_RUN_INTERVALS and signs.steady_seconds >= _LONG_RUN_SECONDS
    if signs.is_local and signs.contact_count >= _MIN_CONTACTS and not is_long_run:
        return None  # an app that sets up or controls a device
    if signs.is_unlike and signs.steady_count >= MIN_STEADY_INTERVALS:
        return Match(signature, condition)
    if signs.is_answered:
        is_lasting = signs.active_seconds >= _NEW_PEER_SECONDS
        is_repeated = signs.is_unlike and signs.unusual_weight >= _NEW_PEER_WEIGHT
        if is_repeated and is_lasting:
            return Match(signature, Condition.NOT_INTERRUPTED if signs.is_replacement else condition)
        is_dialogue = signs.dialogue_seconds >= _MIN_DIALOGUE_SECONDS and not signs.is_download
        is_recurring = signs.contact_count >= _MIN_CONTACTS or signs.heartbeat_seconds
        if (
            (signs.is_unlike and is_dialogue)
            or (is_repeated and signs.open_seconds >= _NEW_PEER_SECONDS)
            or (signs.has_new_service and is_lasting and is_recurring)
        ):
            return Match(signature, Condition.NOT_INTERRUPTED)
    if is_long_run and signs.interval_seconds <= _LONG_RUN_MAX_INTERVAL_SECONDS:
        return Match(BEACON, Condition.NOT_INTERRUPTED if signs.is_answered else Condition.CONTINUING)
    return None


def _match_known_peer(signs: Signs) -> Match | None:
    # A nightly backup is usual only once a whole day has been observed.
    min_upload_bytes = max(_MIN_UNLIKE_UPLOAD_BYTES, _KNOWN_PEER_UPLOAD_FACTOR * signs.peak_upload_bytes)
    if signs.upload_bytes >= min_upload_bytes and signs.observed_seconds >= _DAY_SECONDS:
        return Match(UPLOAD, Condition.NOT_INTERRUPTED)
    is_repeated = signs.unusual_weight >= _KNOWN_PEER_WEIGHT and signs.contact_count >= _MIN_CONTACTS
    if is_repeated or (signs.is_steady and signs.steady_count > MIN_STEADY_INTERVALS):
        return Match(_select_signature(signs), Condition.NOT_INTERRUPTED)
    is_long_session = signs.active_seconds >= _KNOWN_PEER_SESSION_SECONDS
    if is_long_session and signs.unusual_weight >= _KNOWN_PEER_SESSION_WEIGHT:
        return Match(_select_signature(signs), Condition.CONTINUING)
    return None


def _match_varied_device(signs: Signs) -> Match | None:
    """Such a device's connections are as varied as its peers, so only hours or gigabytes count."""
    if is_large_upload(signs):
        return Match(UPLOAD, Condition.NONE)
    min_seconds = MIN_VARIED_STEADY_SECONDS * (1 if signs.is_unresolved or signs.has_new_service else 2)
    is_long_run = signs.steady_count >= _LONG_RUN_INTERVALS and signs.steady_seconds >= min_seconds
    is_long_session = (
        signs.has_new_service and signs.heartbeat_seconds and signs.active_seconds >= 2 * min_seconds
    )
    if (is_long_run or is_long_session) and not signs.is_infrastructure:
        return Match(BEACON, Condition.NONE if signs.is_answered else Condition.CONTINUING)
    return None


def _select_signature(signs: Signs) -> Signature:
    return BEACON if signs.is_steady or signs.heartbeat_seconds else UNUSUAL_TRAFFIC
