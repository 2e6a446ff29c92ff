"""The VAE of benign connections, whose encoder the sensor's device baselines use."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from flowwarden.models.connection_features import CONNECTION_FEATURES, STEPS_PER_DOUBLING
from flowwarden.models.encoder import scale_packed_inputs
from flowwarden.schema.arrays import Column, Values
from flowwarden_trainer.networks.fitting import compile_model, create_batch_norm, reset_keras
from flowwarden_trainer.networks.vae import LatentSampling
from flowwarden_trainer.settings import EncoderSettings

_BATCH_SIZE = 256
_LEARNING_RATE = 0.01
_OUTPUT_SCALE = 3.0
"""About the standard deviation of an input, in doublings."""
_NOISE_BY_SUFFIX = {"time": 1.0, "messages": 0.3, "packets": 0.5, "bytes": 0.2, "mean": 0.1, "std": 0.5}
"""In doublings: how much an input varies with latency, loss and segmentation."""


def build_encoder(settings: EncoderSettings) -> keras.Sequential:
    stack = [
        keras.Input((len(CONNECTION_FEATURES),)),
        create_batch_norm(),
        layers.Dense(settings.hidden_units, "relu"),
        LatentSampling(settings.latent_size, settings.kl_weight),
    ]
    return keras.Sequential(stack, name="encoder")


def train_encoder_weights(rows: Values, settings: EncoderSettings, seed: int) -> list[Values]:
    """Train a denoising VAE on `rows`, which are on the scale of packed inputs."""
    reset_keras(seed)
    encoder = build_encoder(settings)
    decoder = [layers.Dense(settings.hidden_units, "relu"), layers.Dense(rows.shape[1])]
    model = keras.Sequential([*encoder.layers, *decoder])
    step_count = settings.epochs * len(rows) // _BATCH_SIZE
    compile_model(model, _compute_loss, keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, step_count))

    noise_std = [_NOISE_BY_SUFFIX[name.split("_")[-1]] * STEPS_PER_DOUBLING for name in CONNECTION_FEATURES]
    noise = np.random.default_rng(seed).normal(0, noise_std, rows.shape) * (rows > 0)
    noisy_rows: Column = np.clip(rows + noise, 0, 255)
    inputs = scale_packed_inputs(noisy_rows)
    targets = (rows - rows.mean(axis=0)) / STEPS_PER_DOUBLING
    model.fit(inputs, targets, batch_size=_BATCH_SIZE, epochs=settings.epochs, verbose=0)
    weights: list[Values] = encoder.get_weights()
    return weights


def _compute_loss(target: Any, output: Any) -> Any:
    return ops.sum(ops.square(target - _OUTPUT_SCALE * output), axis=-1)
