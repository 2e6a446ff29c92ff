"""Train, scale and quantize the encoder of device baselines."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from flowwarden.bundles.loader import load_bundle
from flowwarden.bundles.manifest import ENCODER_FILE, ENCODER_VECTORS_FILE, EncoderVectors
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.models.connection_features import (
    CONNECTION_FEATURES,
    STEPS_PER_DOUBLING,
    compute_connection_inputs,
)
from flowwarden.models.encoder import PLAIN_ENCODER, Encoder, scale_packed_inputs
from flowwarden.models.interpreter import QuantizedNetwork
from flowwarden.pipeline.batch_reader import read_batches
from flowwarden.schema.arrays import Column, PackedInputs, Values
from flowwarden_trainer.checkpoints import CheckpointCache
from flowwarden_trainer.data.captures import Capture
from flowwarden_trainer.export.folding import fold_model
from flowwarden_trainer.export.graph import Graph
from flowwarden_trainer.export.quantize import quantize_graphs
from flowwarden_trainer.networks.connection_vae import build_encoder, train_encoder_weights
from flowwarden_trainer.reports.metrics import EvaluationResults
from flowwarden_trainer.settings import EncoderSettings

MIN_DISTINCT_ROWS = 2000
_TRAINING_ROW_COUNT = 150_000
_CALIBRATION_ROW_COUNT = 8192
_TEST_VECTOR_COUNT = 32
_INFERENCE_BATCH_SIZE = 64
# Some inputs are perturbed, so that the encoder also separates connections unlike any in the captures.
_PERTURBED_SHARE = 0.05
_PERTURBATION_STD = 2 * STEPS_PER_DOUBLING
_MATCHED_DISTANCES = (2, 8)
"""The range of plain distances that contains the sensor's thresholds."""

log = logging.getLogger(__name__)


class TrainedEncoder(NamedTuple):
    files: dict[str, bytes]
    results: EvaluationResults | None
    """None for the default bundle's encoder."""


def read_benign_inputs(captures: Sequence[Capture]) -> PackedInputs:
    """Return the distinct inputs of the benign captures' connections, as each of the two hosts sees them."""
    parts = [
        compute_connection_inputs(batch.connection_records, is_server)
        for capture in captures
        if not capture.attacks
        for batch in read_batches(capture.path)
        for is_server in (False, True)
    ]
    return np.unique(np.concatenate([np.empty((0, len(CONNECTION_FEATURES)), np.uint8), *parts]), axis=0)


def train_encoder(
    inputs: PackedInputs, settings: EncoderSettings, seed: int, cache: CheckpointCache
) -> TrainedEncoder:
    """Without enough `inputs`, return the default bundle's encoder."""
    if len(inputs) < MIN_DISTINCT_ROWS:
        log.info("The captures contain too few distinct benign connections: using the default encoder")
        load_bundle(DEFAULT_BUNDLE)  # verifies the files' hashes
        names = ENCODER_FILE, ENCODER_VECTORS_FILE
        return TrainedEncoder({name: (DEFAULT_BUNDLE / name).read_bytes() for name in names}, None)
    rows = _sample_training_rows(inputs, seed)
    network = build_encoder(settings)
    weights = cache.run_stage("encoder", train_encoder_weights, rows.astype(np.float32), settings, seed)
    network.set_weights(weights)
    float_encoder = Encoder(lambda x: network.predict(x, batch_size=8192, verbose=0), settings.latent_size)

    scale = 1 / np.median(_compute_distance_ratios(float_encoder.encode, rows))
    if not np.isfinite(scale):
        raise FlowwardenError("the encoder gives all connections one latent mean; lower encoder.kl_weight")
    means = network.layers[-1].mean
    means.set_weights([weight * scale for weight in means.get_weights()])
    calibration = scale_packed_inputs(rows[:_CALIBRATION_ROW_COUNT, None])
    graph = Graph(fold_model(network), _INFERENCE_BATCH_SIZE, calibration)
    (content,) = cache.run_stage("encoder quantization", quantize_graphs, [graph])

    encoder = Encoder(QuantizedNetwork(content), settings.latent_size)
    test_rows = rows[:_TEST_VECTOR_COUNT]
    vectors = EncoderVectors(test_rows.tolist(), encoder.encode(test_rows).tolist())
    quantization_errors = np.linalg.norm(encoder.encode(inputs) - float_encoder.encode(inputs), axis=1)
    results = {
        "rows": len(inputs),
        "latent_size": settings.latent_size,
        "distance_ratios": np.quantile(_compute_distance_ratios(encoder.encode, rows), (0.1, 0.9)).tolist(),
        "quantization_error": float(quantization_errors.mean()),
    }
    return TrainedEncoder(
        {ENCODER_FILE: content, ENCODER_VECTORS_FILE: msgspec.json.encode(vectors)}, results
    )


def _sample_training_rows(inputs: PackedInputs, seed: int) -> PackedInputs:
    rng = np.random.default_rng(seed)
    rows = rng.choice(inputs, _TRAINING_ROW_COUNT)
    offsets = rng.normal(0, _PERTURBATION_STD, rows.shape) * (rng.random(rows.shape) < _PERTURBED_SHARE)
    perturbed: PackedInputs = np.clip(np.rint(rows + offsets), 0, 255).astype(np.uint8)
    return perturbed


def _compute_distance_ratios(encode: Callable[[PackedInputs], Values], rows: PackedInputs) -> Column:
    """Return latent distance over plain distance, for consecutive `rows` within `_MATCHED_DISTANCES`."""
    latent, plain = (
        np.linalg.norm(np.diff(function(rows), axis=0), axis=1) for function in (encode, PLAIN_ENCODER.encode)
    )
    is_matched = (plain >= _MATCHED_DISTANCES[0]) & (plain <= _MATCHED_DISTANCES[1])
    ratios: Column = latent[is_matched] / plain[is_matched]
    return ratios
