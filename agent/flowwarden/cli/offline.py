"""The options and the progress display of the commands that read capture files."""

import argparse
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from flowwarden.bundles.loader import load_bundle
from flowwarden.bundles.store import get_active_bundle_path
from flowwarden.capture.capture_set import CaptureSet
from flowwarden.capture.stream_merge import PacketStream
from flowwarden.cli.options import add_model_argument, add_state_arguments
from flowwarden.common.memory import retain_heap_memory
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.common.text import print_warning
from flowwarden.pipeline.sensor import SensorConfig
from flowwarden.settings.loader import load_settings
from flowwarden.settings.schema import Settings
from flowwarden.site.calibration import CALIBRATION_FILE_NAME, load_calibration

_ERASE_LINE = "\r\x1b[K"


def add_captures_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "captures",
        nargs="+",
        type=Path,
        metavar="CAPTURE",
        help="a file, a directory, or - for standard input",
    )


def add_offline_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_state_arguments(parser, default_settings="none, and no state directory")


def add_save_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--save",
        type=Path,
        metavar="DIR",
        help="also write devices, baselines, incidents and the log to this state directory",
    )


def load_offline_config(args: argparse.Namespace) -> SensorConfig:
    """A capture may come from another site, so this machine's state applies only if an option selects it."""
    settings = load_settings(args.config) if args.config else Settings()
    bundle_path, state_dir = _get_directories(args, settings)
    return SensorConfig(
        load_bundle(bundle_path), settings, load_calibration(state_dir) if state_dir else None
    )


def list_config_paths(args: argparse.Namespace, settings: Settings) -> list[Path]:
    """Return the paths that `load_offline_config` reads."""
    bundle_path, state_dir = _get_directories(args, settings)
    return [
        path for path in (args.config, bundle_path, state_dir and state_dir / CALIBRATION_FILE_NAME) if path
    ]


def _get_directories(args: argparse.Namespace, settings: Settings) -> tuple[Path, Path | None]:
    """Return the bundle directory, and the state directory if the options select one."""
    state_dir = args.state_dir or (Path(settings.state_dir) if args.config else None)
    return args.model or (get_active_bundle_path(state_dir) if state_dir else DEFAULT_BUNDLE), state_dir


def read_with_progress(captures: CaptureSet) -> PacketStream:
    """Show progress on a terminal, and warnings after the last packet."""
    retain_heap_memory()
    next_display_time = time.monotonic() + 0.5
    try:
        with _stop_on_signal(captures):
            for item in captures:
                yield item
                if time.monotonic() > next_display_time and sys.stderr.isatty():
                    next_display_time, progress = time.monotonic() + 0.2, captures.get_progress()
                    text = f"{captures.decoder.get_counters()['pkts']:,} packets"
                    text += f", {progress:.0%}" if progress else ""
                    print(_ERASE_LINE + text, end="\r", file=sys.stderr, flush=True)
    finally:
        erase_progress()
        for warning in captures.warnings:
            print_warning(warning)


@contextmanager
def _stop_on_signal(captures: CaptureSet) -> Iterator[None]:
    """Let SIGINT or SIGTERM end the input, and then raise SystemExit. A repeated signal acts at once."""
    exit_status = 0

    def handle_signal(signal_number: int, _: FrameType | None) -> None:
        nonlocal exit_status
        exit_status = 128 + signal_number
        signal.signal(signal_number, previous_handlers[signal_number])
        captures.request_stop()

    previous_handlers = {int(number): signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for number, handler in previous_handlers.items():
        if handler != signal.SIG_IGN:
            signal.signal(number, handle_signal)
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    if exit_status:
        raise SystemExit(exit_status)


def erase_progress() -> None:
    if sys.stderr.isatty():
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
