"""The parameters of one model, as a bundle stores them (docs/bundles.md)."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from flowwarden.schema.families import ModelFamily

ModelName = Literal["flow", "conversation"]
InputRows = Annotated[list[list[list[float]]], Meta(min_length=1, max_length=256)]
"""Model inputs in natural units, shaped (rows, steps, inputs)."""
_Positive = Annotated[float, Meta(gt=0)]


class ModelSpec(Struct, kw_only=True):
    """A classifier and its VAE, stored as `NAME-classifier.tflite` and `NAME-vae.tflite`."""

    inputs: list[str]
    steps: int = 1
    normalize_lengths: bool = field(default=True, name="portable")
    mean: list[float]
    std: list[_Positive] = field(name="deviation")
    classes: list[str]
    """The first class is benign."""
    families: list[ModelFamily]
    """The family of each class after the first."""
    confidence_threshold: Annotated[float, Meta(ge=0, le=1)] = field(name="cutoff")
    anomaly_threshold: _Positive


class ShapBaselines(Struct):
    """`NAME-baselines.json`: the reference values of explanations."""

    background: InputRows
    benign_median: list[float] = field(name="usual")
    importance: dict[str, list[float]]
    """For each class, the mean absolute SHAP value of each input."""
