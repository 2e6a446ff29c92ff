"""Score rows and captures with a bundle's quantized flow model."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from flowwarden.bundles.loader import Bundle
from flowwarden.common.errors import FlowwardenError
from flowwarden.flows.cic_features import COLUMNS
from flowwarden.models.hybrid import VERDICT_NAMES, HybridModel, Verdict
from flowwarden.models.preprocessing import compute_flow_inputs
from flowwarden.schema.arrays import Mask, Values
from flowwarden_trainer.data.cleaning import CORE_COLUMNS, SCORING_COLUMNS, compute_scored_mask, encode_labels
from flowwarden_trainer.data.column_names import LABEL_COLUMN
from flowwarden_trainer.data.feature_schemas import get_common_feature_schema
from flowwarden_trainer.data.labels import ClassEncoder, is_placeholder
from flowwarden_trainer.data.rows import Batch, Source, make_column_getter
from flowwarden_trainer.data.sources import require_columns
from flowwarden_trainer.data.splitting import impute_missing
from flowwarden_trainer.reports.metrics import (
    ESCALATED_LABEL,
    EvaluationResults,
    evaluate_model,
    predict_labels,
)
from flowwarden_trainer.samples import Samples
from flowwarden_trainer.settings import DataSettings

_UNLABELLED = -1

log = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    results: EvaluationResults | None
    """None if no row is both labelled and scored."""
    predictions: pl.DataFrame | None


def get_data_settings(bundle: Bundle) -> DataSettings:
    """Return the label settings that `bundle` was trained with."""
    stored_settings = bundle.manifest.metrics.details.get("data", {"classes": "families"})
    return msgspec.convert(
        {key: value for key, value in stored_settings.items() if key in ("classes", "labels")}, DataSettings
    )


def evaluate_bundle(
    bundle: Bundle, sources: Sequence[Source], settings: DataSettings, with_predictions: bool
) -> Evaluation:
    """Score every row, including duplicates. If `with_predictions` is true, labels are optional."""
    model, manifest = bundle.models["flow"], bundle.manifest
    spec = model.spec
    if (feature_schema := get_common_feature_schema(sources)) != manifest.feature_schema:
        log.warning(
            "the rows have the feature schema %s but the bundle has %s, so the metrics are unreliable",
            feature_schema,
            manifest.feature_schema,
        )
    fill_values = np.array(manifest.metrics.details.get("fill", [0] * len(COLUMNS)), np.float32)
    classes = ClassEncoder(settings, tuple(spec.classes))
    sample_batches, prediction_batches, unscored_count = [], [], 0
    for source in sources:
        required_columns = [
            *spec.inputs,
            *((*CORE_COLUMNS, *SCORING_COLUMNS) if spec.normalize_lengths else ()),
        ]
        if not (with_predictions or source.is_capture):
            required_columns.append(LABEL_COLUMN)
        require_columns(source, list(dict.fromkeys(required_columns)))

        def get_class_index(label: str, source_name: str = source.name) -> int:
            if with_predictions and is_placeholder(label):
                return _UNLABELLED
            return classes.get_or_add_index(label, source_name)

        for batch in source.batches:
            labels = encode_labels(batch, get_class_index)
            impute_missing(batch.table, fill_values)
            is_scored = (
                compute_scored_mask(batch.table, source)
                if spec.normalize_lengths
                else np.ones(len(labels), bool)
            )
            values = compute_flow_inputs(make_column_getter(batch.table), spec.inputs, spec.normalize_lengths)
            unscored_count += int(np.sum(~is_scored))
            is_evaluated = is_scored & (labels != _UNLABELLED)
            sample_batches.append(Samples(values[is_evaluated], labels[is_evaluated]))
            if with_predictions:
                prediction_batches.append(_append_predictions(model, batch, values, is_scored))
    samples = Samples(*map(np.concatenate, zip(*sample_batches, strict=True)))
    if not len(samples.labels) and not with_predictions:
        raise FlowwardenError(f"all {unscored_count} rows are TCP teardown fragments or other unscored flows")
    results = {
        "version": manifest.version,
        "dialect": feature_schema,
        "sources": [source.name for source in sources],
        "unscored": unscored_count,
    }
    return Evaluation(
        results | {"test": evaluate_model(model, samples, classes.names)} if len(samples.labels) else None,
        _escape_csv_formulas(pl.concat(prediction_batches, how="diagonal_relaxed"))
        if with_predictions
        else None,
    )


def _append_predictions(model: HybridModel, batch: Batch, values: Values, is_scored: Mask) -> pl.DataFrame:
    """Add the prediction columns. An unscored row raises no alert, so it is predicted benign."""
    cells = batch.cells
    if cells is None:
        cells = pl.DataFrame(batch.table, list(COLUMNS), orient="row").with_columns(
            batch.labels.cast(pl.String).alias(LABEL_COLUMN)
        )
    scores, class_names = model.score_rows(values), [*model.spec.classes, ESCALATED_LABEL]
    verdicts = [*(VERDICT_NAMES[verdict] for verdict in Verdict), "unscored"]
    return cells.with_columns(
        predicted=pl.Series(class_names).gather(predict_labels(scores, model.spec.classes) * is_scored),
        confidence=pl.Series(np.where(is_scored, scores.confidence, np.nan), nan_to_null=True),
        anomaly=pl.Series(np.where(is_scored, scores.anomaly_score, np.nan), nan_to_null=True),
        verdict=pl.Series(verdicts).gather(np.where(is_scored, scores.verdict, len(Verdict))),
    )


def _escape_csv_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """Prefix an apostrophe to cells that a spreadsheet would evaluate. Negative numbers are unchanged."""

    def escape_cells(cells: pl.Expr) -> pl.Expr:
        is_formula = cells.str.contains(r"(?s)^\s*[=+@-].") & cells.cast(pl.Float64, strict=False).is_null()
        return pl.when(is_formula).then(cells.str.replace("^", "'")).otherwise(cells)

    table = table.cast({pl.Categorical: pl.String, pl.Enum: pl.String}).with_columns(
        escape_cells(pl.col(pl.String))
    )
    table.columns = pl.select(escape_cells(pl.lit(pl.Series(table.columns)))).to_series().to_list()
    return table
