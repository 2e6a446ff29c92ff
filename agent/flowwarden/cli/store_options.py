"""What the triage commands share: the store that they open, their actions and their times."""

import argparse
import sqlite3
from contextlib import AbstractContextManager
from pathlib import Path

from flowwarden.cli.argument_types import make_argument_type
from flowwarden.cli.options import locate_daemon
from flowwarden.storage.database import open_database
from flowwarden.triage.local_time import parse_local_time

parse_time_argument = make_argument_type(parse_local_time, "a time such as 30m, 7d or 2027-01-31T08:00")


def add_action_arguments(parser: argparse.ArgumentParser, actions: dict[str, tuple[str, str]]) -> None:
    """`actions` has the operands and the description of each action. The default is `list`."""
    usages = {f"{action} {operands}": description for action, (operands, description) in actions.items()}
    width = max(map(len, usages)) + 2
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "actions:\n" + "\n".join(f"  {usage:{width}}{text}" for usage, text in usages.items())
    parser.add_argument("action", nargs="?", default="list", choices=actions, metavar="ACTION")
    parser.add_argument("operands", nargs="*", metavar="OPERAND")


def open_store(
    args: argparse.Namespace, writable: bool = False
) -> AbstractContextManager[sqlite3.Connection]:
    return open_database(args.state_dir or Path(locate_daemon(args).state_dir), writable=writable)
