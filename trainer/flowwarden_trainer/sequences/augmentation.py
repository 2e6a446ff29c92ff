"""Data augmentation for connection sequences: label-preserving changes of size, timing and behaviour.

The lab has few servers and tools. Without augmentation, the model would overfit their sizes and delays.
"""

import numpy as np
from numpy.random import Generator

from flowwarden.models.sequence_features import SEQUENCE_LENGTH, ConnectionSequences, build_sequences
from flowwarden.schema.arrays import Column, Records
from flowwarden_trainer.data.labels import BENIGN

_SECOND_US = 10**6
_SEQUENCE_LENGTHS = (4, 6, 8, 12, SEQUENCE_LENGTH)
_LENGTH_PROBABILITIES = (0.12, 0.12, 0.12, 0.14, 0.5)
_ONE_WAY_FRACTION = 0.1
# The time scale factors that preserve each label. Password guessing can be slow; a flood cannot.
_TIME_SCALE_RANGES = {
    BENIGN: (0.5, 20),
    "brute-force": (0.5, 20),
    "web-attack": (0.5, 6),
    "flood": (0.3, 1.2),
    "slow-dos": (0.5, 2),
}


def sample_sequences(connections: Records, count: int, rng: Generator) -> ConnectionSequences:
    """Sample subsequences of the lengths that the sensor scores. Most short ones start at index 0."""
    lengths = np.minimum(rng.choice(_SEQUENCE_LENGTHS, count, p=_LENGTH_PROBABILITIES), len(connections))
    starts = rng.integers(0, len(connections) - lengths + 1)
    starts[(lengths < SEQUENCE_LENGTH) & (rng.random(count) < 0.6)] = 0
    return build_sequences(
        connections[starts[:, None] + np.arange(SEQUENCE_LENGTH) % lengths[:, None]], lengths
    )


def generate_polling_sequences(connections: Records, count: int, rng: Generator) -> ConnectionSequences:
    """Repeat single benign connections, as any application might on a timer or in a loop."""
    repeats = np.repeat(rng.choice(connections, (count, 1)), SEQUENCE_LENGTH, axis=1)
    period = _draw_log_uniform(rng, 0.05 * _SECOND_US, 600 * _SECOND_US, count)
    period = np.where(_draw_bernoulli(rng, 0.7, count), np.maximum(period, repeats["duration"]), period)
    repeats["start"] = np.cumsum(
        period * _draw_lognormal(rng, _draw_log_uniform(rng, 0.001, 1, count), repeats.shape), axis=1
    )
    # A script sends the same password at each login, and requests of varying size have long periods.
    jitter_probabilities: dict[str, Column | float] = {
        "client": np.where(period > 3 * _SECOND_US, 0.6, 0.1) * ~_is_login(repeats[:, :1]),
        "server": 0.6,
    }
    for direction, probability in jitter_probabilities.items():
        sigma = _draw_log_uniform(rng, 0.002, 0.7, count) * (rng.random((count, 1)) < probability)
        _scale_sizes(repeats[direction], _draw_lognormal(rng, sigma, repeats.shape))
        repeats[direction]["max_response_time"] *= _draw_lognormal(rng, 0.3, repeats.shape)
    repeats["duration"] *= _draw_lognormal(rng, 0.15, repeats.shape)
    return build_sequences(repeats, rng.choice(_SEQUENCE_LENGTHS, count, p=_LENGTH_PROBABILITIES))


def augment_sequences(sequences: ConnectionSequences, label: str, rng: Generator) -> ConnectionSequences:
    connections, count = sequences.stats.copy(), len(sequences.stats)
    per_sequence = (count, 1)
    for direction, sigma in (("client", 0.4), ("server", 0.6)):
        stats = connections[direction]
        _scale_sizes(stats, _draw_lognormal(rng, sigma, per_sequence))
        for size in ("first_size", "last_size"):
            stats[size] = np.minimum(
                np.round(stats[size] * _draw_lognormal(rng, sigma, per_sequence)), stats["payload_bytes"]
            )
        # The segmentation of a response depends on the server.
        stats["sum_of_squares"] = np.where(
            _draw_bernoulli(rng, 0.15, count),
            stats["payload_bytes"] ** 2 / np.maximum(stats["segment_count"], 1),
            stats["sum_of_squares"],
        )
        stats["max_response_time"] *= _draw_lognormal(rng, 0.5, per_sequence)
    message_factor = np.where(connections["message_count"] > 4, _draw_lognormal(rng, 0.2, per_sequence), 1)
    for name in ("message_count", "client_repeated_sizes", "server_repeated_sizes"):
        connections[name] = np.round(connections[name] * message_factor)
    _randomize_initiators(connections, rng)
    _scale_timing(connections, label, rng)
    _add_response_delays(connections, rng)
    _inject_rejections(connections, rng, max_probability=0.9 if label == "brute-force" else 0.3)
    return build_sequences(connections, sequences.lengths)


