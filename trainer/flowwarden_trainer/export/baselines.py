"""SHAP baselines: the benign background data, and the feature importance of each class."""

import logging
from collections.abc import Callable

import numpy as np
import shap
from numpy.typing import NDArray

from flowwarden.models.hybrid import HybridModel
from flowwarden.models.spec import ShapBaselines
from flowwarden.schema.arrays import Values
from flowwarden_trainer.samples import Samples, sample_indices, sample_indices_per_class

BACKGROUND_ROW_COUNT = 16


def compute_baselines(model: HybridModel, train: Samples, rows_per_class: int, seed: int) -> ShapBaselines:
    benign = train.benign
    background = benign[sample_indices(len(benign), BACKGROUND_ROW_COUNT, seed)]
    indices = sample_indices_per_class(train.labels, rows_per_class, seed)
    magnitudes = np.abs(
        compute_shap_values(model.predict_probabilities, train.values[indices], background, seed)
    )
    importance = {
        model.spec.classes[label]: magnitudes[train.labels[indices] == label, :, label]
        .mean(axis=0)
        .round(5)
        .tolist()
        for label in np.unique(train.labels)
    }
    return ShapBaselines(background.tolist(), np.median(benign, axis=(0, 1)).tolist(), importance)


def compute_shap_values(
    model: Callable[[Values], Values],
    rows: Values,
    background: Values,
    seed: int = 0,
    samples_per_input: int = 32,
) -> NDArray[np.float64]:
    """Return Kernel SHAP values, shaped (rows, inputs, outputs).

    An input is masked in all time steps at once, so the explainer operates on row indices instead of values.
    The default `samples_per_input` is enough for a mean over rows; a single row needs about 256.
    """
    pool = np.concatenate([background, rows]).transpose(0, 2, 1)
    input_indices = np.arange(pool.shape[1])
    row_indices = np.repeat(np.arange(len(pool), dtype=float)[:, None], len(input_indices), axis=1)

    def predict_from_indices(source_indices: NDArray[np.float64]) -> Values:
        return model(
            np.ascontiguousarray(pool[source_indices.astype(np.intp), input_indices].transpose(0, 2, 1))
        )

    logging.getLogger("shap").setLevel(logging.WARNING)
    np.random.seed(seed)  # The library draws from NumPy's global generator.
    explainer = shap.KernelExplainer(predict_from_indices, row_indices[: len(background)])
    return np.asarray(
        explainer.shap_values(
            row_indices[len(background) :],
            nsamples=samples_per_input * len(input_indices),
            l1_reg=0,
            silent=True,
        )
    )
