"""Print the effective settings, defaults included, as YAML."""

import argparse
import os
from pathlib import Path

import msgspec
import yaml

from flowwarden.cli.options import add_log_argument, add_state_arguments, load_effective_settings
from flowwarden.common.text import print_warning
from flowwarden.daemon.preflight import check_settings, check_write_access, get_required_paths
from flowwarden.install.service_check import check_service, read_unit
from flowwarden.settings.loader import SYSTEM_SETTINGS_PATH, get_settings_warnings
from flowwarden.settings.schema import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check", action="store_true", help="only check them: fail if the sensor could not start"
    )
    add_state_arguments(parser)
    add_log_argument(parser)


def run(args: argparse.Namespace) -> int:
    settings = load_effective_settings(args)
    for warning in get_settings_warnings(settings):
        print_warning(warning)
    if args.check:
        _check_startup(settings, args.config or SYSTEM_SETTINGS_PATH)
    else:
        values = msgspec.to_builtins(settings)
        if settings.notifications.url:
            values["notifications"]["url"] = "(hidden)"
        print(yaml.safe_dump(values, sort_keys=False), end="")
    return 0


def _check_startup(settings: Settings, settings_path: Path) -> None:
    check_settings(settings, settings_path)
    if settings_path.resolve() == SYSTEM_SETTINGS_PATH.resolve() and (unit := read_unit()):
        check_service(unit, settings, settings_path)
        return
    if os.geteuid() == 0:  # another user's permissions say nothing about `sudo flowwarden run`
        check_write_access(get_required_paths(settings))
    if not settings.capture.interfaces:
        print_warning(
            "capture.interfaces is empty, so `flowwarden run` needs -i, and the service would not start"
        )
