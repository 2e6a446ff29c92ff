import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from flowwarden.models.preprocessing import (
    CLIP_LIMIT,
    compute_flow_inputs,
    is_scorable,
    scale_to_unit_range,
    standardize_values,
)
from flowwarden_trainer.data.cleaning import compute_scored_mask
from flowwarden_trainer.data.rows import make_column_getter
from flowwarden_trainer.data.sources import find_files, read_sources
from flowwarden_trainer.settings import load_settings

LENGTHS = ["TotLen Fwd Pkts", "Fwd Pkt Len Max", "Fwd Pkt Len Min", "Fwd Pkt Len Mean"]


@pytest.mark.parametrize(
    ("protocol", "captured", "expected"),
    [
        (6, [12, 6, 6, 6], [0, 0, 0, 0]),
        (17, [12, 6, 6, 6], [12, 6, 6, 6]),
        (6, [106, 100, 6, 53], [106, 100, 0, 53]),
        (6, [4380, 4380, 0, 2190], [4380, 1460, 0, 1460]),
    ],
    ids=["padding", "short datagrams", "padding beside data", "merged segments"],
)
def test_length_normalization(protocol, captured, expected):
    row = {name: np.array([value]) for name, value in zip(LENGTHS, captured, strict=True)}
    columns = (row | {"Protocol": np.array([protocol])}).__getitem__
    assert compute_flow_inputs(columns, LENGTHS, normalize_lengths=True).tolist() == [[expected]]
    assert compute_flow_inputs(columns, LENGTHS, normalize_lengths=False).tolist() == [[captured]]


@pytest.mark.parametrize(
    ("protocol", "packets", "payload", "syn", "scored"),
    [
        (6, 2, 0, 1, True),
        (6, 2, 1, 0, True),
        (17, 2, 0, 0, True),
        (6, 4, 0, 0, True),
        (6, 3, 0, 0, False),
        (17, 1, 50, 0, False),
        (1, 9, 0, 0, False),
    ],
)
def test_which_flows_are_scored(protocol, packets, payload, syn, scored):
    row = {"Protocol": protocol, "Tot Fwd Pkts": packets, "TotLen Fwd Pkts": payload, "PSH Flag Cnt": syn}
    assert is_scorable(lambda name: np.array([row.get(name, 0)])).tolist() == [scored]


@given(arrays("f4", (4, 1, 3), elements=st.floats(width=32, allow_nan=False)))
def test_standardized_values_are_bounded_and_the_input_is_unchanged(values):
    before = values.copy()
    scaled = standardize_values(values, np.ones(3, "f4"), np.full(3, 0.1, "f4"))
    assert (np.abs(scaled) <= CLIP_LIMIT).all()
    assert (np.abs(scale_to_unit_range(scaled) - 0.5) <= 0.5).all()
    np.testing.assert_array_equal(values, before)


def test_the_sensor_preset_excludes_capture_artefacts():
    artefacts = ("Port", "Win", "Header", "Seg Size", "IAT Min", "RST", "ECE", "Act Data", "Subflow", "Avg")
    assert not [
        name
        for name in load_settings("sensor").data.inputs
        if any(artefact in name for artefact in artefacts)
    ]


def test_the_meter_gives_each_input_the_range_that_the_published_rows_do(shared):
    settings = load_settings("sensor").data

    def read_values(*names):
        sources = read_sources(find_files([str(shared / "data" / name) for name in names], None, settings))
        tables = [
            batch.table[compute_scored_mask(batch.table, source)]
            for source in sources
            for batch in source.batches
        ]
        return compute_flow_inputs(
            make_column_getter(np.vstack(tables)), settings.inputs, normalize_lengths=True
        )[:, 0]

    published, metered = (
        read_values("rows/cic-ids2017.parquet", "rows/cse-cic-ids2018.parquet"),
        read_values("captures/train/benign"),
    )
    out_of_range = ((metered < published.min(axis=0)) | (metered > published.max(axis=0))).mean(axis=0)
    assert [
        name for name, fraction in zip(settings.inputs, out_of_range, strict=True) if fraction > 0.01
    ] == []
