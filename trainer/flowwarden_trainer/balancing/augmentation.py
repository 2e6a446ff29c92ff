"""Data augmentation for benign flows: random scaling of times, packet sizes and flow lengths.

A classifier assigns out-of-distribution inputs to the nearest class. On a new network nearly all such inputs
are benign, so these rows extend the benign region.
"""

import numpy as np

from flowwarden.schema.arrays import Column, Values
from flowwarden_trainer.balancing.constraints import is_valid_flow
from flowwarden_trainer.balancing.repair import (
    INDEPENDENT_FEATURES,
    extract_independent_features,
    repair_flows,
)
from flowwarden_trainer.data.rows import LabelledRows, make_column_getter

_MAX_AUGMENTATION_RATIO = 2
"""Augmented rows per real row, so that a small data set keeps its class proportions."""
_TIME_FEATURES = ("Duration", "IAT", "Active", "Idle")
_TOTAL_FEATURES = ("Flow Duration", "IAT Tot", "Pkts", "TotLen", "Header Len")
# Features that are scaled together, by name substring, and the sigma of their log-normal factor.
_SCALE_GROUPS = (
    (_TIME_FEATURES, 1.0),
    (("Fwd Pkt Len", "TotLen Fwd", "first length"), 0.7),
    (("Bwd Pkt Len", "TotLen Bwd"), 0.7),
    (_TOTAL_FEATURES, 0.6),
)
_SIZE_COLUMNS = ("Flow Duration", "Tot Fwd Pkts", "Tot Bwd Pkts", "TotLen Fwd Pkts", "TotLen Bwd Pkts")


def augment_benign_rows(train: LabelledRows, row_count: int, seed: int) -> LabelledRows:
    rng, real = np.random.default_rng(seed), train.table[train.labels == 0]
    templates = real[
        rng.choice(
            len(real),
            min(row_count, _MAX_AUGMENTATION_RATIO * len(real)),
            p=_compute_sampling_probabilities(real),
        )
    ]
    features = extract_independent_features(templates)
    for substrings, sigma in _SCALE_GROUPS:
        is_scaled = [any(substring in name for substring in substrings) for name in INDEPENDENT_FEATURES]
        features[:, is_scaled] *= rng.lognormal(0, sigma, (len(templates), 1))
    table = repair_flows(features, templates)
    table = table[is_valid_flow(table)]
    return LabelledRows(table, np.zeros(len(table), train.labels.dtype))


def _compute_sampling_probabilities(table: Values) -> Column:
    """Oversample rare flow sizes, or most of the sampled rows would be DNS lookups."""
    bins = np.log1p([np.maximum(make_column_getter(table)(name), 0) for name in _SIZE_COLUMNS]).T // 2
    _, bin_indices, bin_counts = np.unique(bins, axis=0, return_inverse=True, return_counts=True)
    weights: Column = bin_counts[bin_indices] ** -0.5
    return weights / float(weights.sum())
