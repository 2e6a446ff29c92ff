"""One row's prediction, and its explanation."""

from typing import Any, NamedTuple, Self

import numpy as np

from flowwarden.flows.cic_features import FEATURES_BY_COLUMN
from flowwarden.models.hybrid import HybridModel, Scores, Verdict
from flowwarden.models.preprocessing import round_to_int8_grid
from flowwarden.models.sequence_features import SEQUENCE_FEATURES
from flowwarden.models.shapley import Attribution, compute_shapley_values
from flowwarden.schema.arrays import Values
from flowwarden.schema.findings import Explanation, FeatureContribution

_MAX_CONTRIBUTIONS = 5
_FEATURES = FEATURES_BY_COLUMN | SEQUENCE_FEATURES


class Prediction(NamedTuple):
    model: HybridModel
    values: Values
    class_index: int
    confidence: float
    anomaly_score: float
    verdict: Verdict

    @classmethod
    def from_scores(cls, model: HybridModel, values: Values, scores: Scores, row: int) -> Self:
        class_index, confidence, anomaly_score, verdict, _ = (column[row].item() for column in scores)
        return cls(model, values[row].copy(), class_index, confidence, anomaly_score, Verdict(verdict))

    def compute_attribution(self) -> Attribution:
        """Attribute the predicted class's probability or, if that class is benign, the anomaly score."""
        model = self.model

        def compute_score(scaled: Values) -> Values:
            if self.class_index:
                return model.predict_scaled_probabilities(scaled)[:, self.class_index]
            return model.compute_scaled_anomaly(scaled)

        row, background = (
            round_to_int8_grid(model.scale_inputs(np.array(values, np.float32)))
            for values in (self.values, model.baselines.background)
        )
        return compute_shapley_values(compute_score, row, background, 16 if model.spec.steps == 1 else 1)

    def build_explanation(self) -> Explanation:
        score, baseline, contributions = self.compute_attribution()
        largest = np.argsort(-np.abs(contributions), kind="stable")[:_MAX_CONTRIBUTIONS]
        return Explanation(
            explained_output="confidence" if self.class_index else "anomaly",
            score=_round_significant(score),
            baseline=_round_significant(baseline),
            contributions=[self._describe_input(index, contributions[index]) for index in largest],
            remainder=_round_significant(contributions.sum() - contributions[largest].sum()),
        )

    def _describe_input(self, index: int, shapley_value: float) -> FeatureContribution:
        name = self.model.spec.inputs[index]
        steps, benign_median = self.values[:, index], self.model.baselines.benign_median[index]
        median = np.sort(steps)[[(len(steps) - 1) // 2, len(steps) // 2]].mean()  # `np.median` loads 1 MB
        return FeatureContribution(
            feature=name,
            description=_FEATURES[name].description,
            unit=_FEATURES[name].unit,
            # If most steps have the benign value, only the mean shows the steps that differ.
            value=_round_significant(np.mean(steps) if median == benign_median else median),
            benign_median=_round_significant(benign_median),
            shapley_value=_round_significant(shapley_value),
        )


def _round_significant(value: float | np.floating[Any]) -> float:
    return float(f"{value:.5g}")
