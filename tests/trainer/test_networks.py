import sys

import keras
import msgspec
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from flowwarden.common.errors import FlowwardenError
from flowwarden.models.hybrid import Scores
from flowwarden.models.interpreter import QuantizedNetwork
from flowwarden_trainer.export import converter, quantize
from flowwarden_trainer.export.baselines import compute_shap_values
from flowwarden_trainer.export.converter import convert_graph
from flowwarden_trainer.export.folding import fold_model
from flowwarden_trainer.export.graph import Dense, Graph
from flowwarden_trainer.export.thresholds import select_thresholds
from flowwarden_trainer.networks.classifier import (
    MIN_RECALL_ROWS,
    OneStepBiLstm,
    build_classifier,
    compute_benign_offset,
    compute_f1_offsets,
    compute_recall_offsets,
    oversample_benign,
    train_classifier,
)
from flowwarden_trainer.networks.fine_tuning import fine_tune_classifier
from flowwarden_trainer.networks.vae import build_vae
from flowwarden_trainer.networks.weight_rounding import round_weights
from flowwarden_trainer.samples import Samples
from flowwarden_trainer.settings import NetworkSettings

SMALL_SETTINGS = NetworkSettings(lstm_units=(8, 4), dense_units=8, vae_units=(8, 8), latent_size=4, epochs=2)


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_the_one_step_layer_is_a_bidirectional_lstm():
    rows = draw_normal(5, 1, 3)
    reference, layer = keras.layers.Bidirectional(keras.layers.LSTM(4, unroll=True)), OneStepBiLstm(4)
    expected = reference(rows)
    layer.build((5, 3))
    directions = [lstm.get_weights() for lstm in (reference.forward_layer, reference.backward_layer)]
    for gate, gate_index in zip(layer.gates, (0, 2, 3), strict=True):
        gate.set_weights(
            [
                np.hstack([np.split(weights[weight_index], 4, -1)[gate_index] for weights in directions])
                for weight_index in (0, 2)
            ]
        )
    np.testing.assert_allclose(layer(rows[:, 0]), expected, atol=1e-6)


@pytest.mark.parametrize(("kind", "steps"), [("classifier", 1), ("classifier", 3), ("vae", 3)])
def test_the_int8_graph_matches_keras_and_uses_builtin_operators(kind, steps, monkeypatch):
    model = (
        build_classifier((steps, 5), 3, SMALL_SETTINGS)
        if kind == "classifier"
        else build_vae((steps, 5), SMALL_SETTINGS)
    )
    # Random weights throughout, so that batch norm has negative factors and the prior correction is not zero.
    for seed, weight in enumerate(model.weights):
        if "moving" not in weight.name:
            weight.assign(draw_normal(*weight.shape, seed=seed) * 0.5)
    rows = draw_normal(100, steps, 5)
    for layer in model.layers:
        layer.momentum = 0
    model(rows, training=True)  # Batch norm takes these rows' statistics, so no layer's output is flat.
    content = convert_graph(Graph(fold_model(model), 16, rows))
    expected = keras.ops.convert_to_numpy(model(rows))
    # Layers of four units are coarse in int8, so the exact comparison is made in floats.
    assert np.abs(QuantizedNetwork(content)(rows) - expected).mean() < 0.4 * expected.std(axis=0).mean()
    monkeypatch.setattr(converter, "_fake_quantize", lambda tensor, limit: tensor)
    flat = rows.reshape(len(rows), -1)
    outputs = np.hsplit(flat, steps if kind == "classifier" else 1)
    for node in fold_model(model):
        outputs = converter._apply_node(node, outputs)
    np.testing.assert_allclose(outputs[0], expected, atol=1e-3)
    interpreter = Interpreter(model_content=content)
    assert not [op for op in interpreter._get_ops_details() if op["op_name"].startswith(("Flex", "WHILE"))]
    floats = [tensor for tensor in interpreter.get_tensor_details() if tensor["dtype"] == np.float32]
    assert len(floats) == 2, "only the input and the output"


