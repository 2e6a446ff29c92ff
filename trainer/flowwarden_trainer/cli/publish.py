"""Sign a bundle and publish it to a static repository that sensors sync from.

The first run creates the keys and REPO/root.json. BUNDLE is optional with --resign or --rotate.
"""

import argparse
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from flowwarden.bundles.sync_state import format_date
from flowwarden.cli.argument_types import make_integer_parser, parse_channel_name
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.text import escape_control_characters
from flowwarden.sync.repository_layout import DEFAULT_CHANNEL, ROOT_EXPIRY_WARNING_DAYS
from flowwarden_trainer.publishing.keys import ROLES_BY_KEY
from flowwarden_trainer.publishing.publisher import PublishRequest, publish_repository
from flowwarden_trainer.publishing.release_checks import parse_manifest, read_verified_bundle
from flowwarden_trainer.publishing.signing import ROOT_VALID_DAYS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", nargs="?", type=Path, metavar="BUNDLE")
    parser.add_argument("repository", type=Path, metavar="REPO", help="the directory to serve")
    parser.add_argument(
        "--keys", type=Path, required=True, metavar="DIR", help="the private key directory, outside REPO"
    )
    parser.add_argument(
        "--root-keys", type=Path, metavar="DIR", help="the root key's directory (default: --keys)"
    )
    parser.add_argument(
        "--channel",
        type=parse_channel_name,
        default=DEFAULT_CHANNEL,
        metavar="NAME",
        help="default: %(default)s",
    )
    parser.add_argument(
        "--valid-days",
        type=make_integer_parser(ROOT_VALID_DAYS),
        metavar="N",
        help="the metadata's validity period (default: the previous value, initially 30)",
    )
    parser.add_argument("--resign", action="store_true", help="re-sign the published bundles")
    parser.add_argument("--rotate", choices=list(ROLES_BY_KEY), help="replace the signing key, or both keys")
    parser.add_argument(
        "--force", action="store_true", help="publish despite a regression or an outdated key directory"
    )


def run(args: argparse.Namespace) -> int:
    if not (args.bundle or args.resign or args.rotate):
        raise FlowwardenError("specify both BUNDLE and REPO, or add --resign or --rotate")
    request = PublishRequest(
        repository_directory=args.repository,
        key_directory=args.keys,
        root_key_directory=args.root_keys,
        bundle_directory=args.bundle,
        bundle_files=read_verified_bundle(args.bundle) if args.bundle else None,
        channel=args.channel,
        key_to_rotate=args.rotate,
        valid_days=args.valid_days,
        force=args.force,
    )
    now = datetime.now(UTC)
    result = publish_repository(request, now)
    lines = [
        f"{channel}: bundle {parse_manifest(files).version}"
        for channel, files in result.state.channels.items()
    ]
    lines.append(f"{args.repository} is signed until {format_date(result.expires.timestamp())}.")
    if args.rotate:
        lines.append("The keys were rotated. Sensors get the new public keys at their next sync.")
    elif result.new_root_key_path:
        lines.append(f"Copy {args.repository / 'root.json'} to the sensors over a trusted connection.")
    if result.new_root_key_path:
        lines.append(f"Keep {result.new_root_key_path} offline: only --rotate needs it.")
    print("\n".join(map(escape_control_characters, lines)))
    root_expires = result.state.parse_latest_root().signed.expires
    if root_expires < max(result.expires, now + timedelta(ROOT_EXPIRY_WARNING_DAYS)):
        print(
            f"flowwarden-trainer: warning: the root expires on {format_date(root_expires.timestamp())}; "
            "renew it with --rotate root",
            file=sys.stderr,
        )
    return 0
