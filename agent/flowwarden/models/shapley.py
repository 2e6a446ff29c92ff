"""Shapley values by permutation sampling, on the quantized model itself."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowwarden.schema.arrays import Column, Values

_STRIDES = (4, 2, 1)
_INTERPOLATION_TOLERANCE = 0.01
"""An interval whose score changes by less than this share of the whole path's change is interpolated."""


class Attribution(NamedTuple):
    """The contributions, one for each input, add up to `score - baseline`."""

    score: float
    baseline: float
    contributions: NDArray[np.float64]


def compute_shapley_values(
    model: Callable[[Values], Values], row: Values, background: Values, round_count: int = 1
) -> Attribution:
    """Change each `background` row into `row`, one input at a time, and average each input's effect.

    Each random permutation is also applied in reverse (antithetic sampling), which cancels most of the
    noise. An input changes in all time steps at once. The seed is fixed, so the result is reproducible.
    """
    input_count, random = row.shape[-1], Random(0)
    starts = np.concatenate([background, background])
    differs = (starts != row).any(axis=1)
    score, *background_scores = model(np.concatenate([row[None], background])).tolist()
    contributions = np.zeros(input_count)
    for _ in range(round_count):
        ranks = np.array([random.sample(range(input_count), input_count) for _ in background])
        ranks = np.concatenate([ranks, input_count - 1 - ranks])
        # An input that already equals the row's has no effect, so it is sorted past the end of the path.
        orders = np.where(differs, ranks, input_count).argsort(kind="stable")
        scores = np.full((len(starts), input_count + _STRIDES[0]), score)
        scores[:, 0] = background_scores * 2
        _fill_path_scores(scores, model, row, starts, orders.argsort(), differs.sum(axis=1))
        contributions += np.bincount(orders.ravel(), np.diff(scores)[:, :input_count].ravel(), input_count)
    return Attribution(score, float(np.mean(background_scores)), contributions / (round_count * len(starts)))


def _fill_path_scores(
    scores: Column,
    model: Callable[[Values], Values],
    row: Values,
    starts: Values,
    ranks: Column,
    lengths: Column,
) -> None:
    """Fill `scores` between each path's ends by bisection. Most intervals are flat, and need no inference."""
    tolerance = _INTERPOLATION_TOLERANCE * np.abs(scores[:, -1] - scores[:, 0]).mean()
    for stride in _STRIDES:
        is_first_pass = stride == _STRIDES[0]
        positions = np.arange(stride, lengths.max(), stride if is_first_pass else 2 * stride)
        before, after = scores[:, positions - stride], scores[:, positions + stride]
        is_inside = positions < lengths[:, None]
        scores[:, positions] = np.where(is_inside, (before + after) / 2, after)
        paths, columns = np.nonzero(is_inside & (is_first_pass | (np.abs(after - before) > tolerance)))
        is_replaced = ranks[paths, None] < positions[columns, None, None]
        scores[paths, positions[columns]] = model(np.where(is_replaced, row, starts[paths]))
