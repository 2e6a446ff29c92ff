"""Decide which classes get how many synthetic rows, and from which generator."""

import logging
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from flowwarden.flows.cic_features import FEATURE_SCHEMA
from flowwarden_trainer.balancing.augmentation import augment_benign_rows
from flowwarden_trainer.balancing.generators import (
    CTGAN_MIN_ROWS,
    GeneratedRows,
    generate_ctgan_rows,
    generate_smote_rows,
    repeat_rows,
)
from flowwarden_trainer.balancing.repair import REQUIRED_COLUMNS
from flowwarden_trainer.checkpoints import CheckpointCache
from flowwarden_trainer.data.dataset import Split
from flowwarden_trainer.data.rows import LabelledRows
from flowwarden_trainer.samples import sample_indices_per_class
from flowwarden_trainer.settings import BalanceSettings, BalancingMethod

_NEGATIVES_PER_CLASS = 1000
_METHODS_BY_STAGE = {"smote": ("smote", "both"), "ctgan": ("ctgan", "both")}

log = logging.getLogger(__name__)


class SyntheticData(NamedTuple):
    """The generated rows by stage and class label, shared by all balancing methods that use a stage."""

    by_stage: dict[str, dict[int, GeneratedRows]]

    def filter_by_method(self, method: BalancingMethod) -> SyntheticData:
        return SyntheticData(
            {
                stage: generated
                for stage, generated in self.by_stage.items()
                if method in _METHODS_BY_STAGE[stage]
            }
        )

    def get_rows(self, method: BalancingMethod) -> LabelledRows | None:
        parts = [
            LabelledRows(generated_rows.table, np.full(len(generated_rows.table), label))
            for by_label in self.filter_by_method(method).by_stage.values()
            for label, generated_rows in by_label.items()
        ]
        return LabelledRows(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def count_minority_rows(split: Split, settings: BalanceSettings) -> dict[int, int]:
    """Return the training row count of each attack class below `smote_rows`, rarest first."""
    counts = np.bincount(split.train.labels)
    rarest_first = map(int, np.argsort(counts, kind="stable"))
    return {
        label: int(counts[label])
        for label in rarest_first
        if label and 0 < counts[label] < settings.smote_rows
    }


def is_repairable(split: Split) -> bool:
    """Repair needs the sensor's feature schema and all of the independent features."""
    return split.schema.feature_schema == FEATURE_SCHEMA and REQUIRED_COLUMNS.issubset(
        split.schema.present_columns
    )


def collect_synthetic_rows(
    split: Split, synthetic: SyntheticData, method: BalancingMethod, settings: BalanceSettings, seed: int
) -> LabelledRows | None:
    """Return the oversampled rows of `method` and the augmented benign rows, or None if there are none."""
    parts = [rows] if (rows := synthetic.get_rows(method)) else []
    if settings.augmented_benign_count and is_repairable(split):
        parts.append(augment_benign_rows(split.train, settings.augmented_benign_count, seed))
    return LabelledRows(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def oversample_minorities(
    split: Split,
    methods: Collection[BalancingMethod],
    settings: BalanceSettings,
    seed: int,
    cache: CheckpointCache,
) -> SyntheticData:
    """Generate the rows that `methods` need, from training rows only."""
    train, minority_counts = split.train, count_minority_rows(split, settings)

    def create_call(stage: str, label: int) -> partial[GeneratedRows]:
        real = train.table[train.labels == label]
        row_count = settings.smote_rows - len(real) if stage == "smote" else settings.ctgan_rows
        if not is_repairable(split) or len(real) == 1:
            return partial(repeat_rows, real, row_count, seed)
        if stage == "smote" or len(real) < CTGAN_MIN_ROWS:
            return partial(generate_smote_rows, real, row_count, seed + (stage == "ctgan"))
        sample = train.take(sample_indices_per_class(train.labels, _NEGATIVES_PER_CLASS, seed))
        return partial(
            generate_ctgan_rows,
            real,
            sample.table[sample.labels != label],
            row_count,
            settings.ctgan_steps,
            seed,
        )

    by_stage = {}
    for stage, labels in (
        ("smote", list(minority_counts)),
        ("ctgan", list(minority_counts)[: settings.ctgan_classes]),
    ):
        if set(methods) & set(_METHODS_BY_STAGE[stage]):
            by_stage[stage] = cache.run_parallel(
                stage.upper(), {label: create_call(stage, label) for label in labels}
            )
            for label, generated in by_stage[stage].items():
                name = split.schema.classes[label]
                log.info(
                    "%s: %d real and %d synthetic rows (%s)",
                    name,
                    minority_counts[label],
                    len(generated.table),
                    generated.method,
                )
    return SyntheticData(by_stage)
