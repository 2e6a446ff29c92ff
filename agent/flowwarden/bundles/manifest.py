"""A bundle's manifest and test vectors. docs/bundles.md describes the format."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from flowwarden.models.spec import InputRows, ModelName, ModelSpec

BUNDLE_FORMAT = 2
"""Format 1 has no encoder, and is otherwise the same."""
MANIFEST_NAME = "manifest.json"
ENCODER_FILE = "encoder.tflite"
ENCODER_VECTORS_FILE = "encoder-vectors.json"
MAX_BUNDLE_BYTES = 32 * 2**20

Version = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+-]{0,63}\Z")]
FileName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z")]


class ReferenceVectors(Struct):
    """`NAME-vectors.json`: test inputs, with the outputs that the trainer's runtime computed."""

    values: InputRows
    probabilities: list[list[float]]
    anomaly_scores: list[float] = field(name="anomaly")


class EncoderVectors(Struct):
    """`encoder-vectors.json`: packed inputs, with the latent means that the trainer's runtime computed."""

    inputs: Annotated[list[list[Annotated[int, Meta(ge=0, le=255)]]], Meta(min_length=1, max_length=256)]
    latent_means: list[list[float]]


class Metrics(Struct, kw_only=True):
    """Those of the quantized flow model on the test split."""

    recall: float
    false_positive_rate: float
    details: dict[str, Any] = {}


class Manifest(Struct, kw_only=True):
    format: int = BUNDLE_FORMAT
    version: Version
    feature_schema: str = field(name="dialect")
    models: dict[ModelName, ModelSpec]
    metrics: Metrics
    sources: list[str]
    files: dict[FileName, str]
    """The SHA-256 of each other file of the bundle."""
