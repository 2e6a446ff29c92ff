"""The child process that converts graphs to int8 TFLite models. `quantize_graphs` starts it."""

import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from flowwarden.models.preprocessing import CLIP_LIMIT
from flowwarden.schema.arrays import Values
from flowwarden_trainer.export.graph import BiLstm, Dense, Graph, LstmWeights, MaxPool, Node, OneStepLstm

Tensor = Any

# An int8 sigmoid or tanh saturates at these inputs, so a wider range would only lose precision.
_SATURATION = {"sigmoid": 6.0, "tanh": 3.0}


def convert_graph(graph: Graph) -> bytes:
    shape = (graph.batch_size, *graph.calibration.shape[1:])

    # The names `network` and `rows` are stored in the .tflite file.
    @tf.function(input_signature=[tf.TensorSpec(shape)], autograph=False)  # type: ignore[untyped-decorator]
    def network(rows: Tensor) -> Tensor:
        flat = tf.reshape(rows, (graph.batch_size, -1))
        steps = (
            _split_tensor(flat, shape[1], CLIP_LIMIT)
            if isinstance(graph.nodes[0], BiLstm)
            else [_fake_quantize(flat, CLIP_LIMIT)]
        )
        for node in graph.nodes:
            steps = _apply_node(node, steps)
        return steps[0]

    def generate_calibration_batches() -> Iterator[list[Values]]:
        for start in range(0, len(graph.calibration), graph.batch_size):
            yield [np.resize(graph.calibration[start : start + graph.batch_size], shape)]

    converter = tf.lite.TFLiteConverter.from_concrete_functions([network.get_concrete_function()])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = generate_calibration_batches
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    return _requantize_biases(converter.convert())


def _requantize_biases(content: bytes) -> bytes:
    """Give each bias the scale that the runtime assumes: its layer's input scale times its weight scale.

    The converter derives that scale from the input's calibrated range even where `_fake_quantize` sets
    another range, which would multiply the bias by the ratio of the two.
    """
    model: Any = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    (subgraph,) = model.subgraphs
    for operator in subgraph.operators:
        is_dense = (
            model.operatorCodes[operator.opcodeIndex].builtinCode == schema.BuiltinOperator.FULLY_CONNECTED
        )
        if is_dense and operator.inputs[2] >= 0:
            rows, kernel, bias = (subgraph.tensors[index] for index in operator.inputs)
            scale = rows.quantization.scale * kernel.quantization.scale
            values = np.frombuffer(model.buffers[bias.buffer].data, "<i4") * (bias.quantization.scale / scale)
            # A new buffer, because tensors with equal contents share one.
            bias.buffer, bias.quantization.scale = len(model.buffers), scale
            model.buffers.append(schema.BufferT(data=np.rint(values).astype("<i4").view(np.uint8)))
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _apply_node(node: Node, steps: list[Tensor]) -> list[Tensor]:
    match node:
        case Dense():
            return [_apply_dense(node, steps[0])]
        case OneStepLstm():
            input_gate, candidate, output_gate = (_apply_dense(gate, steps[0]) for gate in node)
            return [output_gate * tf.tanh(input_gate * candidate)]
        case BiLstm():
            output_pairs = zip(
                _unroll_lstm(node.forward, steps), _unroll_lstm(node.backward, steps[::-1])[::-1], strict=True
            )
            return [tf.concat(pair, axis=1) for pair in output_pairs]
        case MaxPool():
            stacked = tf.reshape(tf.concat(steps, axis=1), (-1, 1, len(steps), len(node.signs))) * node.signs
            pooled = tf.nn.max_pool2d(stacked, (1, len(steps)), 1, "VALID")
            return [tf.reshape(pooled, (-1, len(node.signs)))]


def _unroll_lstm(direction: LstmWeights, steps: list[Tensor]) -> list[Tensor]:
    outputs: list[Tensor] = []
    cell = None
    for step in steps:
        gates = _apply_dense(direction.gates, step)
        if outputs:
            gates += _fake_quantize(outputs[-1], 1.0) @ direction.recurrent
        input_gate, forget_gate, candidate, output_gate = _split_tensor(gates, 4, _SATURATION["sigmoid"])
        cell_update = tf.sigmoid(input_gate) * tf.tanh(candidate)
        cell = cell_update if cell is None else tf.sigmoid(forget_gate) * cell + cell_update
        outputs.append(_fake_quantize(tf.sigmoid(output_gate) * tf.tanh(cell), 1.0))
    return outputs


def _apply_dense(dense: Dense, rows: Tensor) -> Tensor:
    result = tf.nn.bias_add(rows @ dense.kernel, dense.bias)
    if dense.activation in _SATURATION:
        result = _fake_quantize(result, _SATURATION[dense.activation])
    return result if dense.activation == "linear" else getattr(tf.nn, dense.activation)(result)


def _split_tensor(tensor: Tensor, part_count: int, limit: float) -> list[Tensor]:
    """Give the input and all parts one explicit range, without which the converter fails intermittently."""
    return [
        _fake_quantize(part, limit) for part in tf.split(_fake_quantize(tensor, limit), part_count, axis=1)
    ]


def _fake_quantize(tensor: Tensor, limit: float) -> Tensor:
    """Set the tensor's int8 range to ±`limit`, instead of the extremes of the calibration data."""
    return tf.quantization.fake_quant_with_min_max_args(tensor, -limit, limit)


if __name__ == "__main__":
    exchange_path = Path(sys.argv[1])
    exchange_path.write_bytes(
        pickle.dumps([convert_graph(graph) for graph in pickle.loads(exchange_path.read_bytes())])
    )
