"""Download the channel's signed bundle, verify it, and activate it.

The source, the trusted root and the channel are saved, so later runs need no arguments.
"""

import argparse
import sys
import time
from pathlib import Path

from flowwarden.bundles.sync_state import get_expiry_warnings
from flowwarden.cli.argument_types import make_integer_parser, parse_channel_name
from flowwarden.cli.options import add_state_arguments, get_state_dir
from flowwarden.common.errors import FlowwardenError
from flowwarden.sync.fetchers import normalize_location
from flowwarden.sync.repository_layout import DEFAULT_CHANNEL
from flowwarden.sync.tuf_client import read_trusted_root
from flowwarden.sync.update import sync_bundle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", metavar="SOURCE", help="the repository's URL or directory")
    parser.add_argument("--trust", type=Path, metavar="ROOT.json", help="the trainer's root.json")
    parser.add_argument(
        "--channel",
        type=parse_channel_name,
        metavar="NAME",
        help=f"default: the saved channel, initially {DEFAULT_CHANNEL}",
    )
    parser.add_argument(
        "--timeout",
        type=make_integer_parser(86400),
        default=300,
        metavar="SECONDS",
        help="default: %(default)s",
    )
    add_state_arguments(parser)


def run(args: argparse.Namespace) -> int:
    report = sync_bundle(
        get_state_dir(args),
        location=normalize_location(args.source) if args.source else None,
        trusted_root=read_trusted_root(args.trust) if args.trust else None,
        channel=args.channel,
        timeout_seconds=args.timeout,
    )
    if not report.succeeded:
        raise FlowwardenError(report.result)
    print(f"{report.result[0].upper()}{report.result[1:]}.")
    for warning in get_expiry_warnings(report.expiry, time.time()):
        print(f"flowwarden: warning: {warning}", file=sys.stderr)
    return 0
