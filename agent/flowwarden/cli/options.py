"""The options that several commands share, and how they override the settings."""

import argparse
import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from flowwarden.common.errors import GROUP_HINT, FlowwardenError
from flowwarden.common.text import print_warning
from flowwarden.daemon.status_socket import read_report
from flowwarden.settings.loader import SYSTEM_SETTINGS_PATH, load_settings
from flowwarden.settings.schema import AlertSettings, CaptureSettings, Settings


def add_state_arguments(
    parser: argparse.ArgumentParser, default_settings: object = SYSTEM_SETTINGS_PATH
) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help=f"the settings file (default: {default_settings})"
    )
    parser.add_argument(
        "--state-dir",
        type=Path,
        metavar="DIR",
        help="holds the store, the bundles, the calibration and, by default, the log; overrides state_dir",
    )
    parser.set_defaults(log=None)


def add_log_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--log", type=Path, metavar="FILE", help="the alert log; overrides alerts.log")


def add_interface_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-i", "--interface", action="append", metavar="IFACE", help="capture here; may be repeated"
    )


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, metavar="DIR", help="a bundle other than the active one")


def get_state_dir(args: argparse.Namespace) -> Path:
    """With --state-dir, the settings are not read."""
    return Path(args.state_dir or load_settings(args.config).state_dir)


def load_effective_settings(args: argparse.Namespace) -> Settings:
    # A user outside the group cannot read the system's settings, but may have a state directory.
    if args.state_dir and not args.config and not os.access(SYSTEM_SETTINGS_PATH, os.R_OK):
        return _override_paths(Settings(), args)
    return _override_paths(load_settings(args.config, print_warnings=False), args)


def locate_daemon(args: argparse.Namespace) -> Settings:
    """Return settings whose paths are valid. A daemon keeps running when its settings file is not."""
    try:
        return load_effective_settings(args)
    except PermissionError as error:
        raise FlowwardenError(f"no permission to read {error.filename}; {GROUP_HINT}") from error
    except FlowwardenError as error:
        print_warning(str(error))
    from flowwarden.cli.recovery import recover_paths  # imports PyYAML

    settings = _override_paths(recover_paths(args.config or SYSTEM_SETTINGS_PATH), args)
    if not args.log:
        with suppress(OSError, msgspec.DecodeError):  # a running daemon's report is more reliable
            log_path = read_report(Path(settings.state_dir)).log_path
            settings = replace(settings, alerts=replace(settings.alerts, log=log_path))
    return settings


def override_interfaces(settings: Settings, names: list[str] | None) -> Settings:
    """Apply the options `-i A -i B`, or `-i A,B`."""
    try:
        if names:
            settings = _override_capture(settings, interfaces=",".join(names).split(","))
    except ValueError as error:
        raise FlowwardenError(f"-i: {error}") from error
    if not settings.capture.interfaces:
        raise FlowwardenError("no interface to capture on; set one with -i, or in capture.interfaces")
    return settings


def override_filter(settings: Settings, expression: str | None) -> Settings:
    """Apply the option `--filter`, with the same limits as capture.filter."""
    try:
        return settings if expression is None else _override_capture(settings, filter=expression)
    except ValueError as error:
        raise FlowwardenError("--filter must be printable ASCII, of at most 8192 characters") from error


def _override_capture(settings: Settings, **values: object) -> Settings:
    capture = msgspec.convert(msgspec.to_builtins(settings.capture) | values, CaptureSettings)
    return replace(settings, capture=capture)


def _override_paths(settings: Settings, args: argparse.Namespace) -> Settings:
    state_dir, log = args.state_dir or settings.state_dir, args.log or settings.alerts.log
    if not args.log and log == AlertSettings().log and Path(state_dir) != Path(settings.state_dir):
        log = Path(state_dir, Path(log).name)
    return replace(settings, state_dir=str(state_dir), alerts=replace(settings.alerts, log=str(log)))
