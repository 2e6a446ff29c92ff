"""Build the conversation model's training, validation and test sequences from labelled captures."""

from collections import defaultdict
from collections.abc import Sequence
from random import Random

import numpy as np
from numpy.random import Generator

from flowwarden.detectors.classifier.connection_history import MIN_SEQUENCE_LENGTH
from flowwarden.models.sequence_features import (
    SEQUENCE_FEATURES,
    ConnectionSequences,
    compute_sequence_inputs,
)
from flowwarden.schema.arrays import Values
from flowwarden_trainer.data.captures import Capture
from flowwarden_trainer.data.labels import BENIGN
from flowwarden_trainer.samples import Samples, TrainingTask
from flowwarden_trainer.sequences.augmentation import (
    augment_sequences,
    generate_polling_sequences,
    hide_server_direction,
    sample_sequences,
)
from flowwarden_trainer.sequences.histories import (
    FAMILIES,
    LOSS_RATE,
    ConnectionHistory,
    meter_connections,
    read_histories,
)
from flowwarden_trainer.sequences.simulation import LABEL_WEIGHTS, simulate_client

INPUTS = list(SEQUENCE_FEATURES)
MAX_SEQUENCES_PER_HISTORY = 600
# A group with fewer histories is used for training only.
MIN_HISTORIES_TO_SPLIT = 10
_LOSSY_FRACTION = 0.2
_SEQUENCES_PER_SIMULATED_CLIENT = 8
_SIMULATION_FLOW_CAPACITY = 256


def create_sequence_task(
    captures: Sequence[Capture], seed: int, sequence_count: int
) -> tuple[TrainingTask, Samples] | None:
    """Return the task and its test samples, or None if `captures` lack benign or attack histories.

    Whole histories are split 80/10/10, so that no connection leaks from one part into another.
    """
    rng = np.random.default_rng(seed)
    histories = [history for capture in captures for history in read_histories(capture, rng)]
    train, validation, test = _split_histories(
        [history for history in histories if len(history.connections) >= MIN_SEQUENCE_LENGTH], rng
    )
    families = [family for family in FAMILIES if any(history.label == family for history in train)]
    if not families or {history.label == BENIGN for history in validation} != {True, False}:
        return None
    classes = [BENIGN, *families]
    short_histories = [
        history
        for history in histories
        if history.label == BENIGN and len(history.connections) < MIN_SEQUENCE_LENGTH
    ]
    train_samples = _draw_samples(train, classes, sequence_count * 3 // 5, rng, augment=True)
    train_samples = train_samples.concatenate(
        _draw_polling_samples(
            short_histories + train, min(sequence_count // 5, len(train_samples.labels) // 3), rng
        )
    )
    train_samples = _add_simulated_samples(train_samples, classes, 0.2, rng)
    # Validation data is augmented too, or the thresholds would overfit the lab's traffic.
    validation_samples = _draw_samples(validation, classes, sequence_count // 48, rng, augment=True)
    # Simulated clients outnumber the few histories, of which one could otherwise select the best epoch.
    validation_samples = _add_simulated_samples(validation_samples, classes, 3, rng)
    task = TrainingTask("conversation", INPUTS, classes, families, train_samples, validation_samples)
    return task, _draw_samples(test, classes, sequence_count // 12, rng, augment=False)


def _group_by_origin(histories: Sequence[ConnectionHistory]) -> list[list[ConnectionHistory]]:
    """Group by label and directory. Each directory is one data source; small ones tend to be real traffic."""
    groups = defaultdict(list)
    for history in histories:
        groups[history.capture.path.parent, history.label].append(history)
    return list(groups.values())


def _split_histories(histories: Sequence[ConnectionHistory], rng: Generator) -> list[list[ConnectionHistory]]:
    parts: list[list[ConnectionHistory]] = [[], [], []]
    for group in _group_by_origin(histories):
        boundaries = [
            round(len(group) * fraction) if len(group) >= MIN_HISTORIES_TO_SPLIT else len(group)
            for fraction in (0.8, 0.9)
        ]
        for part, indices in zip(parts, np.split(rng.permutation(len(group)), boundaries), strict=True):
            part += [group[index] for index in indices]
    return parts


def _draw_samples(
    histories: Sequence[ConnectionHistory],
    classes: list[str],
    sequence_count: int,
    rng: Generator,
    augment: bool,
) -> Samples:
    """Sample each group, and each history in it, in proportion to the square root of its size."""
    groups = _group_by_origin(histories)
    group_weights = np.sqrt([len(group) for group in groups])
    values, labels = [], []
    for group, fraction in zip(groups, group_weights / group_weights.sum(), strict=True):
        label = group[0].label
        weights = np.sqrt([min(len(history.connections), 64) - MIN_SEQUENCE_LENGTH + 1 for history in group])
        counts = np.minimum(
            np.ceil(sequence_count * fraction * weights / weights.sum()), MAX_SEQUENCES_PER_HISTORY
        ).astype(int)
        chunks = []
        for history, count in zip(group, counts, strict=True):
            if augment and len(history.lossy_connections) >= MIN_SEQUENCE_LENGTH:
                lossy_count = rng.binomial(count, _LOSSY_FRACTION)
                chunks.append(sample_sequences(history.lossy_connections, lossy_count, rng))
                count -= lossy_count
            chunks.append(sample_sequences(history.connections, count, rng))
        sequences = _concatenate_sequences(chunks)
        values.append(
            _compute_training_inputs(augment_sequences(sequences, label, rng), rng)
            if augment
            else compute_sequence_inputs(sequences, INPUTS)
        )
        labels.append(np.full(counts.sum(), classes.index(label)))
    return Samples(np.concatenate(values), np.concatenate(labels))


def _draw_polling_samples(histories: Sequence[ConnectionHistory], count: int, rng: Generator) -> Samples:
    connections = np.concatenate(
        [history.connections[:2] for history in histories if history.label == BENIGN]
    )
    return Samples(
        _compute_training_inputs(generate_polling_sequences(connections, count, rng), rng),
        np.zeros(count, np.intp),
    )


def _add_simulated_samples(samples: Samples, classes: list[str], ratio: float, rng: Generator) -> Samples:
    """Add `ratio` times as many, of the classes that the captures have too."""
    names = [name for name in classes if name in LABEL_WEIGHTS]
    client_rng, chunks = Random(int(rng.integers(2**32))), []
    labels: list[int] = []
    while len(labels) < ratio * len(samples.labels):
        (label,) = client_rng.choices(names, [LABEL_WEIGHTS[name] for name in names])
        loss_rate = LOSS_RATE * (rng.random() < _LOSSY_FRACTION)
        packets = simulate_client(label, client_rng)
        connections = meter_connections([packets], loss_rate, rng, _SIMULATION_FLOW_CAPACITY)["stats"]
        chunks.append(sample_sequences(connections, _SEQUENCES_PER_SIMULATED_CLIENT, rng))
        labels += [classes.index(label)] * _SEQUENCES_PER_SIMULATED_CLIENT
    values = _compute_training_inputs(_concatenate_sequences(chunks), rng)
    return samples.concatenate(Samples(values, np.array(labels)))


def _concatenate_sequences(chunks: list[ConnectionSequences]) -> ConnectionSequences:
    return ConnectionSequences(*map(np.concatenate, zip(*chunks, strict=True)))


def _compute_training_inputs(sequences: ConnectionSequences, rng: Generator) -> Values:
    return compute_sequence_inputs(hide_server_direction(sequences, rng), INPUTS)
