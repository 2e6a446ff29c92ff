"""Train and quantize a classifier and a VAE, for any number of inputs and time steps."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import keras
import msgspec
import numpy as np

from flowwarden.bundles.manifest import ReferenceVectors
from flowwarden.models.hybrid import HybridModel
from flowwarden.models.interpreter import QuantizedNetwork
from flowwarden.models.preprocessing import signed_log, standardize_values
from flowwarden.models.spec import ModelSpec, ShapBaselines
from flowwarden.schema.arrays import Values
from flowwarden_trainer.checkpoints import CheckpointCache
from flowwarden_trainer.export.folding import fold_model
from flowwarden_trainer.export.graph import Graph
from flowwarden_trainer.export.quantize import quantize_graphs
from flowwarden_trainer.export.thresholds import select_thresholds
from flowwarden_trainer.networks.classifier import build_classifier, train_classifier
from flowwarden_trainer.networks.fitting import FitResult
from flowwarden_trainer.networks.vae import build_vae, train_vae
from flowwarden_trainer.reports.metrics import EvaluationResults
from flowwarden_trainer.samples import (
    Samples,
    TrainingTask,
    compute_class_priors,
    compute_class_weights,
    sample_indices,
    sample_indices_per_class,
)
from flowwarden_trainer.settings import NetworkSettings

CALIBRATION_ROW_COUNT = 2048
TEST_VECTORS_PER_CLASS = 4


@dataclass(frozen=True)
class TrainedModel:
    hybrid: HybridModel
    """The quantized models, as the sensor runs them."""
    unquantized: HybridModel
    files: dict[str, bytes]
    results: EvaluationResults

    @property
    def spec(self) -> ModelSpec:
        return self.hybrid.spec


def train_model(
    task: TrainingTask, settings: NetworkSettings, seed: int = 0, cache: CheckpointCache | None = None
) -> TrainedModel:
    """Return a model with all four of its bundle files."""
    from flowwarden_trainer.export.baselines import compute_baselines  # Experiments do not need `shap`.

    cache = cache or CheckpointCache()
    trained = train_hybrid(task, settings, seed, cache)
    model = trained.hybrid
    with cache.time_stage(f"{task.name} SHAP baselines"):
        baselines = compute_baselines(model, task.train, settings.shap_rows, seed)
    rows = _select_test_vectors(model, task.train)
    vectors = ReferenceVectors(
        rows.tolist(), model.predict_probabilities(rows).tolist(), model.compute_anomaly(rows).tolist()
    )
    files = {
        f"{task.name}-baselines.json": msgspec.json.encode(baselines),
        f"{task.name}-vectors.json": msgspec.json.encode(vectors),
    }
    return replace(trained, hybrid=replace(model, baselines=baselines), files=trained.files | files)


def train_benign_vae(task: TrainingTask, settings: NetworkSettings, seed: int) -> FitResult:
    """Train the VAE on real benign rows only, so that all balancing methods of a split can share it."""
    scaling = _fit_scaler(task.train.values)
    train, validation = (
        standardize_values(samples.benign, *scaling) for samples in (task.train, task.validation)
    )
    return train_vae(train, validation, settings, seed)


def train_hybrid(
    task: TrainingTask,
    settings: NetworkSettings,
    seed: int,
    cache: CheckpointCache,
    fitted_vae: FitResult | None = None,
) -> TrainedModel:
    """Fit the scaler, train and quantize both networks, and select the thresholds."""
    mean, std = _fit_scaler(task.train.values)
    real, validation, combined = (
        Samples(standardize_values(samples.values, mean, std), samples.labels)
        for samples in (task.train, task.validation, task.train.concatenate(task.synthetic))
    )
    class_count, shape = len(task.classes), real.values.shape[1:]
    priors = compute_class_priors(real.labels, class_count, settings.benign_prior)
    class_weights = (
        compute_class_weights(combined.labels, class_count)
        if task.use_class_weights
        else np.ones(class_count, np.float32)
    )
    fit_results = {
        "classifier": cache.run_stage(
            f"{task.name} classifier",
            train_classifier,
            combined,
            validation,
            priors,
            class_weights,
            settings,
            seed,
        ),
        "vae": fitted_vae
        or cache.run_stage(
            f"{task.name} VAE", train_benign_vae, task._replace(synthetic=None), settings, seed
        ),
    }
    networks = {
        "classifier": build_classifier(shape, class_count, settings),
        "vae": build_vae(shape, settings),
    }
    for name, network in networks.items():
        network.set_weights(fit_results[name].weights)
    calibration = {
        "classifier": real.values[
            sample_indices_per_class(real.labels, CALIBRATION_ROW_COUNT // class_count, seed)
        ],
        # Calibrating on benign rows keeps their scores precise; an attack saturates the int8 range and gets a
        # high reconstruction error.
        "vae": real.benign[sample_indices(len(real.benign), CALIBRATION_ROW_COUNT, seed)],
    }
    graphs = [
        Graph(fold_model(networks[name]), settings.inference_batch_size, calibration[name])
        for name in networks
    ]
    classifier, vae = cache.run_stage(f"{task.name} quantization", quantize_graphs, graphs)

    spec = ModelSpec(
        inputs=list(task.inputs),
        steps=shape[0],
        normalize_lengths=task.normalize_lengths,
        mean=mean.tolist(),
        std=std.tolist(),
        classes=list(task.classes),
        families=list(task.families),
        confidence_threshold=1.0,
        anomaly_threshold=1.0,
    )
    model = HybridModel(spec, QuantizedNetwork(classifier), QuantizedNetwork(vae), ShapBaselines([], [], {}))
    thresholds = select_thresholds(
        model.score_rows(task.validation.values),
        validation.labels,
        settings.confidence_thresholds,
        settings.anomaly_percentile,
    )
    spec.confidence_threshold, spec.anomaly_threshold = thresholds.confidence, thresholds.anomaly
    return TrainedModel(
        model,
        replace(
            model,
            classifier=_wrap_keras_model(networks["classifier"]),
            vae=_wrap_keras_model(networks["vae"]),
        ),
        {f"{task.name}-classifier.tflite": classifier, f"{task.name}-vae.tflite": vae},
        {
            "device": fit_results["classifier"].device,
            "curves": {name: fit_result.history for name, fit_result in fit_results.items()},
            "thresholds": thresholds.to_report(),
        },
    )


def _fit_scaler(values: Values) -> tuple[Values, Values]:
    logarithms = signed_log(values)
    mean, std = (statistic(logarithms, axis=(0, 1), dtype=float) for statistic in (np.mean, np.std))
    # The lower bound on `std` keeps a nearly constant input from amplifying noise.
    return mean.astype(np.float32), np.maximum(std, 0.1).astype(np.float32)


def _select_test_vectors(model: HybridModel, samples: Samples) -> Values:
    """Return each class's highest-confidence rows, whose outputs depend least on CPU rounding."""
    indices = sample_indices_per_class(samples.labels, 200)
    values, labels = samples.values[indices], samples.labels[indices]
    order = np.argsort(-model.score_rows(values).confidence, kind="stable")
    top_indices = [order[labels[order] == label][:TEST_VECTORS_PER_CLASS] for label in np.unique(labels)]
    return values.take(np.concatenate(top_indices)[:256], axis=0)


def _wrap_keras_model(model: keras.Model) -> Callable[[Values], Values]:
    return lambda rows: model.predict(rows, batch_size=2048, verbose=0)
