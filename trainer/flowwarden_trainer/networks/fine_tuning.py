"""A short fine-tuning phase that sharpens the decision boundary between benign rows and attacks."""

import logging
from typing import Any

import keras
import numpy as np

from flowwarden.schema.arrays import Values
from flowwarden_trainer.networks.fitting import compile_model
from flowwarden_trainer.samples import Samples
from flowwarden_trainer.settings import NetworkSettings

_RECALL_TARGETS = (0.992, 0.994, 0.996)
"""Averaged over several targets, because each one has very few false positives."""

log = logging.getLogger(__name__)


def fine_tune_classifier(
    model: keras.Sequential,
    loss: Any,
    train: Samples,
    validation: Samples,
    priors: Values,
    settings: NetworkSettings,
    seed: int,
) -> None:
    """Train without dropout and with cosine decay, sampling classes by the square root of `priors`.

    With few benign rows this overfits, so the weights are restored unless validation false positives
    decrease.
    """
    initial_weights, false_positives_before = model.get_weights(), _count_false_positives(model, validation)
    class_mix, sample_count = np.sqrt(priors, dtype=float), settings.fine_tuning_steps * settings.batch_size
    sampling_weights = class_mix[train.labels] / np.bincount(train.labels)[train.labels]
    indices = np.random.default_rng(seed).choice(
        len(sampling_weights), sample_count, p=sampling_weights / sampling_weights.sum()
    )
    model.layers[-1].shift.assign(np.log(priors * class_mix.sum() / class_mix).astype(np.float32))
    for layer in model.layers:
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0
    learning_rate = keras.optimizers.schedules.CosineDecay(
        2 * settings.learning_rate, settings.fine_tuning_steps
    )
    compile_model(model, loss, learning_rate)
    model.fit(train.values[indices], train.labels[indices], settings.batch_size, shuffle=False, verbose=0)
    false_positives_after = _count_false_positives(model, validation)
    log.info(
        "fine-tuning: %.1f validation false positives before, %.1f after",
        false_positives_before,
        false_positives_after,
    )
    if not false_positives_after < false_positives_before:
        model.set_weights(initial_weights)


def _count_false_positives(model: keras.Model, samples: Samples) -> float:
    """Return the mean number of false positives at the recalls in `_RECALL_TARGETS`."""
    logits, is_attack = model.predict(samples.values, batch_size=1024, verbose=0), samples.labels != 0
    if not is_attack.any() or not np.isfinite(logits).all():
        return np.inf
    benign_margins = logits[:, 0] - logits[:, 1:].max(axis=1)
    return float(
        np.sum(benign_margins[~is_attack, None] <= np.quantile(benign_margins[is_attack], _RECALL_TARGETS))
        / len(_RECALL_TARGETS)
    )
