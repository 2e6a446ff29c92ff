"""Analyze a small built-in capture with the default bundle."""

import argparse
import shlex
from collections.abc import Iterator

from msgspec.structs import replace

from flowwarden.bundles.loader import load_bundle
from flowwarden.cli.analyze import analyze_captures
from flowwarden.cli.offline import add_save_argument
from flowwarden.common.resources import DEFAULT_BUNDLE, DEMO_CAPTURE
from flowwarden.common.text import escape_control_characters
from flowwarden.pipeline.sensor import SensorConfig
from flowwarden.schema.alerts import Alert
from flowwarden.settings.schema import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print EVE lines")
    add_save_argument(parser)


def run(args: argparse.Namespace) -> int:
    config = SensorConfig(load_bundle(DEFAULT_BUNDLE), Settings())
    analyze_captures([DEMO_CAPTURE], config, args.json, args.save, iter if args.json else _merge_updates)
    if not args.json:
        directory = escape_control_characters(shlex.quote(str(args.save or "example")))
        print("\nTo explore this site in a browser:")
        if not args.save:
            print(f"    flowwarden demo --save {directory}")
        print(f"    flowwarden web --state-dir {directory}")
    return 0


def _merge_updates(alerts: Iterator[Alert]) -> Iterator[Alert]:
    """Yield each incident once: its final state, at the time of its first alert."""
    merged: dict[int, Alert] = {}
    for alert in alerts:
        details = replace(alert.details, context=replace(alert.context, update_index=0))
        timestamp = merged.get(alert.incident_id, alert).timestamp
        merged[alert.incident_id] = replace(alert, timestamp=timestamp, details=details)
    yield from merged.values()
