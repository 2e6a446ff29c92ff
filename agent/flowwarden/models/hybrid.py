"""A classifier and a VAE, combined by the hybrid rule (docs/detection.md)."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowwarden.models.prediction_cache import PredictionCache
from flowwarden.models.preprocessing import (
    INT8_SCALE,
    quantize_values,
    round_to_int8_grid,
    scale_to_unit_range,
    standardize_values,
)
from flowwarden.models.spec import ModelSpec, ShapBaselines
from flowwarden.schema.arrays import Column, Mask, Values

_OUTPUT_COUNT = 4  # class index, confidence, anomaly score and attack probability
_MAX_CHUNK_STEPS = 1536
"""Bounds the memory of one inference call. It is a multiple of the presets' batch sizes."""


class Verdict(IntEnum):
    BENIGN = 0
    ESCALATED = 1
    WEAK = 2
    REINFORCED = 3
    ATTACK = 4


VERDICT_NAMES = {
    Verdict.BENIGN: "benign",
    Verdict.ESCALATED: "escalated",
    Verdict.WEAK: "weak",
    Verdict.REINFORCED: "reinforced",
    Verdict.ATTACK: "attack",
}
"""The public spellings, in alerts and CSV files."""


def apply_hybrid_rule(is_attack: Mask, is_confident: Mask, is_anomalous: Mask) -> NDArray[np.uint8]:
    if_unconfident = np.where(is_anomalous, Verdict.REINFORCED, Verdict.WEAK)
    if_attack = np.where(is_confident, Verdict.ATTACK, if_unconfident)
    if_benign = np.where(is_anomalous & ~is_confident, Verdict.ESCALATED, Verdict.BENIGN)
    return np.where(is_attack, if_attack, if_benign).astype(np.uint8)


class Scores(NamedTuple):
    class_index: NDArray[np.intp]
    """An index into `ModelSpec.classes`, where 0 is benign."""
    confidence: Values
    anomaly_score: Values
    verdict: NDArray[np.uint8]
    attack_probability: Values
    """The sum over all attack classes."""


@dataclass(frozen=True)
class HybridModel:
    """Inputs are shaped (rows, steps, inputs). `values` are in natural units, and `scaled` standardized."""

    spec: ModelSpec
    classifier: Callable[[Values], Values]
    vae: Callable[[Values], Values]
    baselines: ShapBaselines
    use_cache: bool = False
    """Whether `score_rows` caches its outputs. That is exact only for int8 networks of one step."""

    @cached_property
    def _cache(self) -> PredictionCache:
        return PredictionCache(len(self.spec.inputs), _OUTPUT_COUNT)

    def scale_inputs(self, values: Values) -> Values:
        return standardize_values(values, np.array(self.spec.mean, "f4"), np.array(self.spec.std, "f4"))

    def predict_probabilities(self, values: Values) -> Values:
        return self.predict_scaled_probabilities(self.scale_inputs(values))

    def compute_anomaly(self, values: Values) -> Values:
        return self.compute_scaled_anomaly(self.scale_inputs(values))

    def score_rows(self, values: Values) -> Scores:
        if self.use_cache:
            quantized = self._map_chunks(self._quantize_inputs, values)
            outputs = self._cache.get_or_compute(quantized, self._compute_quantized_outputs)
        else:
            outputs = self._map_chunks(lambda chunk: self._compute_outputs(self.scale_inputs(chunk)), values)
        class_index, confidence, anomaly_score, attack_probability = outputs.T
        verdict = apply_hybrid_rule(
            class_index != 0,
            confidence >= self.spec.confidence_threshold,
            anomaly_score > self.spec.anomaly_threshold,
        )
        return Scores(class_index.astype(np.intp), confidence, anomaly_score, verdict, attack_probability)

    def predict_scaled_probabilities(self, scaled: Values) -> Values:
        # The graph ends in logits, because an int8 softmax has only 256 levels of confidence.
        probabilities: Values = np.exp(np.clip(self.classifier(scaled), -80, 80))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def compute_scaled_anomaly(self, scaled: Values) -> Values:
        error = self.vae(scaled)
        error -= scale_to_unit_range(round_to_int8_grid(scaled)).reshape(error.shape)
        mean_squared_error: Column = np.square(error, out=error).mean(axis=1)
        return mean_squared_error

    def _compute_outputs(self, scaled: Values) -> Values:
        """Return the outputs that depend on no threshold."""
        probabilities = self.predict_scaled_probabilities(scaled)
        class_index, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
        outputs: list[Any] = [
            class_index,
            confidence,
            self.compute_scaled_anomaly(scaled),
            1 - probabilities[:, 0],
        ]
        return np.stack(outputs, axis=1, dtype="f4")

    def _quantize_inputs(self, values: Values) -> Column:
        return quantize_values(self.scale_inputs(values)[:, 0]).astype(np.int8)

    def _compute_quantized_outputs(self, quantized: Column) -> Values:
        scale = np.float32(INT8_SCALE)
        return self._map_chunks(lambda chunk: self._compute_outputs(chunk[:, None] * scale), quantized)

    def _map_chunks(self, function: Callable[[Column], Column], rows: Column) -> Column:
        size = _MAX_CHUNK_STEPS // self.spec.steps
        starts = range(0, len(rows) or 1, size)
        return np.concatenate([function(rows[start : start + size]) for start in starts])
