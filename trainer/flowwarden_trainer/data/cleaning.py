"""Feature selection, label encoding and row filtering."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl

from flowwarden.common.errors import FlowwardenError
from flowwarden.flows.cic_features import COLUMNS, FEATURE_SCHEMA
from flowwarden.models.preprocessing import is_scorable, normalize_length_columns
from flowwarden.schema.arrays import Mask, Values
from flowwarden_trainer.data.column_names import LABEL_COLUMN
from flowwarden_trainer.data.labels import ClassEncoder
from flowwarden_trainer.data.rows import PORT_COLUMNS, Batch, LabelledRows, Source, make_column_getter
from flowwarden_trainer.data.sources import require_columns
from flowwarden_trainer.samples import Labels, sample_indices
from flowwarden_trainer.settings import DataSettings

CORE_COLUMNS = ("Flow Duration", "Tot Fwd Pkts", "Tot Bwd Pkts", "TotLen Fwd Pkts", "TotLen Bwd Pkts")
SCORING_COLUMNS = ("Protocol", "PSH Flag Cnt", "Fwd Pkt Len Max", "Bwd Pkt Len Max")
"""The columns, beside `CORE_COLUMNS`, that decide whether the sensor would score a row."""

log = logging.getLogger(__name__)


def select_inputs(
    sources: Sequence[Source], settings: DataSettings, normalize_lengths: bool
) -> tuple[str, ...]:
    """Return `settings.inputs`, or else the files' features. Only ports and protocol may be missing."""
    tables = [source for source in sources if not source.is_capture] or sources
    optional_columns = (*PORT_COLUMNS, "Protocol")
    inputs = settings.inputs or tuple(
        column
        for column in COLUMNS
        if (all if column in optional_columns else any)(column in source.present_columns for source in tables)
    )
    for source in sources:
        required_columns = [
            *CORE_COLUMNS,
            *inputs,
            *(SCORING_COLUMNS if normalize_lengths else ()),
            *(() if source.is_capture else (LABEL_COLUMN,)),
        ]
        require_columns(source, list(dict.fromkeys(required_columns)))
    if not settings.inputs and (missing_columns := [column for column in COLUMNS if column not in inputs]):
        log.info(
            "the files contain %d of the 79 features, and lack %s", len(inputs), ", ".join(missing_columns)
        )
    return inputs


def should_normalize_lengths(settings: DataSettings, feature_schema: str) -> bool:
    """Length normalization depends on the behaviour of CICFlowMeter 3.0."""
    return settings.normalize_lengths and feature_schema == FEATURE_SCHEMA


def compute_scored_mask(table: Values, source: Source) -> Mask:
    """In a published row, Ethernet padding can make a TCP teardown fragment appear to have payload."""
    columns = make_column_getter(table)
    return is_scorable(columns if source.is_capture else normalize_length_columns(columns)) & ~(
        columns("Flow Duration") < 0
    )


def encode_labels(batch: Batch, get_class_index: Callable[[str], int]) -> Labels:
    indices = {label: get_class_index(label) for label in batch.labels.unique(maintain_order=True)}
    return batch.labels.replace_strict(indices, return_dtype=pl.Int64).to_numpy()


def clean_sources(
    sources: Sequence[Source], settings: DataSettings, normalize_lengths: bool, dropped_counts: Counter[str]
) -> tuple[list[LabelledRows], ClassEncoder]:
    """Consume the batches of `sources`, and count the dropped rows by reason in `dropped_counts`."""
    classes, kept_batches = ClassEncoder(settings), []
    for source in sources:
        parts = []
        while source.batches:
            batch = source.batches.pop(0)
            labels = encode_labels(batch, partial(classes.get_or_add_index, file_name=source.name))
            rows = LabelledRows(batch.table, labels)
            parts.append(rows.take(compute_scored_mask(rows.table, source)) if normalize_lengths else rows)
            dropped_counts["unscored"] += len(rows.labels) - len(parts[-1].labels)
        if source.is_capture and parts:
            all_rows = LabelledRows(*map(np.concatenate, zip(*parts, strict=True)))
            parts = [all_rows.take(sample_indices(len(all_rows.labels), settings.rows_per_capture))]
            dropped_counts["over a capture's share"] += len(all_rows.labels) - len(parts[0].labels)
        kept_batches += [rows for rows in parts if len(rows.labels)]
    if not kept_batches:
        raise FlowwardenError("the data contains only flows that the sensor does not score")
    return kept_batches, classes
