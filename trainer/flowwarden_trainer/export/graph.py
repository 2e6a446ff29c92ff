"""A network as plain arrays, which passes from any Keras backend to TensorFlow's converter."""

from typing import NamedTuple

from flowwarden.schema.arrays import Values


class Dense(NamedTuple):
    kernel: Values
    bias: Values
    activation: str = "linear"


class OneStepLstm(NamedTuple):
    input_gate: Dense
    candidate: Dense
    output_gate: Dense


class LstmWeights(NamedTuple):
    """One direction's concatenated gates, in Keras's order: input, forget, candidate, output."""

    gates: Dense
    recurrent: Values


class BiLstm(NamedTuple):
    forward: LstmWeights
    backward: LstmWeights


class MaxPool(NamedTuple):
    """The maximum over the steps of each value times its sign."""

    signs: Values


Node = Dense | OneStepLstm | BiLstm | MaxPool


class Graph(NamedTuple):
    nodes: list[Node]
    batch_size: int
    calibration: Values
    """Standardized rows: the representative data set from which the converter calibrates tensor ranges."""
