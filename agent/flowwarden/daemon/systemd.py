"""systemd's notification protocol, and log lines with a journal priority."""

import logging
import os
import socket
import sys
import syslog
from contextlib import suppress

from flowwarden.common.text import escape_control_characters

_LEVELS = {logging.INFO: (syslog.LOG_INFO, ""), logging.WARNING: (syslog.LOG_WARNING, "warning: ")}


def notify_systemd(*assignments: str) -> None:
    """Does nothing without a service manager."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
            name = "\0" + address[1:] if address.startswith("@") else address
            notify_socket.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, name)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        priority, label = _LEVELS.get(record.levelno, (syslog.LOG_ERR, "error: "))
        stream_stat = os.fstat(sys.stderr.fileno())
        is_journal = os.environ.get("JOURNAL_STREAM") == f"{stream_stat.st_dev}:{stream_stat.st_ino}"
        prefix = f"<{priority}>" if is_journal else f"flowwarden: {label}"
        return prefix + escape_control_characters(record.getMessage())


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.raiseExceptions = False  # standard error may be on the disk that is full
