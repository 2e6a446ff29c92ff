"""Run one quantized network on LiteRT."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from flowwarden.schema.arrays import Values


class QuantizedNetwork:
    """A stateless TFLite graph with one float input, one float output and a fixed batch size."""

    def __init__(self, content: bytes) -> None:
        with _suppress_stderr():
            self._interpreter = Interpreter(model_content=content, num_threads=1)
            self._interpreter.allocate_tensors()
        (input_details,) = self._interpreter.get_input_details()
        (output_details,) = self._interpreter.get_output_details()
        self._get_input = self._interpreter.tensor(input_details["index"])
        self._get_output = self._interpreter.tensor(output_details["index"])
        self._batch_size = int(input_details["shape"][0])
        self.input_size = int(np.prod(input_details["shape"][1:]))
        self.output_size = int(np.prod(output_details["shape"][1:]))

    def __call__(self, rows: Values) -> Values:
        """Run any number of rows, and return one flat output for each."""
        rows, batch_size = rows.reshape(len(rows), self.input_size), self._batch_size
        outputs = np.empty((len(rows), self.output_size), np.float32)
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            self._get_input().reshape(batch_size, -1)[: len(batch)] = batch
            self._interpreter.invoke()
            outputs[start : start + len(batch)] = self._get_output().reshape(batch_size, -1)[: len(batch)]
        return outputs


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """LiteRT logs its delegate to file descriptor 2, and has no option to disable that."""
    saved_descriptor, null_descriptor = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 2)
    try:
        yield
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)
        os.close(null_descriptor)
