"""List, show, acknowledge or label incidents. ID is a short id or a unique prefix, or a flow_id.

Times are local. Changes take effect in a running sensor within seconds.
"""

import argparse
import sqlite3
import sys

from flowwarden.cli import incident_json, incident_text
from flowwarden.cli.argument_types import make_integer_parser
from flowwarden.cli.filter_options import SEVERITIES, add_filter_arguments
from flowwarden.cli.options import add_state_arguments
from flowwarden.cli.store_options import add_action_arguments, open_store, parse_time_argument
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.text import format_count
from flowwarden.outputs.terminal import supports_color
from flowwarden.triage.actions import LABELS, acknowledge_incidents, acknowledge_matching, label_incident
from flowwarden.triage.details import load_details
from flowwarden.triage.incident_filter import ALL_STATUSES, IncidentFilter
from flowwarden.triage.incidents import find_incident, list_incidents

_NO_LABEL = "none"
_DEFAULT_LIMIT = 50
_ACTIONS = {
    "list": ("", "one line for each incident, latest first (the default)"),
    "show": ("ID", "what happened, the evidence, and what to do"),
    "ack": ("ID...", "mark as seen, until it worsens; with --all, all that the filters match"),
    "unack": ("ID...", "mark as new again"),
    "label": ("ID LABEL", f"benign, which also accepts the behaviour; a family; or {_NO_LABEL}"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_action_arguments(parser, _ACTIONS)
    add_filter_arguments(parser)
    parser.add_argument(
        "--since", type=parse_time_argument, metavar="TIME", help="30m, 2h or 7d ago, or 2027-01-31T08:00"
    )
    parser.add_argument("--until", type=parse_time_argument, metavar="TIME", help="as --since")
    parser.add_argument(
        "--status", choices=ALL_STATUSES, action="append", help="default: new and acknowledged"
    )
    parser.add_argument("--muted", action="store_true", help="also show muted incidents")
    parser.add_argument(
        "--label",
        type=str.lower,
        choices=LABELS,
        action="append",
        default=[],
        metavar="LABEL",
        help="benign or a family",
    )
    parser.add_argument(
        "-n",
        "--limit",
        type=make_integer_parser(2**31),
        metavar="N",
        help=f"how many incidents (default: {_DEFAULT_LIMIT})",
    )
    parser.add_argument("--all", action="store_true", help="no limit; a list also has the muted incidents")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each incident")
    add_state_arguments(parser)


def run(args: argparse.Namespace) -> int:
    action, operands = args.action, args.operands
    with open_store(args, writable=action not in ("list", "show")) as connection:
        match action, operands:
            case "list", []:
                _print_list(connection, args)
            case "show", [id_prefix]:
                details = load_details(connection, id_prefix)
                text = incident_text.format_details(details, supports_color(sys.stdout))
                print(incident_json.encode_details(details) if args.json else text)
            case "ack", [] if args.all:
                if args.limit:
                    raise FlowwardenError(
                        "ack --all takes no -n; select the incidents with filters, or by id"
                    )
                count = acknowledge_matching(connection, _build_filter(args, args.muted))
                _print_change(connection, args, [], f"Acknowledged {format_count(count, 'incident')}.")
            case "ack" | "unack", [_, *_] if not args.all:
                count_text = format_count(
                    acknowledge_incidents(connection, operands, action == "ack"), "incident"
                )
                message = f"Acknowledged {count_text}." if action == "ack" else f"Marked {count_text} as new."
                _print_change(connection, args, operands, message)
            case "label", [id_prefix, label]:
                _print_change(connection, args, [id_prefix], _set_label(connection, id_prefix, label.lower()))
            case _:
                raise FlowwardenError(f"usage: flowwarden incidents {action} {_ACTIONS[action][0]}".rstrip())
    return 0


def _build_filter(args: argparse.Namespace, includes_muted: bool) -> IncidentFilter:
    return IncidentFilter(
        max_severity=SEVERITIES[args.severity],
        families=args.family,
        statuses=args.status or (ALL_STATUSES if includes_muted else IncidentFilter().statuses),
        labels=args.label,
        hosts=args.host,
        since_us=args.since,
        until_us=args.until,
    )


def _print_list(connection: sqlite3.Connection, args: argparse.Namespace) -> None:
    incident_filter = _build_filter(args, args.muted or args.all)
    page = list_incidents(connection, incident_filter, args.limit or (2**31 if args.all else _DEFAULT_LIMIT))
    if args.json:
        lines = list(map(incident_json.encode_incident, page.incidents))
    else:
        lines = incident_text.format_table(page.incidents, supports_color(sys.stdout)) or ["No incidents."]
    for line in lines:
        print(line)
    sys.stdout.flush()
    if len(page.incidents) < page.total_count and not args.limit:
        print(
            f"These are the latest {_DEFAULT_LIMIT} of {page.total_count:,}; -n shows more.", file=sys.stderr
        )


def _set_label(connection: sqlite3.Connection, id_prefix: str, label: str) -> str:
    mute = label_incident(connection, id_prefix, None if label == _NO_LABEL else label)
    incident_id = find_incident(connection, id_prefix).id
    if not mute:
        return (
            f"Removed the label of {incident_id}."
            if label == _NO_LABEL
            else f"Labelled {incident_id} {label}."
        )
    return (
        f"Labelled {incident_id} benign. This stays quiet from now on, as {mute.id}: {mute.scope}\n"
        f"To undo: flowwarden incidents label {incident_id} {_NO_LABEL}"
    )


def _print_change(
    connection: sqlite3.Connection, args: argparse.Namespace, id_prefixes: list[str], message: str
) -> None:
    if not args.json:
        print(message)
        return
    for id_prefix in id_prefixes:
        print(incident_json.encode_incident(find_incident(connection, id_prefix)))
