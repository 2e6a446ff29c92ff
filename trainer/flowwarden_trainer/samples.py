"""Training samples, class priors and random subsampling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowwarden.models.spec import ModelName
from flowwarden.schema.arrays import Values
from flowwarden.schema.families import ModelFamily

Labels = NDArray[np.intp]
"""Class indices. Class 0 is benign."""
PRIOR_PSEUDOCOUNT = 100
"""Additive smoothing of the class counts, or prior correction would suppress a very small class."""


class Samples(NamedTuple):
    values: Values
    """Shaped (rows, steps, inputs)."""
    labels: Labels

    @property
    def benign(self) -> Values:
        return self.values.compress(self.labels == 0, axis=0)

    def concatenate(self, other: Samples | None) -> Samples:
        if other is None:
            return self
        return Samples(np.concatenate([self.values, other.values]), np.append(self.labels, other.labels))


class TrainingTask(NamedTuple):
    """The training data and metadata of one model. Values are not yet standardized."""

    name: ModelName
    inputs: Sequence[str]
    classes: Sequence[str]
    """Class 0 is benign."""
    families: Sequence[ModelFamily]
    """The family of each class after the first."""
    train: Samples
    """Real rows only."""
    validation: Samples
    synthetic: Samples | None = None
    """Synthetic rows, for the classifier only."""
    use_class_weights: bool = False
    """Weight the loss by inverse class frequency."""
    normalize_lengths: bool = True


def compute_class_priors(labels: Labels, class_count: int, benign_prior: float | None) -> Values:
    """Return the smoothed class frequencies of `labels`, with the benign one set to `benign_prior`."""
    counts = np.bincount(labels, minlength=class_count).astype(np.float32) + PRIOR_PSEUDOCOUNT
    if benign_prior:
        counts[0] = counts[1:].sum() * benign_prior / (1 - benign_prior)
    priors: Values = counts / counts.sum()
    return priors


def compute_class_weights(labels: Labels, class_count: int) -> Values:
    counts = np.maximum(np.bincount(labels, minlength=class_count), 1)
    return np.asarray(len(labels) / (class_count * counts), np.float32)


def sample_indices(population_size: int, max_count: int, seed: int = 0) -> NDArray[np.intp]:
    """Return up to `max_count` distinct random indices below `population_size`, sorted."""
    return np.sort(
        np.random.default_rng(seed).choice(population_size, min(population_size, max_count), replace=False)
    )


def sample_indices_per_class(labels: Labels, max_count: int, seed: int = 0) -> NDArray[np.intp]:
    class_indices = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return np.sort(
        np.concatenate([indices[sample_indices(len(indices), max_count, seed)] for indices in class_indices])
    )
