import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.common.errors import FlowwardenError
from flowwarden.flows.cic_features import COLUMNS
from flowwarden_trainer.data.rows import COLUMN_INDEX
from flowwarden_trainer.data.splitting import assign_quantiles, hash_rows
from trainer.synthetic_rows import generate_flows, load_rows

TABLE = generate_flows({"Benign": 200, "Bot": 100, "DDoS": 10})


@pytest.fixture
def path(tmp_path):
    TABLE.write_parquet(tmp_path / "rows.parquet")
    return tmp_path / "rows.parquet"


def to_row_set(rows):
    return {row.tobytes() for row in rows.table}


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 3)), min_size=1), st.integers(0, 9))
def test_identical_rows_share_one_quantile_whatever_their_labels(rows, seed):
    values, labels = np.array(rows).T
    quantiles = assign_quantiles(hash_rows(lambda _: values.astype(np.float32), ("x",), seed), labels)
    is_kept = ~np.isnan(quantiles)
    assert sorted(zip(values[is_kept], labels[is_kept], strict=True)) == sorted(set(rows))
    assert all(len(set(quantiles[is_kept & (values == value)])) == 1 for value in values)


def test_the_split_is_stratified_70_10_20(path):
    split = load_rows(path).split()
    sizes = [np.bincount(rows.labels).tolist() for rows in (split.train, split.validation, split.test)]
    assert sizes == [[140, 70, 7], [20, 10, 1], [40, 20, 2]]


def test_the_seed_decides_the_split_and_the_order_of_rows_does_not(path, tmp_path):
    TABLE.reverse().write_parquet(tmp_path / "reversed.parquet")
    test_rows = to_row_set(load_rows(path).split().test)
    assert to_row_set(load_rows(tmp_path / "reversed.parquet").split().test) == test_rows
    assert to_row_set(load_rows(path, seed=1).split().test) != test_rows


def test_rows_that_differ_only_outside_the_inputs_are_duplicates(path, tmp_path):
    TABLE.with_columns(pl.col("Dst Port") + 1).write_parquet(tmp_path / "other-port.parquet")
    assert load_rows(tmp_path, inputs=COLUMNS[2:]).dropped_counts == {"duplicates": len(TABLE)}


def test_folds_test_every_row_once_and_tuning_excludes_the_test_rows(path):
    dataset = load_rows(path)
    folds = [dataset.split_fold(fold, 10) for fold in range(10)]
    assert all(np.bincount(fold.test.labels).tolist() == [20, 10, 1] for fold in folds)
    assert set().union(*(to_row_set(fold.test) for fold in folds)) == to_row_set(dataset.rows)
    for fold in folds:
        parts = [to_row_set(rows) for rows in (fold.train, fold.validation, fold.test)]
        assert sum(map(len, parts)) == len(set().union(*parts)) == len(TABLE)
    tuning = dataset.split_fold(2, 3, exclude_test_rows=True)
    used = to_row_set(tuning.train) | to_row_set(tuning.validation) | to_row_set(tuning.test)
    assert used == to_row_set(dataset.rows) - to_row_set(dataset.split().test)


def test_missing_values_are_imputed_with_the_median_or_mode_of_training_rows(tmp_path):
    row_index = pl.int_range(pl.len())
    TABLE.with_columns(
        pl.when(row_index % 4 > 0).then(row_index**2).alias("Idle Max"),
        pl.when(row_index % 4 > 0)
        .then(pl.when(row_index % 3 == 0).then(1).otherwise(row_index + 9))
        .alias("Dst Port"),
    ).write_csv(tmp_path / "missing.csv")
    dataset = load_rows(tmp_path / "missing.csv")
    idle = dataset.rows.table[:, COLUMN_INDEX["Idle Max"]].copy()
    split = dataset.split()
    median = np.nanmedian(idle[: len(split.train.labels)])
    assert median != np.nanmedian(idle)
    assert set(dataset.rows.table[np.isnan(idle), COLUMN_INDEX["Idle Max"]]) == {median}
    assert set(dataset.rows.table[np.isnan(idle), COLUMN_INDEX["Dst Port"]]) == {1}


def test_rows_per_class_undersamples_only_the_large_classes(path):
    assert np.bincount(load_rows(path, rows_per_class=50).rows.labels).tolist() == [50, 50, 10]


@pytest.mark.parametrize("counts", [{"Benign": 50}, {"Bot": 50}])
def test_training_needs_both_benign_rows_and_attacks(counts, tmp_path):
    generate_flows(counts).write_csv(tmp_path / "rows.csv")
    with pytest.raises(FlowwardenError, match="training needs attacks and at least 20 benign rows"):
        load_rows(tmp_path)
