"""Reduce a trained network to an inference graph."""

import keras
import numpy as np
from keras import layers

from flowwarden.schema.arrays import Values
from flowwarden_trainer.export.graph import BiLstm, Dense, LstmWeights, MaxPool, Node, OneStepLstm
from flowwarden_trainer.networks.classifier import OneStepBiLstm, PriorCorrection
from flowwarden_trainer.networks.vae import LatentSampling

Affine = tuple[Values, Values]
"""The scale and offset of a batch normalization that is yet to be folded into the next kernel."""


def fold_model(model: keras.Sequential) -> list[Node]:
    """Drop dropout, and fold batch norm and the prior correction into the dense layers beside them."""
    nodes: list[Node] = []
    norm: Affine | None = None
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            gamma, beta, mean, variance = layer.get_weights()
            scale = gamma / np.sqrt(variance + layer.epsilon)
            norm = scale, beta - mean * scale
        elif isinstance(layer, layers.GlobalMaxPooling1D) and norm:
            # Only a positive scale commutes with max pooling.
            nodes.append(MaxPool(np.sign(norm[0])))
            norm = np.abs(norm[0]), norm[1]
        elif isinstance(layer, PriorCorrection) and isinstance(last := nodes[-1], Dense):
            nodes[-1] = last._replace(bias=last.bias + layer.get_weights()[0])
        elif layer.weights:
            nodes.append(_convert_layer(layer, norm))
            norm = None
    return nodes


def _convert_layer(layer: layers.Layer, norm: Affine | None) -> Node:
    if isinstance(layer, OneStepBiLstm):
        return OneStepLstm(*(_convert_dense(gate, norm) for gate in layer.gates))
    if isinstance(layer, layers.Bidirectional):
        return BiLstm(_convert_lstm(layer.forward_layer, norm), _convert_lstm(layer.backward_layer, norm))
    return _convert_dense(layer.mean if isinstance(layer, LatentSampling) else layer, norm)


def _convert_lstm(lstm: layers.LSTM, norm: Affine | None) -> LstmWeights:
    kernel, recurrent, bias = lstm.get_weights()
    return LstmWeights(_fold_batch_norm(Dense(kernel, bias), norm), recurrent)


def _convert_dense(layer: layers.Dense, norm: Affine | None) -> Dense:
    kernel, bias = layer.get_weights()
    return _fold_batch_norm(Dense(kernel, bias, layer.activation.__name__), norm)


def _fold_batch_norm(dense: Dense, norm: Affine | None) -> Dense:
    if norm is None:
        return dense
    scale, offset = norm
    return Dense(dense.kernel * scale[:, None], dense.bias + offset @ dense.kernel, dense.activation)
