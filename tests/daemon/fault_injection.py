"""Run the real command line with a fault that a test cannot cause from outside the process.

python fault_injection.py FUNCTION run ...
"""

import ctypes
import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from flowwarden.alerts.burst_limit import BurstLimit
from flowwarden.capture import libpcap
from flowwarden.cli import main
from flowwarden.daemon import state_watcher
from flowwarden.models.explanation import Prediction

get_real_time_ns = time.time_ns


def step_clock():
    """The file $CLOCK_STEPS has a line for each step: its real time and the new offset, in microseconds."""
    disable_burst_grouping()

    def get_offset_us(time_us):
        steps = np.loadtxt(Path(os.environ["CLOCK_STEPS"]), np.int64, ndmin=2)
        return int(steps[steps[:, 0].searchsorted(time_us) - 1, 1])

    callback_type = ctypes.PYFUNCTYPE(
        ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_long), ctypes.c_void_p
    )
    handle_frame = callback_type(libpcap.CALLBACK_ADDRESS)

    def handle_frame_with_offset(buffer, header, frame):
        time_us = header[0] * 10**6 + header[1]
        header[0], header[1] = divmod(time_us + get_offset_us(time_us), 10**6)
        return handle_frame(buffer, header, frame)

    libpcap.CALLBACK_ADDRESS = callback_type(handle_frame_with_offset)
    time.time_ns = lambda: get_real_time_ns() + 1000 * get_offset_us(get_real_time_ns() // 1000)


def advance_clocks_on_signal():
    """SIGUSR1 advances the wall clock and the monotonic clock by five minutes."""

    def advance_clocks(*_, get_real_monotonic_ns=time.monotonic_ns):
        time.time_ns = lambda: get_real_time_ns() + 300 * 10**9
        time.monotonic_ns = lambda: get_real_monotonic_ns() + 300 * 10**9

    signal.signal(signal.SIGUSR1, advance_clocks)


def kill_during_write():
    """Write half of the record that contains 127.6.6.6, and raise SIGKILL."""

    def write_or_kill(descriptor, content, write=os.write):
        if b"127.6.6.6" in content:
            write(descriptor, content[: len(content) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        return write(descriptor, content)

    os.write = write_or_kill


def disable_burst_grouping():
    """Every attack gets its own incident, so that a short test can raise many alerts."""
    BurstLimit.admit_event = lambda limit, now_us: True


def force_botnet_predictions():
    """The flow model classifies every flow as botnet traffic, so that alerts need explanations."""

    def load_patched_bundle(directory, load_bundle=state_watcher.load_bundle):
        bundle = load_bundle(directory)
        model = bundle.models["flow"]
        logits = 20 * np.eye(len(model.spec.classes), dtype="f4")[model.spec.families.index("botnet") + 1]
        model = replace(model, classifier=lambda rows: np.tile(logits, (len(rows), 1)))
        return replace(bundle, models={"flow": model})

    state_watcher.Bundle.check_vectors = lambda _: None
    state_watcher.load_bundle = load_patched_bundle


def delay_explanations():
    force_botnet_predictions()
    disable_burst_grouping()
    build_explanation = Prediction.build_explanation
    Prediction.build_explanation = lambda prediction: time.sleep(0.5) or build_explanation(prediction)


globals()[sys.argv.pop(1)]()
raise SystemExit(main())
