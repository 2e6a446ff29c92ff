"""Trains, evaluates and publishes the models that the sensor runs."""

import os
from pathlib import Path

# TensorFlow reads these variables at import. One thread per operation fixes the summation order, which makes
# seeded runs reproducible; these networks are too small to gain from more threads.
for _name, _value in {
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}.items():
    os.environ.setdefault(_name, _value)

# The installed TensorFlow build has no GPU support, but the PyTorch build that CTGAN needs does.
if Path("/dev/nvidiactl").exists():
    os.environ.setdefault("KERAS_BACKEND", "torch")
