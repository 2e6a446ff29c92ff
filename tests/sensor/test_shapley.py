import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.models.shapley import compute_shapley_values


def test_shapley_values_of_a_known_function():
    def compute_score(rows):
        return 3 * rows[:, 0, 0] + rows[:, 0, 1] * rows[:, 0, 2]

    attribution = compute_shapley_values(
        compute_score, np.array([[1, 2, 4, 9]], "f4"), np.zeros((1, 1, 4), "f4")
    )
    assert attribution.contributions.tolist() == [3, 4, 4, 0]


@given(st.lists(st.lists(st.integers(0, 1), min_size=4, max_size=4), min_size=2, max_size=6))
def test_shapley_values_of_a_sum_are_exact_when_inputs_equal_the_background(table):
    rows, weights = np.array(table, "f4")[:, None], np.array([1, -2, 4, 8], "f4")
    attribution = compute_shapley_values(
        lambda inputs: inputs[:, 0] @ weights, rows[0], rows[1:], round_count=2
    )
    assert attribution.contributions == pytest.approx(
        weights * (rows[0] - rows[1:].mean(axis=0))[0], abs=1e-5
    )


@given(st.integers(1, 30), st.integers(0, 29))
def test_one_decisive_input_gets_the_whole_contribution_with_few_inferences(count, decisive_index):
    decisive_index, row_counts = decisive_index % count, []

    def compute_score(rows):
        row_counts.append(len(rows))
        return rows[:, 0, decisive_index]

    attribution = compute_shapley_values(
        compute_score, np.ones((1, count), "f4"), np.zeros((4, 1, count), "f4")
    )
    assert attribution.contributions.tolist() == np.eye(count)[decisive_index].tolist()
    assert sum(row_counts) <= 5 + 8 * (count // 4 + 2)
