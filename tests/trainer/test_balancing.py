import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from flowwarden.flows.cic_features import COLUMNS
from flowwarden_trainer.balancing.constraints import find_violations, is_valid_flow
from flowwarden_trainer.balancing.fidelity import measure_fidelity
from flowwarden_trainer.balancing.oversampling import oversample_minorities
from flowwarden_trainer.balancing.repair import (
    INDEPENDENT_FEATURES,
    extract_independent_features,
    repair_flows,
)
from flowwarden_trainer.checkpoints import CheckpointCache
from flowwarden_trainer.data.rows import COLUMN_INDEX, LabelledRows
from flowwarden_trainer.data.tables import read_tables
from flowwarden_trainer.settings import BalanceSettings
from trainer.synthetic_rows import create_tcp_templates, generate_flows, load_rows

SETTINGS = BalanceSettings(smote_rows=103, ctgan_rows=37, ctgan_steps=5)
NUMBERS = st.floats(-10, 10, width=32) | st.floats(0, 2**28, width=32)


@given(arrays("f4", (8, len(INDEPENDENT_FEATURES)), elements=NUMBERS), st.sampled_from([0, 6, 17]))
def test_any_values_are_repaired_into_valid_flows(features, protocol):
    templates = create_tcp_templates(8)
    templates[:, COLUMN_INDEX["Protocol"]] = protocol
    assert not find_violations(repair_flows(features, templates))


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("Tot Fwd Pkts", 4.5),
        ("Idle Min", -1),
        ("Flow IAT Min", 1e7),
        ("Flow Byts/s", 1),
        ("Idle Std", np.nan),
    ],
)
def test_a_constraint_violation_is_detected(column, value):
    table = generate_flows({"Benign": 2}).drop("Label").to_numpy(writable=True)
    table[0, COLUMN_INDEX[column]] = value
    assert is_valid_flow(table).tolist() == [False, True]


def test_real_flows_are_valid_and_unchanged_by_repair(shared):
    (source,) = read_tables(shared / "data/reference-flows/ja4-laptops.csv.gz")
    table = source.batches[0].table
    assert is_valid_flow(table).mean() > 0.98
    repaired = repair_flows(extract_independent_features(table), table)
    assert np.isclose(repaired, table, rtol=0.01, atol=0.5).all(axis=1).mean() > 0.85


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    """Its attack classes have 1, 5 and 11 training rows."""
    path = tmp_path_factory.mktemp("rows") / "rows.csv"
    generate_flows({"Benign": 200, "Bot": 1, "DDoS": 7, "PortScan": 16}).write_csv(path)
    return load_rows(path).split()


@pytest.fixture(scope="module")
def synthetic(split):
    return oversample_minorities(split, ["both"], SETTINGS, 0, CheckpointCache())


def test_the_generation_method_depends_on_the_class_size(split, synthetic):
    assert np.bincount(split.train.labels).tolist() == [140, 1, 5, 11]
    assert np.bincount(synthetic.get_rows("smote").labels).tolist() == [0, 102, 98, 92]
    assert np.bincount(synthetic.get_rows("ctgan").labels).tolist() == [0, 37, 37, 37]
    methods = [generated.method.split()[0] for generated in synthetic.by_stage["ctgan"].values()]
    assert methods == ["repeated", "SMOTE", "CTGAN"]
    assert synthetic.get_rows("none") is synthetic.get_rows("weights") is None


def test_synthetic_rows_are_valid_and_in_the_range_of_their_class(split, synthetic):
    rows = synthetic.get_rows("both")
    assert not find_violations(rows.table)
    durations = split.train.table[:, COLUMN_INDEX["Flow Duration"]]
    for row, label in zip(rows.table, rows.labels, strict=True):
        class_durations = durations[split.train.labels == label]
        assert class_durations.min() <= row[COLUMN_INDEX["Flow Duration"]] <= class_durations.max()


def test_oversampling_is_deterministic_and_ignores_held_out_rows(split, synthetic):
    empty_rows = LabelledRows(np.zeros((0, len(COLUMNS)), np.float32), np.zeros(0, int))
    second_run = oversample_minorities(
        split._replace(validation=empty_rows, test=empty_rows), ["both"], SETTINGS, 0, CheckpointCache()
    )
    np.testing.assert_array_equal(second_run.get_rows("both").table, synthetic.get_rows("both").table)


def test_fidelity_reports_copies_and_distances(split, synthetic):
    fidelity = measure_fidelity(split, synthetic)
    assert fidelity["Bot"]["kinds"]["smote"]["copies"] == 1
    generated = fidelity["PortScan"]["kinds"]["smote"]
    assert generated["copies"] < 0.1
    assert generated["impossible"] == 0
    assert 0 < generated["mean_distance"] < 0.6


def test_rows_of_another_feature_schema_are_repeated_and_not_repaired(tmp_path):
    generate_flows({"Benign": 200, "Bot": 30}).with_columns(pl.lit(0).alias("ICMP Code")).write_csv(
        tmp_path / "a.csv"
    )
    generated = oversample_minorities(load_rows(tmp_path).split(), ["both"], SETTINGS, 0, CheckpointCache())
    assert {stage[1].method for stage in generated.by_stage.values()} == {"repeated"}
