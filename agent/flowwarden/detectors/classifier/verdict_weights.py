"""The weight of each verdict in a client's score. docs/detection.md gives the reasons."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from flowwarden.detectors.classifier.signatures import FAMILIES
from flowwarden.models.hybrid import HybridModel, Scores, Verdict
from flowwarden.models.sequence_features import ConnectionSequences
from flowwarden.models.spec import ModelName
from flowwarden.schema.arrays import Column

_ANOMALOUS = len(Verdict)
"""An extra verdict: benign to the classifier, with an anomaly score far above the threshold."""
_ANOMALOUS_THRESHOLD_FACTOR = 2.0
_VERDICT_COUNT = _ANOMALOUS + 1

# What each verdict adds to its family's score. A benign verdict subtracts from all the model's families.
_WEIGHTS: dict[ModelName, dict[int, float]] = {
    "flow": {
        Verdict.ATTACK: 0.04,
        Verdict.REINFORCED: 0.03,
        Verdict.WEAK: 0.008,
        Verdict.ESCALATED: 0.04,
        _ANOMALOUS: 0.005,
        Verdict.BENIGN: -0.05,
    },
    "conversation": {
        Verdict.ATTACK: 0.55,
        Verdict.REINFORCED: 0.55,
        Verdict.WEAK: 0.45,
        Verdict.ESCALATED: 0.3,
        _ANOMALOUS: 0.1,
        Verdict.BENIGN: -0.3,
    },
}
_MAX_SCORE = 1.5
# One flow of a password attack resembles one login, and one probe a health check. So for a family that
# another detector covers, flow verdicts are only supporting evidence.
_MAX_SUPPORTING_SCORE = 0.3
_FULL_WEIGHT_MESSAGE_COUNT = 8
_MIN_MESSAGE_MULTIPLIER = 0.47
_FULL_WEIGHT_LOG_ODDS = 4.0  # an attack probability of 98%


class WeightTable(NamedTuple):
    """One row for each combination of model, class and verdict."""

    weights: Column
    """Shaped (rows, families)."""
    max_scores: Column
    """Shaped (rows, families): the score up to which the weights apply."""
    predicted_families: Column
    """An index into `FAMILIES`, or -1 for benign."""


class VerdictWeights:
    def __init__(self, models: Mapping[ModelName, HybridModel]) -> None:
        self._models = models
        self._first_rows: dict[ModelName, int] = {}
        rows: list[tuple[Column, Column, int]] = []
        for name, model in models.items():
            self._first_rows[name] = len(rows)
            for class_index in range(len(model.spec.classes)):
                rows += [self._build_row(name, class_index, verdict) for verdict in range(_VERDICT_COUNT)]
        weights, max_scores, predicted_families = zip(*rows, strict=True)
        self.table = WeightTable(
            np.array(weights, "f4"), np.array(max_scores, "f4"), np.array(predicted_families, np.longlong)
        )

    def get_table_rows(self, name: ModelName, scores: Scores) -> Column:
        threshold = _ANOMALOUS_THRESHOLD_FACTOR * self._models[name].spec.anomaly_threshold
        is_anomalous = (scores.verdict == Verdict.BENIGN) & (scores.anomaly_score > threshold)
        verdict = np.where(is_anomalous, _ANOMALOUS, scores.verdict)
        return self._first_rows[name] + scores.class_index * _VERDICT_COUNT + verdict

    def _build_row(self, name: ModelName, class_index: int, verdict: int) -> tuple[Column, Column, int]:
        model_families, weight = self._models[name].spec.families, _WEIGHTS[name][verdict]
        covered_families = ["scan"]
        if name == "flow" and "conversation" in self._models:
            covered_families += self._models["conversation"].spec.families
        is_supporting = _select_families(covered_families)
        max_scores = np.where(is_supporting, _MAX_SUPPORTING_SCORE, _MAX_SCORE)
        if verdict == Verdict.BENIGN:
            return (_select_families([*model_families, "unknown"]) & ~is_supporting) * weight, max_scores, -1
        predicted_family = FAMILIES.index(model_families[class_index - 1] if class_index else "unknown")
        return np.eye(len(FAMILIES))[predicted_family] * weight, max_scores, predicted_family


def _select_families(families: list[str]) -> Column:
    return np.array([family in families for family in FAMILIES])


def compute_sequence_multipliers(sequences: ConnectionSequences, scores: Scores) -> Column:
    """Lower the weight of short connections, since a page load resembles the start of a web scan."""
    mean_message_count = sequences.stats["message_count"].mean(axis=1)
    by_length = np.clip(mean_message_count / _FULL_WEIGHT_MESSAGE_COUNT, _MIN_MESSAGE_MULTIPLIER, 1)
    probability = np.clip(scores.attack_probability, 0.5, 0.999)
    by_probability = np.minimum(np.log(probability / (1 - probability)) / _FULL_WEIGHT_LOG_ODDS, 1)
    multipliers: Column = by_length * np.where(scores.class_index, by_probability, 1)
    return multipliers.astype(np.float32)
