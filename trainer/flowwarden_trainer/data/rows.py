"""Flow rows in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowwarden.flows.cic_features import COLUMNS, FEATURE_SCHEMA
from flowwarden.models.preprocessing import compute_flow_inputs
from flowwarden.schema.arrays import ColumnGetter, Values
from flowwarden_trainer.samples import Labels, Samples

COLUMN_INDEX = {column: index for index, column in enumerate(COLUMNS)}
PORT_COLUMNS = ("Src Port", "Dst Port")
FLAG_COLUMNS = tuple(column for column in COLUMNS if "Flag" in column)
CATEGORICAL_COLUMNS = (
    *PORT_COLUMNS,
    "Protocol",
    *FLAG_COLUMNS,
    "Init Fwd Win Byts",
    "Init Bwd Win Byts",
    "Fwd Seg Size Min",
)
"""The features whose values cannot be interpolated."""


def make_column_getter(table: Values) -> ColumnGetter:
    """`table` has one row per flow and all 79 features, with NaN for those that its file lacks."""
    return lambda column: table[:, COLUMN_INDEX[column]]


def build_table(columns: ColumnGetter) -> Values:
    return np.array([columns(column) for column in COLUMNS], np.float32).T


class Batch(NamedTuple):
    table: Values
    labels: pl.Series
    """The raw labels, or empty strings if the file has none."""
    cells: pl.DataFrame | None = None
    """Every column as it was read, if `keep_cells` was set."""


@dataclass
class Source:
    """The rows of one file."""

    name: str
    batches: list[Batch]
    present_columns: frozenset[str] = field(default=frozenset(COLUMNS))
    feature_schema: str = FEATURE_SCHEMA
    is_capture: bool = False


class LabelledRows(NamedTuple):
    table: Values
    labels: Labels

    def take(self, selection: NDArray[Any] | slice) -> LabelledRows:
        return LabelledRows(self.table[selection], self.labels[selection])

    def to_samples(self, inputs: Sequence[str], normalize_lengths: bool) -> Samples:
        return Samples(
            np.ascontiguousarray(
                compute_flow_inputs(make_column_getter(self.table), inputs, normalize_lengths)
            ),
            self.labels,
        )
