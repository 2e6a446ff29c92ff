"""List the installed bundles, roll back to the previous one, or pin one.

Sync does not activate a bundle that was rolled back, or any other bundle while one is pinned.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import msgspec

from flowwarden.bundles.manifest import MANIFEST_NAME, Manifest
from flowwarden.bundles.store import BUILTIN_BUNDLE, BundleStore, get_active_bundle_path
from flowwarden.bundles.sync_state import format_date
from flowwarden.cli.options import add_state_arguments, get_state_dir
from flowwarden.common.errors import FlowwardenError
from flowwarden.sync.download import verify_bundle
from flowwarden.sync.state_lock import lock_bundle_store


class _BundleSummary(NamedTuple):
    version: str
    recall: str = ""
    false_positive_rate: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["list", "rollback", "pin", "unpin"], default="list")
    parser.add_argument(
        "version",
        nargs="?",
        metavar="VERSION",
        help=f"the version to pin, or {BUILTIN_BUNDLE} (default: the active bundle)",
    )
    add_state_arguments(parser)


def run(args: argparse.Namespace) -> int:
    state_dir = get_state_dir(args)
    if args.version and args.action != "pin":
        raise FlowwardenError(
            f"{args.action} takes no VERSION; to select a version, run: flowwarden models pin VERSION"
        )
    if args.action != "list":
        _apply_action(state_dir, args.action, args.version)
    rows = _build_table(BundleStore(state_dir), get_active_bundle_path(state_dir))
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, column_widths, strict=True)).rstrip())
    return 0


def _apply_action(state_dir: Path, action: str, version: str | None) -> None:
    with lock_bundle_store(state_dir):
        store = BundleStore(state_dir)
        if action == "rollback":
            store.installed.roll_back()
        elif action == "unpin":
            store.installed.pinned = None
        else:
            is_installed = any(entry.version == version for entry in store.installed.bundles)
            is_builtin = (
                not is_installed and version == _read_summary(store.get_bundle_path(BUILTIN_BUNDLE)).version
            )
            store.installed.pin_version(BUILTIN_BUNDLE if is_builtin else version)
        verify_bundle(store.get_bundle_path(store.installed.get_active_directory()))
        store.commit()


def _build_table(store: BundleStore, active_path: Path) -> list[list[str]]:
    rows = [["VERSION", "RECALL", "FALSE POSITIVES", "INSTALLED", "STATE"]]
    bundles = [
        (entry.directory, format_date(entry.time), entry.rolled_back) for entry in store.installed.bundles
    ]
    for directory_name, installed_at, is_rolled_back in [*bundles, (BUILTIN_BUNDLE, BUILTIN_BUNDLE, False)]:
        path = store.get_bundle_path(directory_name)
        states = {
            "in use": path.resolve() == active_path.resolve(),
            "pinned": directory_name == store.installed.pinned,
            "rolled back": is_rolled_back,
        }
        rows.append([*_read_summary(path), installed_at, ", ".join(name for name in states if states[name])])
    return rows


def _read_summary(directory: Path) -> _BundleSummary:
    try:
        manifest = msgspec.json.decode((directory / MANIFEST_NAME).read_bytes(), type=Manifest)
    except OSError, msgspec.DecodeError, UnicodeDecodeError:
        return _BundleSummary("(corrupt)")
    metrics = manifest.metrics
    return _BundleSummary(manifest.version, f"{metrics.recall:.2%}", f"{metrics.false_positive_rate:.2%}")