@pytest.mark.parametrize("limit", [1, 6])
def test_biases_are_exact_whatever_the_range_of_the_calibration_rows(limit):
    rows = np.random.default_rng(0).uniform(-limit, limit, (64, 1, 3)).astype(np.float32)
    dense = Dense(draw_normal(3, 4) / limit, np.array([2, -2, 1, 0], np.float32))
    network = QuantizedNetwork(convert_graph(Graph([dense], 64, rows)))
    np.testing.assert_allclose(network(rows), rows[:, 0] @ dense.kernel + dense.bias, atol=0.15)


def test_prior_correction_undoes_balancing_and_training_is_deterministic():
    samples = Samples(np.zeros((64, 1, 2), np.float32), np.arange(64) % 2)
    priors, ones = np.array([0.9, 0.1]), np.ones(2, np.float32)
    fit_result, second_result = (
        train_classifier(samples, samples, priors, ones, SMALL_SETTINGS, 3) for _ in range(2)
    )
    np.testing.assert_equal(fit_result.weights, second_result.weights)
    model = build_classifier((1, 2), 2, SMALL_SETTINGS)
    model.set_weights(fit_result.weights)
    np.testing.assert_allclose(keras.ops.softmax(model(samples.values[:1]))[0], priors, atol=0.03)
    assert fit_result.device.endswith(f"({keras.backend.backend()})")


def test_the_first_layer_is_initialized_as_thresholds_on_varying_inputs():
    rows = draw_normal(200, 3) * np.array([1, 0, 1], np.float32)
    layer = OneStepBiLstm(32)
    layer.build(rows.shape)
    layer.initialize_as_thresholds(rows, seed=0)
    for gate in layer.gates:
        kernel, bias = gate.get_weights()
        assert set(np.abs(kernel).argmax(axis=0)) == {0, 2}
        assert np.abs(rows @ kernel + bias).min(axis=0).max() < 1e-4, (
            "each threshold is at the value of a row"
        )


@pytest.mark.parametrize(("benign", "expected"), [(10, 100), (100, 100), (500, 500)])
def test_benign_rows_are_repeated_up_to_a_quarter(benign, expected):
    labels = np.repeat([0, 1], [benign, 300])
    oversampled = oversample_benign(Samples(labels.astype(np.float32).reshape(-1, 1, 1), labels))
    assert np.bincount(oversampled.labels).tolist() == [expected, 300]
    np.testing.assert_array_equal(oversampled.values.ravel(), oversampled.labels)


def test_only_a_class_below_the_minimum_recall_gets_an_offset():
    labels = np.repeat([0, 1, 2, 3], [100, 200, 100, MIN_RECALL_ROWS - 1])
    logits = np.full((len(labels), 4), -20, np.float32)
    logits[:, 0] = 0
    logits[labels == 1, 1] = np.linspace(-10, 10, 200)
    logits[labels == 2, 1] = 5  # detected, but as another class
    offsets = compute_recall_offsets(logits, labels, 0.9)
    assert offsets[[0, 2, 3]].tolist() == [0, 0, 0]
    worst_in_int8 = logits + offsets - np.array([0, 0.999, 0, 0])
    assert 0.9 <= np.mean(worst_in_int8[labels == 1].argmax(axis=1) != 0) < 0.92


def test_f1_offsets_make_the_rarer_of_two_confused_classes_predictable():
    labels, priors = np.repeat([0, 1, 2, 3], 500), np.array([0.9, 0.04, 0.02, 0.04])
    clusters = np.array([0, 1, 1, 2])
    logits = 20 * (clusters[labels, None] == clusters) + np.log(priors) + draw_normal(2000, 4) * 0.1
    assert not (logits.argmax(axis=1) == 2).any()
    predicted = (logits + compute_f1_offsets(logits, labels, priors)).argmax(axis=1)
    assert 0.2 < np.mean(predicted[labels == 2] == 2) < 0.7
    np.testing.assert_array_equal(clusters[predicted], clusters[labels])


