"""Silence an incident and all like it: the same signature, source, and target or service.

Muted incidents send no notification, and are listed only on request. The alert log still has them.
"""

import argparse
from functools import reduce
from operator import or_

from flowwarden.cli.argument_types import make_argument_type
from flowwarden.cli.incident_json import encode_mute
from flowwarden.cli.incident_text import format_mute
from flowwarden.cli.options import add_state_arguments
from flowwarden.cli.store_options import open_store
from flowwarden.common.time_units import SECOND_US, parse_duration
from flowwarden.triage.guides import Identity
from flowwarden.triage.mutes import list_mutes, mute_incident

_WIDENING_OPTIONS = {
    "source": Identity.SOURCE,
    "target": Identity.DESTINATION,
    "service": Identity.SERVICE,
    "signature": Identity.SIGNATURE,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("id", nargs="?", metavar="ID", help="an incident's id")
    subject.add_argument("--list", action="store_true", help="list the mutes and their hits")
    parser.add_argument(
        "--for",
        dest="duration_us",
        type=make_argument_type(_parse_duration_us, "a duration such as 30m, 12h or 30d"),
        metavar="DURATION",
        help="let the mute expire, as in 12h or 30d (default: never)",
    )
    parser.add_argument("--reason", default="", metavar="TEXT", help="a note, which --list shows")
    for name, part in _WIDENING_OPTIONS.items():
        parser.add_argument(
            f"--any-{name}",
            dest="ignored",
            action="append_const",
            const=part,
            help=f"widen it to every {name}",
        )
    parser.add_argument("--json", action="store_true", help="print one JSON object for each mute")
    add_state_arguments(parser)


def run(args: argparse.Namespace) -> int:
    with open_store(args, writable=not args.list) as connection:
        if args.list:
            mutes = list_mutes(connection)
        else:
            ignored = reduce(or_, args.ignored or (), Identity.NONE)
            mutes = [
                mute_incident(
                    connection, args.id, duration_us=args.duration_us, reason=args.reason, ignored=ignored
                )
            ]
    for mute in mutes:
        print(encode_mute(mute) if args.json else format_mute(mute))
    if not (args.json or args.list):
        print(f"To undo: flowwarden unmute {mutes[0].id}")
    elif not (args.json or mutes):
        print("No mutes.")
    return 0


def _parse_duration_us(text: str) -> int:
    if not text[-1:].isalpha():  # `--for 30` more likely means days than seconds
        raise ValueError(text)
    return round(parse_duration(text) * SECOND_US)
