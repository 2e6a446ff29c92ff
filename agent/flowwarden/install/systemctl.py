"""Start and stop the installed service."""

import subprocess

from flowwarden.common.errors import FlowwardenError
from flowwarden.install.systemd_units import NOTIFY_SERVICE, SERVICE, TIMER, WEB_SERVICE, WEB_SOCKET


def start_service() -> None:
    _run_command("systemd-sysusers", "flowwarden.conf")
    _run_command("systemd-tmpfiles", "--create", "flowwarden.conf")
    reload_units()
    try:
        _run_command("systemctl", "restart", SERVICE, TIMER)
    except FlowwardenError as error:
        command = ["journalctl", "-u", SERVICE, "-t", "flowwarden", "-n", "1", "-o", "cat"]
        last_message = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
        raise FlowwardenError(
            f"the service did not start; see `journalctl -u flowwarden`\n{last_message}"
        ) from error
    _run_command("systemctl", "restart", NOTIFY_SERVICE)
    _run_command("systemctl", "stop", WEB_SERVICE)
    _run_command("systemctl", "restart", WEB_SOCKET)


def stop_service() -> None:
    # A glob may match nothing.
    _run_command(
        "systemctl",
        "stop",
        "flowwarden.servic[e]",
        "flowwarden-sync.*",
        "flowwarden-notify.*",
        "flowwarden-web.*",
    )


def reload_units() -> None:
    _run_command("systemctl", "daemon-reload")


def _run_command(*command: str) -> None:
    if (process := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        raise FlowwardenError(f"`{' '.join(command)}` failed: {process.stderr.strip()}")
