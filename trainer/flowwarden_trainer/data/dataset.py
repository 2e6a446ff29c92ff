"""Read, clean and split a data set, without ever holding two copies of it."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from flowwarden.common.errors import FlowwardenError
from flowwarden.flows.cic_features import COLUMNS, FEATURE_SCHEMA
from flowwarden.models.preprocessing import normalize_length_columns
from flowwarden.schema.arrays import Values
from flowwarden.schema.families import ModelFamily
from flowwarden_trainer.data.cleaning import clean_sources, select_inputs, should_normalize_lengths
from flowwarden_trainer.data.feature_schemas import get_common_feature_schema
from flowwarden_trainer.data.rows import LabelledRows, make_column_getter
from flowwarden_trainer.data.sources import InputFiles, read_sources
from flowwarden_trainer.data.splitting import (
    LABEL_BITS,
    TEST_START,
    VALIDATION_START,
    Quantiles,
    SplitParts,
    assign_quantiles,
    compute_fill_values,
    hash_rows,
    impute_missing,
)
from flowwarden_trainer.data.threads import map_in_threads
from flowwarden_trainer.samples import Samples, TrainingTask, sample_indices_per_class
from flowwarden_trainer.settings import DataSettings

MIN_BENIGN_ROWS = 20

log = logging.getLogger(__name__)


class DatasetSchema(NamedTuple):
    """The features and classes of a data set."""

    inputs: tuple[str, ...]
    normalize_lengths: bool
    feature_schema: str
    present_columns: tuple[str, ...]
    """The features that every file contains."""
    classes: tuple[str, ...]
    families: tuple[ModelFamily, ...]

    def to_samples(self, rows: LabelledRows) -> Samples:
        return rows.to_samples(self.inputs, self.normalize_lengths)


class Split(NamedTuple):
    schema: DatasetSchema
    train: LabelledRows
    validation: LabelledRows
    test: LabelledRows
    fill_values: Values
    """The imputed value of each feature."""

    def create_task(
        self, synthetic: LabelledRows | None = None, use_class_weights: bool = False
    ) -> TrainingTask:
        schema = self.schema
        real_samples = schema.to_samples(self.train), schema.to_samples(self.validation)
        synthetic_samples = schema.to_samples(synthetic) if synthetic else None
        return TrainingTask(
            "flow",
            schema.inputs,
            schema.classes,
            schema.families,
            *real_samples,
            synthetic_samples,
            use_class_weights,
            schema.normalize_lengths,
        )


@dataclass(frozen=True)
class Dataset:
    """Deduplicated rows, ordered as training, validation and test rows, and not yet imputed."""

    schema: DatasetSchema
    rows: LabelledRows
    quantiles: Quantiles
    sources: list[str]
    dropped_counts: dict[str, int]

    def split(self) -> Split:
        """Split 70/10/20. The parts are views, so this imputes the data set itself."""
        train_end, validation_end = (
            int(np.sum(self.quantiles < limit)) for limit in (VALIDATION_START, TEST_START)
        )
        parts = (slice(train_end), slice(train_end, validation_end), slice(validation_end, None))
        return self._impute_split(SplitParts(*map(self.rows.take, parts)))

    def split_fold(self, fold_index: int, fold_count: int, exclude_test_rows: bool = False) -> Split:
        """Test on one of `fold_count` folds, and validate on the 10% of the rows that follow it."""
        quantiles = self.quantiles / (TEST_START if exclude_test_rows else 1)
        is_test = np.floor(quantiles * fold_count) == fold_index
        is_remaining = (quantiles < 1) & ~is_test
        is_validation = (quantiles - (fold_index + 1) / fold_count) % 1 < 0.1
        return self._impute_split(
            SplitParts(
                *map(self.rows.take, (is_remaining & ~is_validation, is_remaining & is_validation, is_test))
            )
        )

    def _impute_split(self, parts: SplitParts) -> Split:
        if not all((rows.labels == 0).any() for rows in parts) or not parts.train.labels.any():
            raise FlowwardenError("there are too few rows to split; add rows, or use fewer folds")
        fill_values = compute_fill_values(parts.train.table)
        for rows in parts:
            impute_missing(rows.table, fill_values)
        return Split(self.schema, *parts, fill_values)


def load_dataset(files: InputFiles, settings: DataSettings, seed: int) -> Dataset:
    sources = read_sources(files)
    feature_schema = get_common_feature_schema(sources)
    if feature_schema != FEATURE_SCHEMA:
        log.warning(
            "the rows have the feature schema %s, so the sensor will reject this bundle", feature_schema
        )
    normalize_lengths = should_normalize_lengths(settings, feature_schema)
    inputs = select_inputs(sources, settings, normalize_lengths)
    dropped_counts: Counter[str] = Counter()
    batches, classes = clean_sources(sources, settings, normalize_lengths, dropped_counts)

    labels = np.concatenate([rows.labels for rows in batches])
    # Benign first, then the non-empty classes by name, so that the file order has no effect.
    attack_labels = [label for label, row_count in enumerate(np.bincount(labels)) if label and row_count]
    order = [0, *sorted(attack_labels, key=classes.names.__getitem__)]
    if len(order) > 1 << LABEL_BITS:
        raise FlowwardenError(f"the data has over {1 << LABEL_BITS} classes; set data.classes to families")
    new_labels = np.zeros(len(classes.names), np.intp)
    new_labels[order] = range(len(order))
    labels = new_labels[labels]

    def hash_inputs(rows: LabelledRows) -> np.ndarray:
        columns = make_column_getter(rows.table)
        return hash_rows(normalize_length_columns(columns) if normalize_lengths else columns, inputs, seed)

    quantiles = assign_quantiles(np.concatenate(map_in_threads(hash_inputs, batches)), labels)
    dropped_counts["duplicates"] = int(np.isnan(quantiles).sum())
    if settings.rows_per_class:
        unique_indices = np.flatnonzero(~np.isnan(quantiles))
        excess_indices = np.delete(
            unique_indices, sample_indices_per_class(labels[unique_indices], settings.rows_per_class, seed)
        )
        quantiles[excess_indices], dropped_counts["over a class's share"] = np.nan, len(excess_indices)
    _require_benign_and_attacks(labels[~np.isnan(quantiles)])

    schema = DatasetSchema(
        inputs,
        normalize_lengths,
        feature_schema,
        tuple(column for column in COLUMNS if all(column in source.present_columns for source in sources)),
        tuple(classes.names[label] for label in order),
        tuple(cast(ModelFamily, classes.families[label]) for label in order[1:]),
    )
    table, source_indices = _gather_rows(batches, quantiles)
    names = [Path(source.name).name for source in sources]
    return Dataset(
        schema,
        LabelledRows(table, labels[source_indices]),
        quantiles[source_indices],
        names,
        dict(+dropped_counts),
    )


def _require_benign_and_attacks(labels: np.ndarray) -> None:
    benign_count = int(np.sum(labels == 0))
    if benign_count < MIN_BENIGN_ROWS or benign_count == len(labels):
        raise FlowwardenError(
            f"the data has {benign_count} distinct benign rows and {len(labels) - benign_count} attack rows; "
            f"training needs attacks and at least {MIN_BENIGN_ROWS} benign rows"
        )


def _gather_rows(batches: list[LabelledRows], quantiles: Quantiles) -> tuple[Values, np.ndarray]:
    """Copy the rows whose quantile is not NaN into one table in split order, freeing each copied batch."""
    part_indices = np.where(
        np.isnan(quantiles), 3, np.digitize(quantiles, (VALIDATION_START, TEST_START))
    ).astype(np.int8)
    source_indices = np.argsort(part_indices, kind="stable")[: np.sum(part_indices < 3)]
    table, destination_indices = (
        np.empty((len(source_indices), len(COLUMNS)), np.float32),
        np.full(len(quantiles), -1),
    )
    destination_indices[source_indices] = np.arange(len(source_indices))
    batch_ends = np.cumsum([len(rows.labels) for rows in batches])
    pending_batches = dict(
        enumerate(zip(batches, np.split(destination_indices, batch_ends[:-1]), strict=True))
    )
    batches.clear()

    def copy_batch(batch_index: int) -> None:
        rows, destinations = pending_batches.pop(batch_index)
        table[destinations[destinations >= 0]] = rows.table[destinations >= 0]

    map_in_threads(copy_batch, range(len(batch_ends)))
    return table, source_indices
