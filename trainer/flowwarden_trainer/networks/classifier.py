"""The BiLSTM classifier."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from flowwarden.models.preprocessing import round_to_int8_grid
from flowwarden.schema.arrays import Values
from flowwarden_trainer.networks.fine_tuning import fine_tune_classifier
from flowwarden_trainer.networks.fitting import FitResult, create_batch_norm, fit_model, reset_keras
from flowwarden_trainer.networks.weight_rounding import round_weights
from flowwarden_trainer.samples import Labels, Samples, sample_indices, sample_indices_per_class
from flowwarden_trainer.settings import NetworkSettings

MIN_RECALL_ROWS = 40
"""A class with fewer validation rows has too noisy a recall to be adjusted to `min_class_recall`."""
MIN_BENIGN_FRACTION = 0.25
_INITIAL_SLOPE = 5.0
"""The slope of an initial soft threshold, per standard deviation. Steeper ones saturate."""
_INT8_MARGIN = 1.0
"""The quantization error of a logit. Attack rows form tight clusters, which cross a boundary together."""
_LOGIT_STEP = 0.15
"""The quantization step of int8 logits. A tie goes to the lower class index, and benign is 0."""
_MAX_ROWS_PER_CLASS = 1000
_OFFSET_GRID = np.linspace(0, 1, 21, dtype=np.float32)
"""A larger offset would also reclassify benign rows."""
_MIN_F1_GAIN = 0.02


class OneStepBiLstm(layers.Layer):  # type: ignore[misc]
    """Equivalent to `Bidirectional(LSTM(units))` on a single time step, at a fraction of the cost.

    The initial state is zero, so the recurrent weights and the forget gate have no effect, and the two
    directions are two halves of one layer.
    """

    def __init__(self, units: int) -> None:
        super().__init__()
        self.input_gate = layers.Dense(2 * units, "sigmoid")
        self.candidate = layers.Dense(2 * units, "tanh")
        self.output_gate = layers.Dense(2 * units, "sigmoid")
        self.gates = (self.input_gate, self.candidate, self.output_gate)

    def build(self, shape: tuple[int, ...]) -> None:
        for gate in self.gates:
            gate.build(shape)

    def call(self, step: Any) -> Any:
        return self.output_gate(step) * ops.tanh(self.input_gate(step) * self.candidate(step))

    def initialize_as_thresholds(self, rows: Values, seed: int) -> None:
        """Initialize each gate unit as a soft threshold on one input, at a value sampled from `rows`.

        Classes differ by sharp steps in single inputs, such as a TCP window size. From small random weights a
        network learns those slowly, and the learning rate decays before it does.
        """
        rng = np.random.default_rng(seed)
        varying_inputs = np.flatnonzero(rows.std(axis=0) >= np.minimum(0.2, rows.std(axis=0).max()))
        for gate, slope in zip(
            self.gates, (_INITIAL_SLOPE, _INITIAL_SLOPE / 2, _INITIAL_SLOPE), strict=True
        ):  # tanh is twice as steep
            kernel, bias = gate.get_weights()
            units = len(bias)
            kernel[rng.choice(varying_inputs, units), np.arange(units)] += rng.choice([-slope, slope], units)
            gate.set_weights([kernel, -np.sum(rng.choice(rows, units) * kernel.T, axis=1)])


class PriorCorrection(layers.Layer):  # type: ignore[misc]
    """At inference, shifts the logits from the training class frequencies to the deployment priors."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.shift = self.add_weight(shape=shape[-1:], initializer="zeros", trainable=False)

    def call(self, logits: Any, training: bool = False) -> Any:
        return logits if training else logits + self.shift


def build_classifier(shape: tuple[int, ...], class_count: int, settings: NetworkSettings) -> keras.Sequential:
    """Return a network from (steps, inputs) to logits. The loss and the sensor apply the softmax."""
    is_one_step = shape[0] == 1
    stack = [keras.Input(shape), *([layers.Flatten()] if is_one_step else [])]
    for depth, units in enumerate(settings.lstm_units):
        if depth and is_one_step and settings.kernel_rank:
            stack.append(layers.Dense(settings.kernel_rank))
        lstm = (
            OneStepBiLstm(units)
            if is_one_step
            else layers.Bidirectional(layers.LSTM(units, return_sequences=True, unroll=True))
        )
        # With a mask for each step, the maximum over steps would be larger in training than at inference.
        noise_shape = None if is_one_step else (None, 1, None)
        stack += [lstm, create_batch_norm(), layers.Dropout(0.30, noise_shape)]
    if not is_one_step:  # The maximum over one step is that step.
        stack.append(layers.GlobalMaxPooling1D())
    stack += [layers.Dense(settings.dense_units, "relu"), create_batch_norm(), layers.Dropout(0.25)]
    return keras.Sequential([*stack, layers.Dense(class_count), PriorCorrection()], name="classifier")


