"""Stratified splits in which identical rows stay together."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowwarden.flows.cic_features import COLUMNS
from flowwarden.schema.arrays import ColumnGetter, Values
from flowwarden_trainer.data.rows import CATEGORICAL_COLUMNS, LabelledRows
from flowwarden_trainer.samples import Labels, sample_indices

Quantiles = NDArray[np.float64]
"""Each row's rank in a random permutation of its class, scaled to 0..1. A split is a range of these."""

LABEL_BITS = 10
VALIDATION_START, TEST_START = 0.7, 0.8
_MAX_IMPUTATION_ROWS = 200_000


class SplitParts(NamedTuple):
    train: LabelledRows
    validation: LabelledRows
    test: LabelledRows


def hash_rows(columns: ColumnGetter, inputs: tuple[str, ...], seed: int) -> NDArray[np.uint64]:
    """Hash the `inputs` of each row. The hash also defines the random permutation."""
    hashes = np.full(len(columns(inputs[0])), seed + 1, np.uint64)
    for name in (*inputs, inputs[0]):
        hashes ^= (columns(name) + np.float32(0)).view(np.uint32)  # Adding zero turns -0 into 0.
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes


def assign_quantiles(hashes: NDArray[np.uint64], labels: Labels) -> Quantiles:
    """Duplicates get NaN. Rows that differ only in their label share a quantile."""
    bits = np.uint64(LABEL_BITS)
    keys, unique_indices = np.unique(hashes >> bits << bits | labels.astype(np.uint64), return_index=True)
    is_group_start = np.append(True, np.diff(keys >> bits) != 0)
    # Such a group is stratified by its rarest class, which is the most sensitive to an uneven split.
    frequency_ranks = np.argsort(np.argsort(np.bincount(labels[unique_indices]), kind="stable")).astype(
        np.int16
    )
    strata = np.minimum.reduceat(frequency_ranks[labels[unique_indices]], np.flatnonzero(is_group_start))
    group_quantiles = np.empty(len(strata))
    for stratum in np.flatnonzero(np.bincount(strata)):
        members = np.flatnonzero(strata == stratum)
        group_quantiles[members] = (np.arange(len(members)) + 0.5) / len(members)
    quantiles = np.full(len(labels), np.nan)
    quantiles[unique_indices] = group_quantiles[np.cumsum(is_group_start) - 1]
    return quantiles


def compute_fill_values(train: Values) -> Values:
    """Return the mode of each categorical feature and the median of the others, from `train` only."""
    sample = np.asfortranarray(train[sample_indices(len(train), _MAX_IMPUTATION_ROWS)])
    fill_values = np.zeros(len(COLUMNS), np.float32)
    for index, column in enumerate(COLUMNS):
        observed = sample[~np.isnan(sample[:, index]), index]
        if len(observed) and column in CATEGORICAL_COLUMNS:
            values, counts = np.unique(observed, return_counts=True)
            fill_values[index] = values[counts.argmax()]
        elif len(observed):
            fill_values[index] = np.median(observed)
    return fill_values


def impute_missing(table: Values, fill_values: Values) -> None:
    for start in range(0, len(table), 10_000):
        block = table[start : start + 10_000]
        np.copyto(block, fill_values, where=np.isnan(block))
