"""Quantize in a child process, because the converter can crash the process that it runs in."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from flowwarden.common.errors import FlowwardenError
from flowwarden_trainer.export.graph import Graph

CONVERTER_COMMAND = (sys.executable, "-P", "-m", "flowwarden_trainer.export.converter")


def quantize_graphs(graphs: list[Graph]) -> list[bytes]:
    with TemporaryDirectory() as directory:
        exchange_path = Path(directory, "graphs")
        exchange_path.write_bytes(pickle.dumps(graphs))
        child = subprocess.run(
            [*CONVERTER_COMMAND, exchange_path],
            env=os.environ | {"KERAS_BACKEND": "tensorflow"},  # TensorFlow imports Keras as it loads.
            capture_output=True,
            text=True,
            errors="replace",
        )
        if child.returncode:
            last_stderr_line = "".join(child.stderr.strip().splitlines()[-1:])[:200]
            raise FlowwardenError(
                f"TensorFlow's converter failed with status {child.returncode} ({last_stderr_line}), "
                "so no bundle was written.\n"
                "Check the TensorFlow installation and run again: training will resume."
            )
        models: list[bytes] = pickle.loads(exchange_path.read_bytes())
        return models