def train_classifier(
    train: Samples,
    validation: Samples,
    priors: Values,
    class_weights: Values,
    settings: NetworkSettings,
    seed: int,
) -> FitResult:
    """Train on standardized samples. `priors` are the class probabilities expected in deployment."""
    reset_keras(seed)
    model = build_classifier(train.values.shape[1:], len(priors), settings)
    if isinstance(first_layer := model.layers[1], OneStepBiLstm):
        first_layer.initialize_as_thresholds(
            train.values[sample_indices(len(train.labels), 10_000, seed), 0], seed
        )
    if (class_weights == 1).all():  # Otherwise the class weights set the benign fraction.
        train = oversample_benign(train)
    weighted_counts = np.maximum(np.bincount(train.labels, minlength=len(priors)), 1) * class_weights
    model.layers[-1].shift.assign(np.log(priors * weighted_counts.sum() / weighted_counts).astype(np.float32))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    weighted_train = (*train, class_weights[train.labels])
    fit_result = fit_model(
        model, loss, weighted_train, tuple(validation), settings, settings.epochs, ("accuracy",)
    )
    if settings.fine_tuning_steps:
        fine_tune_classifier(model, loss, train, validation, priors, settings, seed)
    # Training rows, because the rarest classes have very few validation rows.
    indices = sample_indices_per_class(train.labels, _MAX_ROWS_PER_CLASS, seed)
    subset = Samples(train.values[indices], train.labels[indices])
    if settings.round_for_int8 and isinstance(first_layer, OneStepBiLstm):
        for gate in first_layer.gates:
            kernel, bias = gate.get_weights()
            gate.set_weights(round_weights(kernel, bias, subset.values[:, 0]))
    weights = model.get_weights()
    weights[-1] = _adjust_logit_shift(model, subset, validation, priors, settings)
    return fit_result._replace(weights=weights)


def _adjust_logit_shift(
    model: keras.Model, train: Samples, validation: Samples, priors: Values, settings: NetworkSettings
) -> Values:
    """Return the shift of `PriorCorrection`, adjusted for the F1 and recall targets in `settings`."""
    prior_shift: Values = model.get_weights()[-1]
    shift = prior_shift.copy()

    def predict_raw_logits(samples: Samples) -> Values:
        values = round_to_int8_grid(samples.values) if settings.round_for_int8 else samples.values
        logits: Values = model.predict(values, batch_size=1024, verbose=0) - prior_shift
        return logits

    if settings.adjust_logits_for_f1:
        shift += compute_f1_offsets(predict_raw_logits(train) + shift, train.labels, priors)
    if settings.min_class_recall:
        shift += compute_recall_offsets(
            predict_raw_logits(validation) + shift, validation.labels, settings.min_class_recall
        )
    if settings.attack_recall:
        shift[0] -= compute_benign_offset(
            predict_raw_logits(validation) + shift, validation.labels, settings.attack_recall
        )
    return shift


def oversample_benign(train: Samples) -> Samples:
    """Repeat benign rows up to `MIN_BENIGN_FRACTION`; balancing can leave too few in a batch."""
    benign = train.benign
    target_count = (len(train.labels) - len(benign)) * MIN_BENIGN_FRACTION / (1 - MIN_BENIGN_FRACTION)
    copy_count = max(round(target_count / len(benign)) - 1, 0)
    repeated = Samples(np.tile(benign, (copy_count, 1, 1)), np.zeros(copy_count * len(benign), np.intp))
    return train.concatenate(repeated if copy_count else None)


def compute_f1_offsets(logits: Values, labels: Labels, priors: Values) -> Values:
    """Return the logit offset of each attack class that maximizes macro-F1 over the attack rows.

    Without it, the rarer of two indistinguishable classes would never be predicted.
    """
    class_count, offsets = len(priors), np.zeros(len(priors), np.float32)
    logits, labels = logits[labels != 0], labels[labels != 0]
    weights = priors[labels] / np.bincount(labels)[labels]

    def compute_f1_sum(shift: Values) -> float:
        predicted = np.round((logits + shift)[:, 1:] / _LOGIT_STEP).argmax(axis=1) + 1
        true_positives = np.bincount(labels, weights * (predicted == labels), class_count)
        f1_denominator = np.bincount(labels, weights, class_count) + np.bincount(
            predicted, weights, class_count
        )
        return float(np.sum(2 * true_positives / np.maximum(f1_denominator, 1e-12)))

    for label in np.unique(labels):
        scores = [
            compute_f1_sum(offsets + offset * (np.arange(class_count) == label)) for offset in _OFFSET_GRID
        ]
        if max(scores) > scores[0] + _MIN_F1_GAIN:
            offsets[label] = _OFFSET_GRID[np.argmax(scores)]
    return offsets


def compute_recall_offsets(logits: Values, labels: Labels, min_recall: float) -> Values:
    """Return the logit offset of each attack class at which `min_recall` of its rows are detected."""
    offsets = np.zeros(logits.shape[1], np.float32)
    is_predicted_benign = logits.argmax(axis=1) == 0
    for label in range(1, len(offsets)):
        if (is_class := labels == label).sum() >= MIN_RECALL_ROWS:
            required_offsets = np.where(
                is_predicted_benign, logits[:, 0] - logits[:, label] + _INT8_MARGIN, 0
            )
            offsets[label] = np.quantile(required_offsets[is_class], min_recall, method="inverted_cdf")
    return offsets


def compute_benign_offset(logits: Values, labels: Labels, attack_recall: float) -> float:
    """Return the amount to subtract from the benign logit so that attack recall reaches `attack_recall`."""
    benign_margins = (logits[:, 0] - logits[:, 1:].max(axis=1))[labels != 0]
    return (
        max(float(np.quantile(benign_margins, attack_recall)) + _LOGIT_STEP, 0) if len(benign_margins) else 0
    )
