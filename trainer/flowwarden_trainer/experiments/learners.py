"""Train and evaluate one learner on one split: the unit of work of every experiment."""

import time
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

import numpy as np

from flowwarden_trainer.checkpoints import CheckpointCache
from flowwarden_trainer.data.dataset import Split
from flowwarden_trainer.data.rows import LabelledRows
from flowwarden_trainer.reports.metrics import (
    METRIC_TITLES,
    EvaluationResults,
    compute_classification_metrics,
    evaluate_model,
)
from flowwarden_trainer.samples import Samples, compute_class_weights
from flowwarden_trainer.settings import BalancingMethod, Learner, NetworkSettings

if TYPE_CHECKING:
    from flowwarden_trainer.networks.fitting import FitResult

METRICS = {
    key: METRIC_TITLES[key]
    for key in ("accuracy", "precision", "recall", "f1", "false_positive_rate", "macro_f1")
}
VALIDATION_METRIC = "validation_macro_f1"
"""The metric for model selection, so that the test rows stay held out."""


def train_shared_vae(split: Split, settings: NetworkSettings, seed: int) -> FitResult:
    from flowwarden_trainer.hybrid import train_benign_vae

    return train_benign_vae(split.create_task(), settings, seed)


def score_hybrid(
    split: Split,
    synthetic_rows: LabelledRows | None,
    method: BalancingMethod,
    settings: NetworkSettings,
    seed: int,
    vae: FitResult | None,
) -> EvaluationResults:
    """Test the quantized hybrid."""
    from flowwarden_trainer.hybrid import train_hybrid

    start_time, task = time.perf_counter(), split.create_task(synthetic_rows, method == "weights")
    trained = train_hybrid(task, settings, seed, CheckpointCache(), vae)
    results = evaluate_model(trained.hybrid, split.schema.to_samples(split.test))
    return results | {
        VALIDATION_METRIC: evaluate_model(trained.hybrid, task.validation)["macro_f1"],
        "seconds": time.perf_counter() - start_time,
        "device": trained.results["device"],
    }


def score_trees(
    split: Split,
    synthetic_rows: LabelledRows | None,
    method: BalancingMethod,
    learner: Learner,
    tree_count: int,
    seed: int,
) -> EvaluationResults:
    """Test Random Forest or XGBoost, with their libraries' defaults."""
    from sklearn.ensemble import RandomForestClassifier
    from xgboost import XGBClassifier

    start_time, task = time.perf_counter(), split.create_task(synthetic_rows)
    train, test = task.train.concatenate(task.synthetic), split.schema.to_samples(split.test)
    present_labels, labels = np.unique(train.labels, return_inverse=True)  # XGBoost needs contiguous labels.
    weights = compute_class_weights(labels, len(present_labels))[labels] if method == "weights" else None
    estimator_class = RandomForestClassifier if learner == "forest" else XGBClassifier
    model = estimator_class(n_estimators=tree_count, n_jobs=1, random_state=seed)
    model.fit(train.values[:, 0], labels, sample_weight=weights)

    def evaluate_samples(samples: Samples) -> EvaluationResults:
        probabilities = model.predict_proba(samples.values[:, 0])
        return compute_classification_metrics(
            samples.labels, present_labels[probabilities.argmax(axis=1)], -probabilities[:, 0], task.classes
        )

    return evaluate_samples(test) | {
        VALIDATION_METRIC: evaluate_samples(task.validation)["macro_f1"],
        "seconds": time.perf_counter() - start_time,
        "device": "CPU",
    }


def compute_mean_and_std(values: list[float]) -> dict[str, Any]:
    return {"mean": fmean(values), "deviation": stdev(values) if len(values) > 1 else None}


def summarize_runs(runs: list[EvaluationResults]) -> EvaluationResults:
    """Return the mean and sample standard deviation of each metric, and each class's mean recall."""
    recalls: dict[str, list[float]] = {}
    for run in runs:
        for name, class_metrics in run["classes"].items():
            recalls.setdefault(name, []).append(class_metrics["recall"])
    return {
        **{
            metric: compute_mean_and_std([run[metric] for run in runs])
            for metric in (*METRICS, VALIDATION_METRIC)
        },
        "class_recall": {name: fmean(values) for name, values in recalls.items()},
    }
