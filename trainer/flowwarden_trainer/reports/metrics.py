"""Classification metrics. The dictionary keys are those of report.json."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score, confusion_matrix, precision_recall_fscore_support, roc_auc_score

from flowwarden.models.hybrid import VERDICT_NAMES, HybridModel, Scores, Verdict
from flowwarden.schema.arrays import Mask
from flowwarden_trainer.samples import Labels, Samples

type EvaluationResults = dict[str, Any]
METRIC_TITLES = {
    "accuracy": "Accuracy",
    "recall": "Attack recall",
    "precision": "Attack precision",
    "f1": "Attack F1",
    "false_positive_rate": "False-positive rate",
    "macro_precision": "Macro precision",
    "macro_recall": "Macro recall",
    "macro_f1": "Macro-F1",
    "roc_auc": "ROC-AUC",
}
ESCALATED_LABEL = "unknown"
"""The predicted class of a row whose verdict is `ESCALATED`."""


def compute_detection_metrics(is_attack: Mask, is_flagged: Mask) -> dict[str, float]:
    """Return the binary metrics of attack against benign. An undefined rate is 0."""
    precision, recall, f1, _ = precision_recall_fscore_support(
        is_attack, is_flagged, average="binary", zero_division=0
    )
    rates = confusion_matrix(is_attack, is_flagged, labels=[False, True], normalize="true")
    return {
        "precision": float(precision),
        "recall": float(recall),
        "f1": float(f1),
        "false_positive_rate": float(rates[0, 1]),
    }


def _compute_roc_auc(is_attack: Mask, scores: NDArray[Any]) -> float | None:
    return float(roc_auc_score(is_attack, scores)) if is_attack.any() and not is_attack.all() else None


def compute_classification_metrics(
    labels: Labels, predicted: Labels, attack_scores: NDArray[Any], classes: Sequence[str]
) -> EvaluationResults:
    """`predicted` is `len(classes)` for an escalated row. Macro averages cover the classes in `labels`."""
    confusion = confusion_matrix(labels, predicted, labels=range(len(classes) + 1))[:-1]
    precision, recall, f1, support = precision_recall_fscore_support(
        labels, predicted, labels=range(len(classes)), zero_division=0
    )
    per_class = {
        classes[label]: {
            "rows": int(support[label]),
            "precision": float(precision[label]),
            "recall": float(recall[label]),
            "f1": float(f1[label]),
            "flagged": float(1 - confusion[label, 0] / support[label]),
        }
        for label in np.flatnonzero(support).tolist()
    }
    return {
        "rows": len(labels),
        "accuracy": float(accuracy_score(labels, predicted)),
        **compute_detection_metrics(labels != 0, predicted != 0),
        "roc_auc": _compute_roc_auc(labels != 0, attack_scores),
        **{
            f"macro_{rate}": float(np.mean([metrics[rate] for metrics in per_class.values()]))
            for rate in ("precision", "recall", "f1")
        },
        "classes": per_class,
        "confusion": {
            "actual": list(classes),
            "predicted": [*classes, ESCALATED_LABEL],
            "rows": confusion.tolist(),
        },
    }


def predict_labels(scores: Scores, classes: Sequence[str]) -> Labels:
    return np.where(scores.verdict == Verdict.ESCALATED, len(classes), scores.class_index)


def evaluate_model(
    model: HybridModel, samples: Samples, classes: Sequence[str] | None = None
) -> EvaluationResults:
    """Score `samples` as the sensor would. `classes` may extend the model's classes."""
    classes = classes or model.spec.classes
    scores = model.score_rows(samples.values)
    attack_scores = model.predict_probabilities(samples.values)[:, 1:].sum(axis=1)
    return {
        **compute_classification_metrics(
            samples.labels, predict_labels(scores, classes), attack_scores, classes
        ),
        "vae_roc_auc": _compute_roc_auc(samples.labels != 0, scores.anomaly_score),
        "verdicts": {name: int(np.sum(scores.verdict == verdict)) for verdict, name in VERDICT_NAMES.items()},
    }
