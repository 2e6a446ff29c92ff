"""The training schedule that both networks share."""

import logging
from typing import Any, NamedTuple

import keras
import numpy as np
from numpy.typing import NDArray

from flowwarden.common.errors import FlowwardenError
from flowwarden.schema.arrays import Values
from flowwarden_trainer.settings import NetworkSettings

MIN_STEPS_PER_EPOCH = 150
"""A small data set is repeated within an epoch, or the learning rate would decay too early."""
_EARLY_STOPPING_MIN_DELTA = 1e-4
"""Without it, negligible improvements double the number of epochs after the learning rate has decayed."""

log = logging.getLogger(__name__)


class FitResult(NamedTuple):
    weights: list[Values]
    history: dict[str, list[float]]
    device: str


def reset_keras(seed: int) -> None:
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)


def create_batch_norm() -> keras.Layer:
    # With Keras's default momentum of 0.99, the moving statistics lag for several short epochs, which
    # misleads early stopping.
    return keras.layers.BatchNormalization(momentum=0.95)


def compile_model(model: keras.Model, loss: Any, learning_rate: Any, metrics: tuple[str, ...] = ()) -> None:
    steps_per_execution = 1 if keras.backend.backend() == "torch" else 32
    model.compile(
        keras.optimizers.Adam(learning_rate),
        loss,
        metrics=list(metrics),
        steps_per_execution=steps_per_execution,
    )


def fit_model(
    model: keras.Model,
    loss: Any,
    train: tuple[NDArray[Any], ...],
    validation: tuple[NDArray[Any], ...],
    settings: NetworkSettings,
    epochs: int,
    metrics: tuple[str, ...] = (),
) -> FitResult:
    """Train on (inputs, targets) or (inputs, targets, weights), and return the best epoch's weights."""
    device = _describe_device(model)
    log.info("%s: %d rows on %s", model.name, len(train[0]), device)
    if (repeat_count := MIN_STEPS_PER_EPOCH * settings.batch_size // len(train[0])) > 1:
        train = tuple(np.concatenate([part] * repeat_count) for part in train)
    compile_model(model, loss, settings.learning_rate, metrics)
    history = model.fit(
        *train[:2],
        sample_weight=train[2] if len(train) > 2 else None,
        validation_data=validation,
        batch_size=settings.batch_size,
        validation_batch_size=1024,
        epochs=epochs,
        verbose=0,
        callbacks=[
            keras.callbacks.EarlyStopping(
                patience=settings.patience, min_delta=_EARLY_STOPPING_MIN_DELTA, restore_best_weights=True
            ),
            keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=0, min_lr=1e-6),
            keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: _log_epoch(model, epoch, logs)),
        ],
    )
    metrics_by_epoch = {name: [float(value) for value in curve] for name, curve in history.history.items()}
    return FitResult(model.get_weights(), metrics_by_epoch, device)


def _log_epoch(model: keras.Model, epoch: int, logs: dict[str, float]) -> None:
    loss, validation_loss = logs["loss"], logs["val_loss"]
    log.info("%s: epoch %d, loss %.4f, validation loss %.4f", model.name, epoch + 1, loss, validation_loss)
    if not np.isfinite(loss):
        raise FlowwardenError(f"training the {model.name} diverged; lower network.learning_rate")


def _describe_device(model: keras.Model) -> str:
    """Every backend puts weights on a GPU when it has one."""
    device_name = str(model.weights[0].value.device).lower()
    return f"{'GPU' if 'gpu' in device_name or 'cuda' in device_name else 'CPU'} ({keras.backend.backend()})"
