"""Run a target under atheris. `run.sh` starts this with the target's name and libFuzzer's arguments."""

import sys

import atheris

from flowwarden.capture.file_source import CaptureFile
from fuzz.targets import TARGETS

# The compiled modules report their own coverage. Only this Python code branches on the input.
for function in (CaptureFile.__iter__, CaptureFile._read_packets):
    atheris.instrument_func(function)

atheris.Setup(sys.argv[1:], TARGETS[sys.argv[1]])
atheris.Fuzz()
