"""The options with which `tail` and `incidents` select what they show."""

import argparse
from typing import get_args

from flowwarden.cli.argument_types import make_argument_type
from flowwarden.schema.families import SEVERITY_NAMES, Family
from flowwarden.schema.host_selectors import parse_host_selector

SEVERITIES = {text: severity for severity, name in SEVERITY_NAMES.items() for text in (name, str(severity))}


def add_filter_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--severity",
        type=str.lower,
        choices=SEVERITIES,
        default="info",
        metavar="LEVEL",
        help="the lowest severity to show: high, medium, low or info (1 to 4)",
    )
    parser.add_argument(
        "--family",
        type=str.lower,
        choices=get_args(Family),
        action="append",
        default=[],
        metavar="NAME",
        help="%(choices)s",
    )
    parser.add_argument(
        "--host",
        type=make_argument_type(parse_host_selector, "an IP address, a network, a MAC or a name"),
        action="append",
        default=[],
        metavar="HOST",
        help="an address, network, MAC, device name or domain, among the sources or targets",
    )