def hide_server_direction(sequences: ConnectionSequences, rng: Generator) -> ConnectionSequences:
    """Simulate, for some sequences, a tap that sees only the client's packets."""
    connections = sequences.stats.copy()
    is_hidden = rng.random(len(connections)) < _ONE_WAY_FRACTION
    one_way = connections[is_hidden]
    one_way["message_count"] = one_way["client"]["segment_count"] > 0
    one_way["closed_by_client"] |= one_way["closed_by_server"]
    one_way["server"] = one_way["client"]["max_response_time"] = one_way["slow_send_time"] = 0
    for name in ("client_repeated_sizes", "server_repeated_sizes", "server_sent_first", "closed_by_server"):
        one_way[name] = 0
    connections[is_hidden] = one_way
    return sequences._replace(stats=connections)


def _randomize_initiators(connections: Records, rng: Generator) -> None:
    """Which peer closes first, and which sends its SSH banner first, depend on the implementation."""
    is_swapped = _draw_bernoulli(rng, 0.2, len(connections))
    client, server = connections["closed_by_client"].copy(), connections["closed_by_server"].copy()
    connections["closed_by_client"], connections["closed_by_server"] = (
        np.where(is_swapped, server, client),
        np.where(is_swapped, client, server),
    )
    connections["server_sent_first"] ^= _has_banner_exchange(connections) & _draw_bernoulli(
        rng, 0.5, len(connections)
    )


def _has_banner_exchange(connections: Records) -> Column:
    client = connections["client"]
    has_exchange: Column = (
        (connections["message_count"] > 6) & (client["first_size"] < 80) & (client["payload_bytes"] > 400)
    )
    return has_exchange


def _is_login(connections: Records) -> Column:
    is_login: Column = _has_banner_exchange(connections) | (connections["server_sent_first"] != 0)
    return is_login


def _scale_timing(connections: Records, label: str, rng: Generator) -> None:
    count = len(connections)
    latency_scale = _draw_lognormal(rng, 0.2 if label == "flood" else 0.6, (count, 1))
    time_scale = np.where(
        _draw_bernoulli(rng, 0.4, count), _draw_log_uniform(rng, *_TIME_SCALE_RANGES[label], count), 1
    )
    if label == "brute-force":  # slow guessing on a web form resembles periodic uploads
        time_scale = np.where(
            _is_login(connections).any(axis=1, keepdims=True), time_scale, np.minimum(time_scale, 3)
        )
    connections["start"] = (connections["start"] - connections["start"][:, :1]) * latency_scale * time_scale
    is_closed = connections["closed_by_client"] | connections["closed_by_server"]
    connections["duration"] *= np.where(is_closed, latency_scale, 1)
    connections["slow_send_time"] *= latency_scale


def _add_response_delays(connections: Records, rng: Generator) -> None:
    """Simulate a loaded host or a lossy link, whose delays must not be learned as failed-login delays."""
    count = len(connections)
    median_delay = _draw_log_uniform(rng, 0.01 * _SECOND_US, 0.5 * _SECOND_US, count) * _draw_bernoulli(
        rng, 0.25, count
    )
    for direction in ("client", "server"):
        delay = (
            median_delay
            * _draw_lognormal(rng, 1, connections.shape)
            * (connections[direction]["segment_count"] > 0)
        )
        connections[direction]["max_response_time"] += delay
        connections["duration"] += delay
        connections["start"] += ((np.cumsum(delay, axis=1) - delay) * rng.random((count, 1))).astype(np.int64)


def _inject_rejections(connections: Records, rng: Generator, max_probability: float) -> None:
    """Simulate an overloaded or rate-limiting server, which closes connections without sending data."""
    count = len(connections)
    is_rejected = rng.random(connections.shape) < rng.random((count, 1)) * max_probability * _draw_bernoulli(
        rng, 0.15, count
    )
    has_client_banner = is_rejected & (rng.random(connections.shape) < rng.random((count, 1)))
    rejections = np.zeros_like(connections)
    rejections["start"], rejections["round_trip_time"] = connections["start"], connections["round_trip_time"]
    rejections["closed_by_server"] = 1
    rejections["duration"], rejections["message_count"] = (
        2 * connections["round_trip_time"] + 1000,
        has_client_banner,
    )
    size = connections["client"]["first_size"] * has_client_banner
    for name, value in {
        "segment_count": has_client_banner,
        "sum_of_squares": size**2,
        "payload_bytes": size,
        "first_size": size,
        "last_size": size,
    }.items():
        rejections["client"][name] = value
    connections[is_rejected] = rejections[is_rejected]


def _scale_sizes(stats: Records, factor: Column) -> None:
    previous_bytes = np.maximum(stats["payload_bytes"], 1)
    for size in ("payload_bytes", "first_size", "last_size"):
        stats[size] = np.round(stats[size] * factor)
    stats["sum_of_squares"] *= (stats["payload_bytes"] / previous_bytes) ** 2


def _draw_lognormal(rng: Generator, sigma: float | Column, shape: tuple[int, ...]) -> Column:
    return np.exp(rng.normal(0, sigma, shape))


def _draw_log_uniform(rng: Generator, low: float, high: float, count: int) -> Column:
    return np.exp(rng.uniform(np.log(low), np.log(high), (count, 1)))


def _draw_bernoulli(rng: Generator, probability: float, count: int) -> Column:
    return rng.random((count, 1)) < probability
