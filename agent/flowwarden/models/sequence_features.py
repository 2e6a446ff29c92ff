"""The conversation model's inputs, from the last connections between one client and one service.

No input is an address, a port or a trait of an operating system. Names and descriptions are public:
bundles and alerts hold them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from flowwarden.schema.arrays import Column, Records, Values

SEQUENCE_LENGTH = 16


class ConnectionSequences(NamedTuple):
    """Connections in order of their start. A sequence under `SEQUENCE_LENGTH` is padded by repetition."""

    stats: Records
    """Of dtype `CONNECTION_STATS`, shaped (sequences, steps)."""
    lengths: Column


class SequenceFeature(NamedTuple):
    description: str
    unit: str
    compute: Callable[[ConnectionSequences], Column]


def _select_field(*path: str) -> Callable[[ConnectionSequences], Column]:
    return lambda s: s.stats[path[0]] if len(path) == 1 else s.stats[path[0]][path[1]]


def _compute_change(sequences: ConnectionSequences, values: Column) -> Column:
    """Return each value's distance from the previous one, and the first value's from the second."""
    steps = np.arange(SEQUENCE_LENGTH) % sequences.lengths[:, None]
    change: Column = np.abs(values - np.take_along_axis(values, np.where(steps, steps - 1, 1), axis=1))
    return change


def _compute_concurrent_count(sequences: ConnectionSequences) -> Column:
    start = sequences.stats["start"].T.copy()  # NumPy is fastest along a long last axis
    is_unpadded = np.arange(SEQUENCE_LENGTH)[:, None] < sequences.lengths
    duration = sequences.stats["duration"].T.astype(np.int64)
    end = np.where(is_unpadded, start + duration, np.iinfo(np.int64).min)
    overlaps = (start[:, None] <= start) & (start <= end[:, None])
    return np.transpose(overlaps.sum(axis=0, dtype=np.uint8))


def _compute_request_rate(sequences: ConnectionSequences) -> Column:
    stats, is_unpadded = sequences.stats, np.arange(SEQUENCE_LENGTH) < sequences.lengths[:, None]
    elapsed_us = (stats["start"] + stats["duration"].astype(np.int64)).max(axis=1) - stats["start"][:, 0]
    request_count = np.sum(np.maximum(stats["message_count"] // 2, 1) * is_unpadded, axis=1)
    return _repeat_for_steps(request_count * 1e6 / np.maximum(elapsed_us, 1000))


def _repeat_for_steps(values: Column) -> Column:
    return np.repeat(values[:, None], SEQUENCE_LENGTH, axis=1)


def _compute_size_std(direction: Records) -> Column:
    count = np.maximum(direction["segment_count"], 1)
    variance = direction["sum_of_squares"] / count - np.square(direction["payload_bytes"] / count)
    std: Column = np.sqrt(np.maximum(variance, 0))
    return std.round()


def _compute_response_time_ms(stats: Records, role: str) -> Column:
    """A time below the round-trip time shows the sensor's position, and nothing about the hosts."""
    time_ms: Column = np.maximum(stats[role]["max_response_time"] - stats["round_trip_time"], 10_000) / 1000
    return time_ms


def _define_direction_features(role: str) -> dict[str, SequenceFeature]:
    return {
        f"{role}_bytes": SequenceFeature(
            f"data from the {role}", "bytes", _select_field(role, "payload_bytes")
        ),
        f"{role}_first": SequenceFeature(
            f"{role}'s first message", "bytes", _select_field(role, "first_size")
        ),
        f"{role}_last": SequenceFeature(f"{role}'s last message", "bytes", _select_field(role, "last_size")),
        f"{role}_spread": SequenceFeature(
            f"spread of the {role}'s sizes", "bytes", lambda s: _compute_size_std(s.stats[role])
        ),
        f"{role}_echoes": SequenceFeature(
            f"{role}'s turns of a repeated size", "", _select_field(f"{role}_repeated_sizes")
        ),
        f"{role}_change": SequenceFeature(
            f"change in the {role}'s data",
            "bytes",
            lambda s: _compute_change(s, s.stats[role]["payload_bytes"]),
        ),
        f"{role}_wait": SequenceFeature(
            f"{role}'s longest wait", "ms", lambda s: _compute_response_time_ms(s.stats, role)
        ),
    }


SEQUENCE_FEATURES = {
    "gap": SequenceFeature(
        "time between connections", "ms", lambda s: _compute_change(s, s.stats["start"]) / 1000
    ),
    "duration": SequenceFeature("length of a connection", "ms", lambda s: s.stats["duration"] / 1000),
    "at_once": SequenceFeature("connections open at once", "", _compute_concurrent_count),
    "request_rate": SequenceFeature("requests a second", "", _compute_request_rate),
    "connections": SequenceFeature("connections seen", "", lambda s: _repeat_for_steps(s.lengths)),
    "turns": SequenceFeature("turns in a connection", "", _select_field("message_count")),
    "server_spoke_first": SequenceFeature("server speaks first", "", _select_field("server_sent_first")),
    "closed_by_server": SequenceFeature("closed by the server", "", _select_field("closed_by_server")),
    "left_open": SequenceFeature(
        "left open", "", lambda s: 1 - s.stats["closed_by_client"] - s.stats["closed_by_server"]
    ),
    "drip_time": SequenceFeature(
        "time spent dripping a request", "s", lambda s: s.stats["slow_send_time"] / 1e6
    ),
    "shut_windows": SequenceFeature("times the client refused data", "", _select_field("zero_window_count")),
    **_define_direction_features("client"),
    **_define_direction_features("server"),
}


def build_sequences(stats: Records, lengths: Column) -> ConnectionSequences:
    """Sort and pad `stats`, shaped (sequences, steps), whose first `lengths` steps are valid."""
    is_valid = np.arange(SEQUENCE_LENGTH) < lengths[:, None]
    order = np.argsort(np.where(is_valid, stats["start"], np.iinfo(np.int64).max), axis=1, kind="stable")
    padded = np.take_along_axis(order, np.arange(SEQUENCE_LENGTH) % lengths[:, None], axis=1)
    return ConnectionSequences(stats.take(padded + SEQUENCE_LENGTH * np.arange(len(stats))[:, None]), lengths)


def compute_sequence_inputs(sequences: ConnectionSequences, inputs: Sequence[str]) -> Values:
    """Return the named `inputs` in their natural units, shaped (sequences, steps, inputs)."""
    columns = [SEQUENCE_FEATURES[name].compute(sequences) for name in inputs]
    return np.stack(columns, axis=-1, dtype=np.float32)
