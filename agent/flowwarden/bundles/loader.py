"""Load a bundle directory, and reject one that is corrupt or incompatible."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from flowwarden.bundles.manifest import (
    BUNDLE_FORMAT,
    ENCODER_FILE,
    ENCODER_VECTORS_FILE,
    MANIFEST_NAME,
    MAX_BUNDLE_BYTES,
    EncoderVectors,
    Manifest,
    ReferenceVectors,
)
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.versioned_json import decode_versioned_json
from flowwarden.flows.cic_features import COLUMNS, FEATURE_SCHEMA
from flowwarden.models.connection_features import CONNECTION_FEATURES
from flowwarden.models.encoder import PLAIN_ENCODER, Encoder
from flowwarden.models.hybrid import HybridModel
from flowwarden.models.interpreter import QuantizedNetwork
from flowwarden.models.sequence_features import SEQUENCE_FEATURES, SEQUENCE_LENGTH
from flowwarden.models.spec import ModelName, ModelSpec, ShapBaselines


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    models: dict[ModelName, HybridModel]
    vectors: dict[ModelName, ReferenceVectors]
    encoder: Encoder
    encoder_vectors: EncoderVectors | None

    def check_vectors(self) -> None:
        """Check that this machine's runtime computes the same outputs as the trainer's."""
        for name, model in self.models.items():
            vectors = self.vectors[name]
            values, tolerance = np.array(vectors.values, np.float32), model.spec.anomaly_threshold / 5
            # Processors round int8 arithmetic differently, so the comparison is approximate.
            if not (
                np.allclose(model.predict_probabilities(values), vectors.probabilities, atol=0.15)
                and np.allclose(model.compute_anomaly(values), vectors.anomaly_scores, 0.2, tolerance)
            ):
                raise self._create_vector_error(f"{name} model")
        if self.encoder_vectors:
            latent_means = self.encoder.encode(np.array(self.encoder_vectors.inputs, np.uint8))
            if not np.allclose(latent_means, self.encoder_vectors.latent_means, atol=0.5):
                raise self._create_vector_error("encoder")

    def _create_vector_error(self, network_name: str) -> FlowwardenError:
        return FlowwardenError(
            f"the {network_name} of bundle {self.manifest.version} gives wrong outputs for its "
            "test vectors; train it again, or update Flowwarden"
        )


def load_bundle(directory: Path, *, allow_any_schema: bool = False) -> Bundle:
    """Only the trainer passes `allow_any_schema`, to score the rows of other flow meters."""
    if not (directory / MANIFEST_NAME).is_file():
        raise FlowwardenError(f"{directory} is not a bundle: it has no {MANIFEST_NAME}")
    try:
        manifest = _read_manifest(directory)
        if manifest.feature_schema != FEATURE_SCHEMA and not allow_any_schema:
            raise FlowwardenError(
                f"bundle {directory} has the flow dialect {manifest.feature_schema!r}, but this sensor "
                f"computes {FEATURE_SCHEMA!r}; train it on rows of that dialect"
            )
        files = _read_files(directory, manifest)
        vectors = {
            name: msgspec.json.decode(files[f"{name}-vectors.json"], type=ReferenceVectors)
            for name in manifest.models
        }
        models = {
            name: _build_model(name, spec, files, vectors[name]) for name, spec in manifest.models.items()
        }
        if "flow" not in models:
            raise ValueError("it has no flow model")
        encoder, encoder_vectors = (PLAIN_ENCODER, None) if manifest.format == 1 else _build_encoder(files)
    except KeyError as error:
        raise FlowwardenError(f"bundle {directory} is corrupt: {error} is missing; replace it") from error
    except (msgspec.DecodeError, ValueError, RuntimeError, FileNotFoundError) as error:
        raise FlowwardenError(f"bundle {directory} is corrupt: {error}; replace it") from error
    return Bundle(manifest, models, vectors, encoder, encoder_vectors)


def _read_manifest(directory: Path) -> Manifest:
    _check_total_size(directory, [MANIFEST_NAME])
    path = directory / MANIFEST_NAME
    return decode_versioned_json(path.read_bytes(), Manifest, BUNDLE_FORMAT, path)


def _check_total_size(directory: Path, names: list[str]) -> None:
    if sum((directory / name).stat().st_size for name in names) > MAX_BUNDLE_BYTES:
        raise FlowwardenError(f"bundle {directory} is over the size limit of {MAX_BUNDLE_BYTES >> 20} MiB")


def _read_files(directory: Path, manifest: Manifest) -> dict[str, bytes]:
    _check_total_size(directory, [MANIFEST_NAME, *manifest.files])
    files = {}
    for name, digest in manifest.files.items():
        if not (directory / name).is_file():
            raise ValueError(f"{name} is not a regular file")
        files[name] = (directory / name).read_bytes()
        if hashlib.sha256(files[name]).hexdigest() != digest:
            raise ValueError(f"{name} does not match its hash")
    return files


def _build_model(
    name: str, spec: ModelSpec, files: dict[str, bytes], vectors: ReferenceVectors
) -> HybridModel:
    if unknown_inputs := set(spec.inputs).difference(COLUMNS if name == "flow" else SEQUENCE_FEATURES):
        raise ValueError(
            f"its {name} model reads {min(unknown_inputs)!r}, which this sensor does not measure"
        )
    classifier = QuantizedNetwork(files[f"{name}-classifier.tflite"])
    vae = QuantizedNetwork(files[f"{name}-vae.tflite"])
    baselines = msgspec.json.decode(files[f"{name}-baselines.json"], type=ShapBaselines)
    input_count, class_count, row_count = len(spec.inputs), len(spec.classes), len(vectors.values)
    if not (
        spec.steps == (1 if name == "flow" else SEQUENCE_LENGTH)
        and input_count == len(spec.mean) == len(spec.std) == len(baselines.benign_median)
        and spec.steps * input_count == classifier.input_size == vae.input_size == vae.output_size
        and class_count == classifier.output_size == len(spec.families) + 1
        and (spec.steps, input_count) == np.shape(baselines.background)[1:] == np.shape(vectors.values)[1:]
        and (row_count, class_count) == np.shape(vectors.probabilities)
        and row_count == len(vectors.anomaly_scores)
    ):
        raise ValueError(f"the files of its {name} model have inconsistent shapes")
    return HybridModel(spec, classifier, vae, baselines, use_cache=spec.steps == 1)


def _build_encoder(files: dict[str, bytes]) -> tuple[Encoder, EncoderVectors]:
    network = QuantizedNetwork(files[ENCODER_FILE])
    vectors = msgspec.json.decode(files[ENCODER_VECTORS_FILE], type=EncoderVectors)
    row_count = len(vectors.inputs)
    if not (
        0 < network.output_size <= network.input_size == len(CONNECTION_FEATURES)
        and (row_count, network.input_size) == np.shape(vectors.inputs)
        and (row_count, network.output_size) == np.shape(vectors.latent_means)
    ):
        raise ValueError("the files of its encoder have inconsistent shapes")
    return Encoder(network, network.output_size), vectors
