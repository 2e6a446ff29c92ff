"""Select the confidence and anomaly thresholds from the quantized models' validation scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flowwarden.models.hybrid import Scores, Verdict, apply_hybrid_rule
from flowwarden_trainer.reports.metrics import compute_detection_metrics
from flowwarden_trainer.samples import Labels

PERCENTILES = (95.0, 96.0, 97.0, 98.0, 99.0, 99.5)
PREFERRED_CONFIDENCE_THRESHOLD = 0.80
F1_TOLERANCE = 0.002
"""Among thresholds this close to the best F1, the one nearest to the preferred value is selected."""


class Thresholds(NamedTuple):
    confidence: float
    anomaly: float
    confidence_search: list[dict[str, Any]]
    anomaly_sensitivity: list[dict[str, Any]]

    def to_report(self) -> dict[str, Any]:
        """Return the fields under their keys in report.json."""
        return {
            "cutoff": self.confidence,
            "anomaly": self.anomaly,
            "cutoff_search": self.confidence_search,
            "anomaly_sensitivity": self.anomaly_sensitivity,
        }


def select_thresholds(
    scores: Scores, labels: Labels, confidence_thresholds: Sequence[float], percentile: float
) -> Thresholds:
    is_attack = labels != 0

    def compute_anomaly_threshold(anomaly_percentile: float) -> float:
        return max(float(np.percentile(scores.anomaly_score[~is_attack], anomaly_percentile)), 1e-9)

    def compute_verdicts(confidence_threshold: float, anomaly_percentile: float) -> Any:
        return apply_hybrid_rule(
            scores.class_index != 0,
            scores.confidence >= confidence_threshold,
            scores.anomaly_score > compute_anomaly_threshold(anomaly_percentile),
        )

    # A weak verdict is below the confidence threshold, so the search does not count it as a detection.
    negative_verdicts = (Verdict.BENIGN, Verdict.WEAK)
    search = [
        {
            "cutoff": confidence_threshold,
            **compute_detection_metrics(
                is_attack, ~np.isin(compute_verdicts(confidence_threshold, percentile), negative_verdicts)
            ),
        }
        for confidence_threshold in confidence_thresholds
    ]
    best_f1 = max(row["f1"] for row in search)
    confidence_threshold = min(
        (row["cutoff"] for row in search if row["f1"] >= best_f1 - F1_TOLERANCE),
        key=lambda candidate: abs(candidate - PREFERRED_CONFIDENCE_THRESHOLD),
    )
    sensitivity = [
        {
            "percentile": anomaly_percentile,
            "threshold": compute_anomaly_threshold(anomaly_percentile),
            "vae_recall": compute_detection_metrics(
                is_attack, scores.anomaly_score > compute_anomaly_threshold(anomaly_percentile)
            )["recall"],
            **compute_detection_metrics(
                is_attack, compute_verdicts(confidence_threshold, anomaly_percentile) != Verdict.BENIGN
            ),
        }
        for anomaly_percentile in PERCENTILES
    ]
    return Thresholds(confidence_threshold, compute_anomaly_threshold(percentile), search, sensitivity)
