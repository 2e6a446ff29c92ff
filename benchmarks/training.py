"""Measure the training throughput of the paper preset's classifier and VAE on generated rows.

    python benchmarks/training.py [--batch-size 256] [--steps 320] [--epochs 4]

The trainer selects the Keras backend and the device, as it does for `train`. KERAS_BACKEND overrides the
backend, and an empty CUDA_VISIBLE_DEVICES hides the GPU. The first epoch is the warm-up. Each later epoch is
timed with its validation pass, and the median is reported. Fine-tuning is not run.
"""

import argparse
import logging

import numpy as np
from msgspec.structs import replace

from flowwarden.flows.cic_features import COLUMNS
from flowwarden_trainer.networks import fitting
from flowwarden_trainer.networks.classifier import train_classifier
from flowwarden_trainer.networks.vae import train_vae
from flowwarden_trainer.samples import Samples, compute_class_priors
from flowwarden_trainer.settings import load_settings

CLASS_COUNT = 15
BENIGN_FRACTION = 0.8
"""Above the classifier's MIN_BENIGN_FRACTION, so that oversampling adds no rows."""
TRAIN_TO_VALIDATION_RATIO = 7


class TimestampHandler(logging.Handler):
    """Records the time of each `fit_model` log record: one before the fit, and one after each epoch."""

    def __init__(self):
        super().__init__()
        self.timestamps = []

    def emit(self, record):
        self.timestamps.append(record.created)


def generate_samples(row_count, seed):
    """Return standardized rows in one Gaussian cluster per class. The clusters do not depend on `seed`."""
    centroids = np.random.default_rng(0).standard_normal((CLASS_COUNT, 1, len(COLUMNS)), np.float32)
    rng = np.random.default_rng(seed)
    labels = np.where(rng.random(row_count) < BENIGN_FRACTION, 0, rng.integers(1, CLASS_COUNT, row_count))
    noise = rng.standard_normal((row_count, 1, len(COLUMNS)), np.float32)
    return Samples(0.3 * centroids[labels] + noise, labels)


def measure_fit(name, row_count, fit_function, *arguments):
    handler = TimestampHandler()
    fitting.log.addHandler(handler)
    result = fit_function(*arguments, seed=0)
    fitting.log.removeHandler(handler)
    if len(handler.timestamps) != len(result.history["loss"]) + 1:
        raise RuntimeError("expected fit_model to log one record before the fit and one per epoch")
    warm_up_seconds, *epoch_seconds = np.diff(handler.timestamps)
    rates = row_count / np.array(epoch_seconds)
    return (
        f"{name:10} {result.device:16} {np.median(rates):9,.0f} rows/s "
        f"({rates.min():,.0f} to {rates.max():,.0f}), warm-up epoch {warm_up_seconds:.1f} s"
    )


def main():
    preset = load_settings("paper").network
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--batch-size", type=int, default=preset.batch_size)
    parser.add_argument("--steps", type=int, default=320, help="batches per epoch")
    parser.add_argument("--epochs", type=int, default=4, help="including the warm-up epoch")
    args = parser.parse_args()
    # Below MIN_STEPS_PER_EPOCH, fit_model may repeat the rows, which would understate the throughput.
    for option, value, minimum in (
        ("--batch-size", args.batch_size, 2),
        ("--steps", args.steps, fitting.MIN_STEPS_PER_EPOCH),
        ("--epochs", args.epochs, 2),
    ):
        if value < minimum:
            parser.error(f"{option} must be at least {minimum}, got {value}")
    settings = replace(
        preset,
        batch_size=args.batch_size,
        epochs=args.epochs,
        vae_epochs=args.epochs,
        patience=args.epochs,
        fine_tuning_steps=0,
    )
    row_count = args.steps * args.batch_size
    train = generate_samples(row_count, seed=1)
    validation = generate_samples(row_count // TRAIN_TO_VALIDATION_RATIO, seed=2)
    priors = compute_class_priors(train.labels, CLASS_COUNT, settings.benign_prior)
    class_weights = np.ones(CLASS_COUNT, np.float32)
    fitting.log.setLevel(logging.INFO)
    fitting.log.propagate = False
    print(f"{row_count:,} rows of {len(COLUMNS)} inputs, batch size {args.batch_size}", flush=True)
    for name, fit_function, arguments in (
        ("classifier", train_classifier, (train, validation, priors, class_weights)),
        ("VAE", train_vae, (train.values, validation.values)),
    ):
        print(measure_fit(name, row_count, fit_function, *arguments, settings), flush=True)


if __name__ == "__main__":
    main()
