"""SMOTE and CTGAN. Each runs on the rows of one class, whose label the generated rows get."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin_min

from flowwarden.models.preprocessing import signed_exp, signed_log
from flowwarden.schema.arrays import Values
from flowwarden_trainer.balancing.constraints import is_valid_flow
from flowwarden_trainer.balancing.repair import (
    INDEPENDENT_FEATURES,
    extract_independent_features,
    repair_flows,
)
from flowwarden_trainer.data.rows import CATEGORICAL_COLUMNS, COLUMN_INDEX
from flowwarden_trainer.samples import sample_indices

SMOTE_NEIGHBOURS = 5
CTGAN_MIN_ROWS = 10
_CTGAN_MAX_ROWS = 5000
_CTGAN_BATCH_SIZE = 100
_MAX_SAMPLING_ROUNDS = 20


class GeneratedRows(NamedTuple):
    table: Values
    method: str
    rejection_rate: float = 0.0
    """The fraction of the generated rows that were discarded."""


def repeat_rows(real: Values, row_count: int, seed: int) -> GeneratedRows:
    return GeneratedRows(real[np.random.default_rng(seed).permutation(row_count) % len(real)], "repeated")


def generate_smote_rows(real: Values, row_count: int, seed: int) -> GeneratedRows:
    """Interpolate in log space, where the midpoint of 10 bytes and 10 MB is 10 kB."""
    from imblearn.over_sampling import SMOTE

    points = _embed_rows(real)
    # imbalanced-learn requires a second class, which it does not resample.
    labels = np.append(np.ones(len(points), int), 0)
    sampler = SMOTE(
        sampling_strategy={1: len(points) + row_count},
        k_neighbors=min(SMOTE_NEIGHBOURS, len(real) - 1),
        random_state=seed,
    )
    generated = sampler.fit_resample(np.vstack([points, points[:1]]), labels)[0][len(labels) :]
    table = repair_flows(
        signed_exp(generated[:, : len(INDEPENDENT_FEATURES)]), real[_find_nearest(generated, points)[0]]
    )
    is_valid = is_valid_flow(table)
    return GeneratedRows(table[is_valid], "SMOTE", float(1 - is_valid.mean()))


def generate_ctgan_rows(
    real: Values, negatives: Values, row_count: int, step_count: int, seed: int
) -> GeneratedRows:
    """Rejection sampling: discard a row if its nearest neighbour is in `negatives`, the other classes."""
    import torch
    from ctgan import CTGAN

    real = real[sample_indices(len(real), _CTGAN_MAX_ROWS, seed)]
    points, negative_points = _embed_rows(real), _embed_rows(negatives)
    independent = points[:, : len(INDEPENDENT_FEATURES)]
    if not np.ptp(independent, axis=0).any():
        return repeat_rows(real, row_count, seed)
    # CTGAN samples each column's mode independently, which breaks correlations between columns. Principal
    # components are few and uncorrelated.
    components = PCA(0.998, svd_solver="full").fit(independent.astype(float))
    torch.set_num_threads(1)
    model = CTGAN(
        embedding_dim=32,
        generator_dim=(128, 128),
        discriminator_dim=(128, 128),
        generator_lr=1e-3,
        discriminator_lr=1e-3,
        batch_size=_CTGAN_BATCH_SIZE,
        epochs=math.ceil(step_count / max(len(real) // _CTGAN_BATCH_SIZE, 1)),
    )
    model.set_random_state(seed)
    accepted, generated_count = real[:0], 0
    with warnings.catch_warnings(action="ignore"):  # Its mixture models warn about low-cardinality columns.
        model.fit(components.transform(independent.astype(float)))
        while len(accepted) < row_count and generated_count < _MAX_SAMPLING_ROUNDS * row_count:
            generated = components.inverse_transform(model.sample(row_count)).astype(np.float32)
            generated = np.clip(generated, independent.min(axis=0), independent.max(axis=0))
            table = repair_flows(signed_exp(generated), real[_find_nearest(generated, independent)[0]])
            positive_distance, negative_distance = (
                _find_nearest(_embed_rows(table), rows)[1] for rows in (points, negative_points)
            )
            accepted, generated_count = (
                np.vstack([accepted, table[is_valid_flow(table) & (positive_distance <= negative_distance)]]),
                generated_count + len(generated),
            )
    device = "GPU" if torch.cuda.is_available() else "CPU"
    return GeneratedRows(accepted[:row_count], f"CTGAN on {device}", 1 - len(accepted) / generated_count)


def _embed_rows(table: Values) -> Values:
    """Return coordinates for nearest-neighbour search. The source port is random, so it is excluded."""
    categorical_indices = [COLUMN_INDEX[column] for column in CATEGORICAL_COLUMNS if column != "Src Port"]
    return signed_log(np.hstack([extract_independent_features(table), table[:, categorical_indices]]))


def _find_nearest(points: Values, candidates: Values) -> tuple[np.ndarray, Values]:
    index, distance = pairwise_distances_argmin_min(points, candidates)
    return index, distance