@pytest.mark.parametrize(("recall", "expected_offset"), [(0.2, 0), (0.75, 5.15)])
def test_the_benign_logit_is_only_ever_lowered_to_reach_the_attack_recall(recall, expected_offset):
    logits = np.column_stack([np.append(np.linspace(-10, 10, 101), 50), np.zeros(102), np.full(102, -3)])
    assert compute_benign_offset(logits, np.append(np.ones(101), 0), recall) == pytest.approx(expected_offset)


@pytest.mark.parametrize("setting", ["min_class_recall", "attack_recall"])
def test_a_recall_target_overrides_the_prior(setting):
    samples = Samples(draw_normal(400, 1, 2), np.arange(400) % 2)
    settings = msgspec.structs.replace(SMALL_SETTINGS, epochs=1, **{setting: 0.9})
    model = build_classifier((1, 2), 2, settings)
    model.set_weights(
        train_classifier(samples, samples, np.array([0.9, 0.1]), np.ones(2), settings, 0).weights
    )
    assert np.argmax(model(samples.values[1::2]), axis=1).mean() >= 0.9


def test_weight_rounding_reduces_the_quantization_error():
    rows = draw_normal(500, 4) @ draw_normal(4, 40, seed=1) / 4  # Correlated, like flow features.
    kernel, bias = draw_normal(40, 8, seed=2) * 0.03, np.zeros(8, np.float32)
    kernel[0], rows[:, 0] = 5, 0

    def measure_error(weights):
        network = QuantizedNetwork(convert_graph(Graph([Dense(*weights)], 100, rows[:, None])))
        return np.abs(network(rows[:, None]) - rows @ kernel).mean()

    assert measure_error(round_weights(kernel, bias, rows)) < measure_error((kernel, bias)) / 2


@pytest.mark.parametrize("is_improvement", [True, False])
def test_fine_tuning_is_kept_only_if_it_reduces_false_positives(is_improvement):
    labels = np.arange(200) % 2
    values = draw_normal(200, 1, 2) * 0.1 + labels.astype(np.float32).reshape(-1, 1, 1)
    settings = msgspec.structs.replace(
        SMALL_SETTINGS, fine_tuning_steps=64, batch_size=16, learning_rate=0.01
    )
    model = build_classifier((1, 2), 2, settings)
    model.layers[-2].set_weights([np.zeros((8, 2)), np.zeros(2)])  # A constant output.
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    validation = Samples(values, labels if is_improvement else 1 - labels)
    fine_tune_classifier(model, loss, Samples(values, labels), validation, np.array([0.5, 0.5]), settings, 0)
    assert model.layers[-2].get_weights()[0].any() == is_improvement


def test_shap_values_of_a_linear_model_are_its_terms():
    weights, rows, background = draw_normal(3, 4), draw_normal(2, 3, 4, seed=1), draw_normal(5, 3, 4, seed=2)
    actual = compute_shap_values(
        lambda values: (values * weights).sum(axis=(1, 2))[:, None] * [1, -1], rows, background
    )
    np.testing.assert_allclose(
        actual[..., 0], ((rows - background.mean(axis=0)) * weights).sum(axis=1), atol=1e-4
    )


def test_the_threshold_search_drops_low_confidence_false_positives():
    labels = np.repeat([0, 0, 1], [900, 100, 100])
    predicted = np.repeat([0, 1, 1], [900, 100, 100])
    confidence = np.repeat([0.99, 0.62, 0.72], [900, 100, 100])
    anomaly = np.append(np.arange(1000)[::-1], np.zeros(100))
    actual = select_thresholds(
        Scores(predicted, confidence, anomaly, None, None), labels, SMALL_SETTINGS.confidence_thresholds, 99
    )
    assert actual.confidence == 0.7
    assert np.mean(anomaly[:1000] > actual.anomaly) == 0.01


def test_a_crash_of_the_converter_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(
        quantize, "CONVERTER_COMMAND", (sys.executable, "-c", "import os; os.kill(os.getpid(), 9)")
    )
    with pytest.raises(FlowwardenError, match="converter failed with status -9"):
        quantize.quantize_graphs([])
