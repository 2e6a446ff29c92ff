"""The training pipeline: read, clean, split, balance, train, quantize, test and write the bundle."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from flowwarden.bundles.manifest import Metrics
from flowwarden.flows.cic_features import FEATURE_SCHEMA
from flowwarden.models.spec import ModelName
from flowwarden_trainer.balancing.fidelity import measure_fidelity
from flowwarden_trainer.balancing.oversampling import (
    SyntheticData,
    collect_synthetic_rows,
    count_minority_rows,
    oversample_minorities,
)
from flowwarden_trainer.checkpoints import CheckpointCache
from flowwarden_trainer.data.captures import Capture
from flowwarden_trainer.data.dataset import Split, load_dataset
from flowwarden_trainer.data.sources import InputFiles
from flowwarden_trainer.export.bundle import create_manifest, write_bundle
from flowwarden_trainer.reports.html_report import render_training_report
from flowwarden_trainer.reports.metrics import EvaluationResults, evaluate_model
from flowwarden_trainer.reports.model_card import MODEL_CARD_FILE, render_model_card
from flowwarden_trainer.samples import Samples
from flowwarden_trainer.sequences.builtin_model import load_builtin_sequence_model
from flowwarden_trainer.sequences.task import create_sequence_task
from flowwarden_trainer.settings import Settings

if TYPE_CHECKING:
    from flowwarden_trainer.hybrid import TrainedModel

log = logging.getLogger(__name__)


def train_bundle(
    files: InputFiles,
    sequence_captures: Sequence[Capture],
    settings: Settings,
    directory: Path,
    cache: CheckpointCache,
) -> tuple[EvaluationResults, str]:
    """Write the bundle to `directory`, and return the results and the HTML report.

    `sequence_captures` are not used for the flow model.
    """
    with cache.time_stage("reading, cleaning and splitting"):
        dataset = load_dataset(files, settings.data, settings.seed)
        split = dataset.split()
        captures = list(dict.fromkeys([*files.captures, *sequence_captures]))
        sequence_settings = settings.sequence_model if split.schema.feature_schema == FEATURE_SCHEMA else None
        sequence_data = sequence_settings and create_sequence_task(
            captures, settings.seed, sequence_settings.sequence_count
        )
    method = settings.balance.method
    synthetic = oversample_minorities(split, [method], settings.balance, settings.seed, cache)
    class_counts = _count_rows_by_class(split, synthetic, settings)

    # TensorFlow is imported late, to reject invalid input sooner and to load PyTorch's GPU build before it.
    from flowwarden_trainer.encoder import read_benign_inputs, train_encoder
    from flowwarden_trainer.hybrid import train_model

    synthetic_rows = collect_synthetic_rows(split, synthetic, method, settings.balance, settings.seed)
    task = split.create_task(synthetic_rows, use_class_weights=method == "weights")
    models: dict[ModelName, TrainedModel] = {
        "flow": train_model(task, settings.network, settings.seed, cache)
    }
    test_sets: dict[ModelName, Samples] = {"flow": split.schema.to_samples(split.test)}
    if sequence_settings and sequence_data:
        task, test_sets["conversation"] = sequence_data
        models["conversation"] = train_model(task, sequence_settings.network, settings.seed, cache)
    specs = {name: model.spec for name, model in models.items()}
    contents = {name: content for model in models.values() for name, content in model.files.items()}
    if sequence_settings and not sequence_data:
        log.info("The captures contain too few repeated connections: using the default conversation model")
        specs["conversation"], builtin_files = load_builtin_sequence_model()
        contents |= builtin_files
    encoder = train_encoder(read_benign_inputs(captures), settings.encoder, settings.seed, cache)
    contents |= encoder.files

    with cache.time_stage("testing"):
        results = {
            "settings": msgspec.to_builtins(settings),
            "dialect": split.schema.feature_schema,
            "sources": dataset.sources,
            "dropped": dataset.dropped_counts,
            "classes": class_counts,
            "synthetic": measure_fidelity(split, synthetic),
            "models": {name: _evaluate_model(model, test_sets[name]) for name, model in models.items()},
            "conversation_captures": len(captures) if sequence_data else 0,
            "default_conversation_model": bool(sequence_settings and not sequence_data),
            "encoder": encoder.results,
            "seconds": cache.seconds,
        }
    test_results = results["models"]["flow"]["test"]
    details = {
        **{
            name: test_results[name]
            for name in ("rows", "accuracy", "macro_f1", "roc_auc", "vae_roc_auc", "classes")
        },
        "data": msgspec.to_builtins(settings.data),
        "fill": split.fill_values.tolist(),
    }
    manifest = create_manifest(
        specs,
        contents,
        split.schema.feature_schema,
        Metrics(
            recall=test_results["recall"],
            false_positive_rate=test_results["false_positive_rate"],
            details=details,
        ),
        dataset.sources,
    )
    results["version"] = manifest.version
    card_path = directory / MODEL_CARD_FILE
    previous_card = card_path.read_text("utf-8", errors="replace") if card_path.is_file() else ""
    write_bundle(
        directory, manifest, contents | {MODEL_CARD_FILE: render_model_card(results, previous_card).encode()}
    )
    return results, render_training_report(results)


def _evaluate_model(model: TrainedModel, test: Samples) -> EvaluationResults:
    quantized, unquantized = (
        hybrid.score_rows(test.values).class_index for hybrid in (model.hybrid, model.unquantized)
    )
    return {
        **model.results,
        "inputs": model.spec.inputs,
        "importance": model.hybrid.baselines.importance,
        "test": evaluate_model(model.hybrid, test),
        "float_test": evaluate_model(model.unquantized, test),
        "changed_by_quantizing": float(np.mean(quantized != unquantized)),
    }


def _count_rows_by_class(
    split: Split, synthetic: SyntheticData, settings: Settings
) -> dict[str, EvaluationResults]:
    minority_counts, class_names = count_minority_rows(split, settings.balance), split.schema.classes
    parts = {"train": split.train, "validation": split.validation, "test": split.test}
    counts = {
        name: {
            **{part_name: int(np.sum(rows.labels == label)) for part_name, rows in parts.items()},
            "minority": label in minority_counts,
            **{
                stage: len(generated.table)
                if (generated := synthetic.by_stage.get(stage, {}).get(label))
                else 0
                for stage in ("smote", "ctgan")
            },
        }
        for label, name in enumerate(class_names)
    }
    for name, count in counts.items():
        sizes = ", ".join(f"{count[part_name]} {part_name}" for part_name in parts)
        log.info("%s: %s%s", name, sizes, " (a minority)" if count["minority"] else "")
    return counts
