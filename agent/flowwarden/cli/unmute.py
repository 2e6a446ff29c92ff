"""Remove a mute, or a behaviour that `incidents label ID benign` accepted. Its incidents are listed again."""

import argparse

from flowwarden.cli.options import add_state_arguments
from flowwarden.cli.store_options import open_store
from flowwarden.triage.mutes import remove_mutes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a mute's id, such as m3, or the id of a muted incident")
    add_state_arguments(parser)


def run(args: argparse.Namespace) -> int:
    with open_store(args, writable=True) as connection:
        for mute in remove_mutes(connection, args.id):
            print(f"Removed {mute.id}: {mute.scope}")
    return 0
