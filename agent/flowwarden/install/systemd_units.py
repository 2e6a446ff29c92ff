"""The files and links of the systemd service."""

import sys
from pathlib import Path

import flowwarden
from flowwarden.common.resources import LOGROTATE_FILES, SYSTEMD_FILES

SERVICE, TIMER, WEB_SOCKET = "flowwarden.service", "flowwarden-sync.timer", "flowwarden-web.socket"
NOTIFY_SERVICE, WEB_SERVICE = "flowwarden-notify.service", "flowwarden-web.service"
UNIT_DIRECTORY = Path("etc/systemd/system")
PACKAGED_UNIT_DIRECTORY = Path("usr/lib/systemd/system")
SERVICE_FILES = {
    **{UNIT_DIRECTORY / path.name: path for path in sorted(SYSTEMD_FILES.glob("flowwarden*"))},
    Path("etc/sysusers.d/flowwarden.conf"): SYSTEMD_FILES / "sysusers.conf",
    Path("etc/tmpfiles.d/flowwarden.conf"): SYSTEMD_FILES / "tmpfiles.conf",
    Path("etc/logrotate.d/flowwarden"): LOGROTATE_FILES / "flowwarden",
}
"""Each file's path under the root, and its template. The Debian package installs its own copies."""
WEB_SOCKET_LINK = UNIT_DIRECTORY / "sockets.target.wants" / WEB_SOCKET
WEB_SOCKET_DROP_IN = UNIT_DIRECTORY / f"{WEB_SOCKET}.d" / "lan-url.conf"
SERVICE_LINKS = {
    WEB_SOCKET_LINK: WEB_SOCKET,
    UNIT_DIRECTORY / "multi-user.target.wants" / SERVICE: SERVICE,
    UNIT_DIRECTORY / "timers.target.wants" / TIMER: TIMER,
}
PACKAGE_DIRECTORY = Path(flowwarden.__file__).resolve().parent

_IS_DEBIAN_PACKAGE = PACKAGE_DIRECTORY.is_relative_to("/usr/lib/flowwarden")
_PACKAGED_COMMAND = "/usr/bin/flowwarden"


def has_packaged_units(root: Path) -> bool:
    """Return whether this is the Debian package's command, and its units are installed under `root`."""
    return _IS_DEBIAN_PACKAGE and (root / PACKAGED_UNIT_DIRECTORY / SERVICE).exists()


def render_service_file(template: Path) -> str:
    """Replace the Debian package's command with this environment's."""
    text = template.read_text(encoding="utf-8")
    if _IS_DEBIAN_PACKAGE:
        return text
    interpreter = sys.executable.replace("%", "%%")
    return text.replace(_PACKAGED_COMMAND, f'"{interpreter}" -I -m flowwarden')
