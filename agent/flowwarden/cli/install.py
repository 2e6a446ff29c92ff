"""Set up the system service, and start it. It can be run again, and keeps settings that were edited."""

import argparse
import json
import os
import sys
from getpass import getpass
from pathlib import Path

from flowwarden.cli.options import add_interface_argument, override_interfaces
from flowwarden.common.atomic_write import write_atomically
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.text import escape_control_characters, print_warning
from flowwarden.daemon.status_socket import read_report
from flowwarden.install.prerequisites import (
    check_prerequisites,
    get_memory_limit_warning,
    require_systemd_and_root,
)
from flowwarden.install.profiles import DEFAULT_PROFILE, list_profiles, render_profile
from flowwarden.install.systemctl import start_service
from flowwarden.install.systemd_units import (
    PACKAGED_UNIT_DIRECTORY,
    SERVICE_FILES,
    SERVICE_LINKS,
    UNIT_DIRECTORY,
    WEB_SOCKET_DROP_IN,
    has_packaged_units,
    render_service_file,
)
from flowwarden.settings.loader import SYSTEM_SETTINGS_PATH, load_settings
from flowwarden.settings.schema import Settings
from flowwarden.settings.yaml_reader import parse_yaml

_SETTINGS_MODE = 0o640  # the file may hold a notification URL; tmpfiles.conf sets its group
_NEXT_STEPS = """Flowwarden is running, and will start at every boot.
  Web page:     sudo flowwarden web
  See alerts:   sudo flowwarden incidents, or sudo flowwarden tail -f
  See devices:  sudo flowwarden devices
  See health:   sudo flowwarden status
  Without sudo: sudo usermod -aG flowwarden $USER, and log in again
  Settings:     /etc/flowwarden/flowwarden.yaml, then sudo systemctl reload flowwarden"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_interface_argument(parser)
    parser.add_argument(
        "--profile", choices=list_profiles(), help=f"the type of device (default: {DEFAULT_PROFILE})"
    )
    parser.add_argument(
        "--notify",
        nargs="?",
        const="",
        metavar="URL",
        help="send notifications to this Apprise URL; without URL, read it from standard input",
    )
    parser.add_argument("--root", type=Path, metavar="DIR", help="stage the files there, and start nothing")


def run(args: argparse.Namespace) -> int:
    root = args.root or Path("/")
    if error := check_prerequisites():
        if not args.root:
            raise FlowwardenError(error)
        print_warning(error)
    if not args.root:
        require_systemd_and_root()
    os.umask(0o022)
    settings_path = root / SYSTEM_SETTINGS_PATH.relative_to("/")
    settings = _install_settings(settings_path, args.interface, args.profile)
    if args.notify is not None:
        _add_notification_url(settings_path, settings, args.notify or _read_url())
    _install_units(root, settings.web.lan_port)
    if warning := get_memory_limit_warning(args.root):
        print_warning(warning)
    if args.root:
        print(
            escape_control_characters(f"Staged the service under {root}. It starts when that system boots.")
        )
        return 0
    start_service()
    print(_NEXT_STEPS)
    report = read_report(Path(settings.state_dir))
    for warning in report.failures + report.warnings:
        print_warning(warning)
    return 0


def _install_settings(path: Path, interface_names: list[str] | None, profile: str | None) -> Settings:
    """An existing file is replaced only if it is an unedited profile."""
    previous = load_settings(path, print_warnings=False) if path.exists() else Settings()
    interfaces = override_interfaces(previous, interface_names).capture.interfaces
    if path.exists():
        content, previous_interfaces = path.read_bytes(), previous.capture.interfaces
        profiles = {render_profile(name, previous_interfaces).encode(): name for name in list_profiles()}
        if content not in profiles:
            print(f"Kept {escape_control_characters(str(path))}, which has been edited.")
            if profile or interfaces != previous_interfaces:
                names = ", ".join(previous_interfaces)
                print_warning(f"-i and --profile are not applied, and the sensor captures on {names}")
            return previous
        profile = profile or profiles[content]
    _write_file(path, render_profile(profile or DEFAULT_PROFILE, interfaces), _SETTINGS_MODE)
    return load_settings(path)


def _read_url() -> str:
    return (getpass("Notification URL (not shown): ") if sys.stdin.isatty() else sys.stdin.readline()).strip()


def _add_notification_url(path: Path, settings: Settings, url: str) -> None:
    if "://" not in url or not url.isprintable():
        raise FlowwardenError("--notify takes an Apprise URL, such as ntfys://ntfy.sh/TOPIC")
    if settings.notifications.url == url:
        return
    content = (
        path.read_bytes().rstrip()
        + f"\nnotifications:\n  url: {json.dumps(url, ensure_ascii=False)}\n".encode()
    )
    try:
        parse_yaml(content, Settings, str(path))
    except FlowwardenError as error:  # as when the section exists
        raise FlowwardenError(f"cannot append to {path}; edit notifications.url there") from error
    write_atomically(path, content, _SETTINGS_MODE)


def _install_units(root: Path, lan_port: int | None) -> None:
    if lan_port:
        _write_file(root / WEB_SOCKET_DROP_IN, f"[Socket]\nListenStream={lan_port}\n")
    else:
        (root / WEB_SOCKET_DROP_IN).unlink(missing_ok=True)
    is_packaged = has_packaged_units(root)
    for path, template in () if is_packaged else SERVICE_FILES.items():
        if not (path.parent.name == "logrotate.d" and (root / path).exists()):  # users may edit that file
            _write_file(root / path, render_service_file(template))
    for link, unit in SERVICE_LINKS.items():
        (root / link).parent.mkdir(parents=True, exist_ok=True)
        (root / link).unlink(missing_ok=True)
        (root / link).symlink_to("/" / (PACKAGED_UNIT_DIRECTORY if is_packaged else UNIT_DIRECTORY) / unit)


def _write_file(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text.encode(), mode)
