"""The `flowwarden` command."""

import os
import sys

from flowwarden.cli.cpu_check import require_supported_cpu
from flowwarden.cli.dispatch import dispatch_command

COMMANDS = {
    "demo": "analyze a small built-in capture",
    "analyze": "find attacks in capture files",
    "flows": "write a capture's flows as CSV",
    "run": "monitor interfaces and append alerts to the log",
    "tail": "show recent alerts",
    "status": "show the running sensor's health",
    "incidents": "list, show, acknowledge or label incidents",
    "mute": "silence incidents like a given one",
    "unmute": "remove a mute",
    "devices": "list, show, rename, merge or forget local devices",
    "report": "write a summary as one HTML page",
    "notify": "send notifications, or test their delivery",
    "web": "serve the local web page",
    "calibrate": "learn this site's anomaly thresholds",
    "settings": "print the effective settings",
    "install": "set up the system service",
    "uninstall": "remove the system service",
    "sync": "fetch a signed bundle from the trainer",
    "models": "list, pin or roll back bundles",
}


def main() -> int:
    require_supported_cpu("flowwarden", x86_64_level=2)  # for NumPy
    # The sensor does no linear algebra in NumPy, and idle BLAS threads cost CPU time and memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Huge pages would make the tables take their full size long before they are full.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    return dispatch_command("flowwarden", __name__, COMMANDS, sys.argv[1:])
