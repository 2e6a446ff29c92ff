"""The variational autoencoder (VAE), which is trained on benign rows only."""

from math import prod
from typing import Any

import keras
from keras import layers, ops

from flowwarden.models.preprocessing import CLIP_LIMIT, scale_to_unit_range
from flowwarden.schema.arrays import Values
from flowwarden_trainer.networks.fitting import FitResult, create_batch_norm, fit_model, reset_keras
from flowwarden_trainer.settings import NetworkSettings


class LatentSampling(layers.Layer):  # type: ignore[misc]
    """Samples the latent distribution in training, and returns its mean at inference for determinism."""

    def __init__(self, size: int, kl_weight: float) -> None:
        super().__init__()
        self.mean, self.log_variance = layers.Dense(size), layers.Dense(size, kernel_initializer="zeros")
        self.kl_weight = kl_weight
        self.seed_generator = keras.random.SeedGenerator()

    def build(self, shape: tuple[int, ...]) -> None:
        self.mean.build(shape)
        self.log_variance.build(shape)

    def call(self, hidden: Any, training: bool = False) -> Any:
        mean, log_variance = self.mean(hidden), ops.clip(self.log_variance(hidden), -12, 4)
        divergence = 0.5 * ops.sum(ops.square(mean) + ops.exp(log_variance) - log_variance - 1, axis=-1)
        self.add_loss(self.kl_weight * ops.mean(divergence))
        if not training:
            return mean
        return mean + ops.exp(0.5 * log_variance) * keras.random.normal(
            ops.shape(mean), seed=self.seed_generator
        )


def build_vae(shape: tuple[int, ...], settings: NetworkSettings) -> keras.Sequential:
    def create_block(units: int) -> list[layers.Layer]:
        return [layers.Dense(units, "relu"), create_batch_norm(), layers.Dropout(0.20)]

    stack = [
        keras.Input(shape),
        layers.Flatten(),
        *(layer for units in settings.vae_units for layer in create_block(units)),
        LatentSampling(settings.latent_size, settings.kl_weight),
        *(layer for units in reversed(settings.vae_units) for layer in create_block(units)),
        # Targets are close to 0.5, the output of a zero-initialized sigmoid.
        layers.Dense(prod(shape), "sigmoid", kernel_initializer="zeros"),
    ]
    return keras.Sequential(stack, name="VAE")


def train_vae(train: Values, validation: Values, settings: NetworkSettings, seed: int) -> FitResult:
    """Train on standardized benign rows."""
    reset_keras(seed)
    model = build_vae(train.shape[1:], settings)
    pairs = [(rows, scale_to_unit_range(rows).reshape(len(rows), -1)) for rows in (train, validation)]
    return fit_model(model, _compute_reconstruction_loss, pairs[0], pairs[1], settings, settings.vae_epochs)


def _compute_reconstruction_loss(target: Any, output: Any) -> Any:
    # In standard deviations: on the 0-to-1 scale the KL term would dominate and cause posterior collapse.
    return ops.sum(ops.square(2 * CLIP_LIMIT * (target - output)), axis=-1)
