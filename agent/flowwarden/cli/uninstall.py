"""Stop and remove the system service. Settings, logs, state and the system users are kept."""

import argparse
from contextlib import suppress
from pathlib import Path

from flowwarden.install.prerequisites import require_systemd_and_root
from flowwarden.install.systemctl import reload_units, stop_service
from flowwarden.install.systemd_units import (
    SERVICE_FILES,
    SERVICE_LINKS,
    WEB_SOCKET_DROP_IN,
    has_packaged_units,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", type=Path, metavar="DIR", help="remove files that were staged there")


def run(args: argparse.Namespace) -> int:
    root = args.root or Path("/")
    if not args.root:
        require_systemd_and_root()
        stop_service()
    for path in [*SERVICE_LINKS, WEB_SOCKET_DROP_IN, *(() if has_packaged_units(root) else SERVICE_FILES)]:
        (root / path).unlink(missing_ok=True)
    with suppress(OSError):
        (root / WEB_SOCKET_DROP_IN).parent.rmdir()
    if not args.root:
        reload_units()
    print("Removed the service. Kept /etc/flowwarden, /var/log/flowwarden and /var/lib/flowwarden.")
    return 0
