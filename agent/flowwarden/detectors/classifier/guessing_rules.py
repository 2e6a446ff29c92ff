"""Rules that find or exclude password guessing on protocols that the conversation model has not learned."""

import numpy as np

from flowwarden.common.time_units import SECOND_US
from flowwarden.detectors.classifier.rejected_logins import (
    MAX_UNPADDED_REQUEST_BYTES,
    is_encrypted,
    is_explained_refusal,
    is_rejected_login,
)
from flowwarden.models.sequence_features import SEQUENCE_LENGTH, ConnectionSequences
from flowwarden.schema.arrays import Mask, Records

_MIN_REFUSAL_COUNT = 7  # packet loss, and a tool's empty connections, hide the others
_MIN_DISTINCT_SIZES = 3
_MAX_WORD_LIST_STEP = 4  # Base64
_MAX_SIZE_STEP, _MAX_OUTLIER_COUNT = 8, 2
# A device that reports a reading on a timer also varies its message by a few bytes, but is slower.
_MAX_WORD_LIST_GAP_US = 3 * SECOND_US
_MAX_DELAYED_WORD_LIST_GAP_US = 60 * SECOND_US
_MAX_CONSTANT_SIZE_GAP_US = 7 * SECOND_US // 10  # many clients reconnect once a second
_MAX_CREDENTIAL_BYTES = 320
_MAX_REPEATED_REPLIES = 1  # a worker that polls a queue gets many
_MIN_HTTPS_RESPONSE_BYTES = 80
_MIN_POLL_COUNT = 3
_MIN_POLLING_FRACTION = 0.25
_MIN_TIMER_DURATION_US = 10 * SECOND_US  # a connection this long needs only one repetition
_MAX_SETUP_REQUESTS = 2
_MIN_WEB_REQUEST_BYTES = 64


def find_polling_sequences(sequences: ConnectionSequences) -> Mask:
    """Match connections that repeat one request, too short to hide a password's length in padding."""
    stats = sequences.stats
    varied_count = stats["varied_request_count"]
    min_poll_count = np.where(stats["duration"] >= _MIN_TIMER_DURATION_US, 1, _MIN_POLL_COUNT)
    is_polling = (
        (varied_count <= _MAX_SETUP_REQUESTS)
        & (stats["repeated_reply_count"] >= varied_count + min_poll_count)
        & (stats["last_request_size"] <= MAX_UNPADDED_REQUEST_BYTES)
    )
    is_match: Mask = (is_polling & ~is_rejected_login(stats)).mean(axis=1) >= _MIN_POLLING_FRACTION
    return is_match


def find_one_way_web_sequences(sequences: ConnectionSequences) -> Mask:
    """Match HTTP or TLS without the server's direction, which alone shows whether the requests failed."""
    stats = sequences.stats
    is_match: Mask = ~stats["server"]["segment_count"].any(axis=1) & (
        stats["client"]["first_size"].mean(axis=1) >= _MIN_WEB_REQUEST_BYTES
    )
    return is_match


def find_guessing_sequences(sequences: ConnectionSequences) -> Mask:
    """Match one refusal, repeated for credentials that vary like a word list, or faster than a timer."""
    stats = sequences.stats
    is_rejected = (
        is_rejected_login(stats)
        & ~_may_be_https(stats)
        & (stats["last_request_size"] <= _MAX_CREDENTIAL_BYTES)
        & (stats["repeated_reply_count"] <= _MAX_REPEATED_REPLIES)
    )
    is_refusal = is_rejected | is_explained_refusal(stats)
    is_guessing: Mask = (sequences.lengths == SEQUENCE_LENGTH) & (
        is_refusal.sum(axis=1) >= _MIN_REFUSAL_COUNT
    )
    if is_guessing.any():
        is_guessing[is_guessing] = _match_refusals(
            stats[is_guessing], is_refusal[is_guessing], is_rejected[is_guessing]
        )
    return is_guessing


def _may_be_https(stats: Records) -> Mask:
    may_be_https: Mask = (
        is_encrypted(stats)
        & (stats["last_reply_size"] >= _MIN_HTTPS_RESPONSE_BYTES)
        & (stats["delayed_reply_number"] == 0)
    )
    return may_be_https


def _match_refusals(stats: Records, is_refusal: Mask, is_rejected: Mask) -> Mask:
    is_common = _select_most_common(stats, is_refusal)
    # NaN sorts last, and its differences are not counted.
    sizes = np.sort(np.where(is_common, stats["client"]["payload_bytes"], np.nan), axis=1)
    steps = np.diff(sizes, axis=1)
    distinct_count = 1 + np.sum((steps > 0) & (steps <= _MAX_WORD_LIST_STEP), axis=1)
    is_narrow = np.sum(steps > _MAX_SIZE_STEP, axis=1) <= _MAX_OUTLIER_COUNT
    gap_us = np.ptp(stats["start"], axis=1) / (SEQUENCE_LENGTH - 1)
    is_delayed = (
        np.sum(is_common & is_rejected & (stats["delayed_reply_number"] > 0), axis=1) >= _MIN_REFUSAL_COUNT
    )
    max_gap_us = np.where(is_delayed, _MAX_DELAYED_WORD_LIST_GAP_US, _MAX_WORD_LIST_GAP_US)
    is_word_list = (distinct_count >= _MIN_DISTINCT_SIZES) & (gap_us <= max_gap_us)
    # A hashed password takes a challenge, and so more than one exchange.
    is_hashed = np.sum(is_common & is_rejected & (stats["message_count"] > 2), axis=1) >= _MIN_REFUSAL_COUNT
    is_match: Mask = (
        (is_common.sum(axis=1) >= _MIN_REFUSAL_COUNT)
        & is_narrow
        & (is_word_list | (is_hashed & (gap_us <= _MAX_CONSTANT_SIZE_GAP_US)))
    )
    return is_match


def _select_most_common(stats: Records, is_refusal: Mask) -> Mask:
    """Select each sequence's refusals that have its most common message count and reply size."""
    shapes = stats["message_count"].astype(np.int64) << 16 | stats["last_reply_size"]
    is_alike = (shapes[:, :, None] == shapes[:, None]) & is_refusal[:, :, None] & is_refusal[:, None]
    is_common: Mask = is_alike[np.arange(len(stats)), is_alike.sum(axis=2).argmax(axis=1)]
    return is_common
