"""Learn this site's anomaly thresholds and known services, from captures or from live traffic."""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from flowwarden.bundles.loader import load_bundle
from flowwarden.bundles.store import get_active_bundle_path
from flowwarden.capture.live_source import capture_packets
from flowwarden.cli.argument_types import make_argument_type
from flowwarden.cli.offline import read_with_progress
from flowwarden.cli.options import (
    add_interface_argument,
    add_model_argument,
    add_state_arguments,
    override_interfaces,
)
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.output_paths import check_output_path
from flowwarden.common.text import escape_control_characters
from flowwarden.common.time_units import get_wall_time_us, parse_duration
from flowwarden.outputs.terminal import format_alert
from flowwarden.pipeline.calibrator import MIN_DURATION_SECONDS, Calibrator, is_attack
from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.schema.alerts import Alert
from flowwarden.settings.loader import SYSTEM_SETTINGS_PATH, load_settings
from flowwarden.settings.schema import CaptureSettings
from flowwarden.site.calibration import CALIBRATION_FILE_NAME, save_calibration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "captures", nargs="*", type=Path, metavar="CAPTURE", help="files or directories of benign traffic"
    )
    add_interface_argument(parser)
    parser.add_argument(
        "--duration",
        type=make_argument_type(parse_duration, "a duration such as 30m or 24h"),
        metavar="TIME",
        help="how long to capture: 30m, 24h",
    )
    parser.add_argument(
        "--budget",
        dest="anomaly_percent",
        type=make_argument_type(_parse_percentage, "a percentage above 0 and up to 50"),
        default=1.0,
        metavar="PERCENT",
        help="the share of flows that may be anomalous (default: 1)",
    )
    add_model_argument(parser)
    add_state_arguments(parser)


def run(args: argparse.Namespace) -> int:
    settings = load_settings(args.config)
    state_dir = args.state_dir or Path(settings.state_dir)
    bundle_path = args.model or get_active_bundle_path(state_dir)
    _check_arguments(args, state_dir, bundle_path)

    calibrator = Calibrator()
    sensor = Sensor(SensorConfig(load_bundle(bundle_path), settings), on_batch=calibrator.add_batch)
    if args.captures:
        alerts = replay_captures(args.captures, sensor, read_with_progress)
    else:
        alerts = _capture_live(override_interfaces(settings, args.interface).capture, args.duration, sensor)
    start_time = time.monotonic()
    attacks = list({alert.incident_id: alert for alert in alerts if is_attack(alert)}.values())
    live_seconds = 0 if args.captures else time.monotonic() - start_time
    if attacks:
        print("The sample contains attacks, whose hosts are excluded. Allowlist any that are benign.\n")
        print("\n".join(map(format_alert, attacks)))
    calibration = calibrator.build_calibration(
        attacks, args.anomaly_percent / 100, get_wall_time_us(), live_seconds
    )
    path = save_calibration(calibration, state_dir)
    print(
        f"Learned from {calibration.flow_count:,} flows in {calibration.duration_seconds / 60:,.0f} minutes, "
        f"with {len(calibration.known_services):,} known services.\n"
        f"Stored in {escape_control_characters(str(path))}."
    )
    return 0


def _parse_percentage(text: str) -> float:
    if not 0 < (value := float(text.removesuffix("%"))) <= 50:
        raise ValueError(text)
    return value


def _check_arguments(args: argparse.Namespace, state_dir: Path, bundle_path: Path) -> None:
    """Fail before the capture, which may take a day."""
    if bool(args.captures) == bool(args.duration) or (args.captures and args.interface):
        raise FlowwardenError("give capture files, or capture live with -i IFACE --duration TIME")
    if args.duration and args.duration < MIN_DURATION_SECONDS:
        raise FlowwardenError(
            f"the sample would be too short: --duration must be {MIN_DURATION_SECONDS // 60} minutes or more"
        )
    state_dir.mkdir(parents=True, exist_ok=True)
    if not os.access(state_dir, os.W_OK):
        raise FlowwardenError(f"cannot write to {state_dir}; use sudo, or set another path with --state-dir")
    inputs = [*args.captures, args.config or SYSTEM_SETTINGS_PATH, bundle_path]
    check_output_path(state_dir / CALIBRATION_FILE_NAME, inputs)


def _capture_live(settings: CaptureSettings, duration_seconds: float, sensor: Sensor) -> Iterator[Alert]:
    print(
        f"Capturing for {duration_seconds / 60:,.0f} minutes. Ctrl-C ends the sample early.", file=sys.stderr
    )
    with suppress(KeyboardInterrupt):
        for packets in capture_packets(settings, sensor.decoder, duration_seconds):
            yield from sensor.process_packets(packets)
    yield from sensor.flush_alerts()
