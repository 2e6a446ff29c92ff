import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.models.prediction_cache import PredictionCache


@given(st.lists(st.integers(0, 9000), min_size=1, max_size=5), st.integers(1, 20_000))
def test_cached_outputs_equal_computed_outputs(sizes, distinct_count):
    def compute_outputs(quantized):
        return quantized[:, [0, 1, -1]].astype("f4")

    cache, rng = PredictionCache(300, 3), np.random.default_rng(0)  # capacity: about 5,000 rows
    for size in sizes:
        row_ids, quantized = rng.integers(distinct_count, size=size), np.zeros((size, 300), np.int8)
        quantized[:, 0], quantized[:, -1] = row_ids % 256 - 128, row_ids // 256
        assert np.array_equal(cache.get_or_compute(quantized, compute_outputs), compute_outputs(quantized))


def test_each_row_is_computed_once_and_an_interruption_caches_nothing():
    row_counts = []

    def compute_outputs(quantized):
        row_counts.append(len(quantized))
        if len(row_counts) == 1:
            raise KeyboardInterrupt
        return quantized / 2

    cache, quantized = PredictionCache(1, 1), np.array([[5], [0], [5], [7], [0]], np.int8)
    with pytest.raises(KeyboardInterrupt):
        cache.get_or_compute(quantized, compute_outputs)
    for _ in range(2):
        assert np.array_equal(cache.get_or_compute(quantized, compute_outputs), quantized / 2)
    assert row_counts == [3, 3]
