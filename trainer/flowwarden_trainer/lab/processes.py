"""Starts the tools and servers of a run, and collects their output in one log."""

import shlex
import subprocess
import time
from pathlib import Path

from flowwarden_trainer.lab.hosts import RUN_DIRECTORY, enter_server_namespace

LOG_PATH = RUN_DIRECTORY / "log"  # `run.verify_label` searches this file


def append_log_line(line: str) -> None:
    with LOG_PATH.open("a") as log:
        print(line, file=log)


def start_process(command: str) -> subprocess.Popen[bytes]:
    with LOG_PATH.open("ab") as log:
        return subprocess.Popen(shlex.split(command), stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def run_command(command: str, expected_status: int = 0) -> None:
    if (status := start_process(command).wait()) != expected_status:
        raise RuntimeError(f"`{command}` exited with status {status}, expected {expected_status}")


def start_listener(command: str, port: int) -> subprocess.Popen[bytes]:
    """Start `command` in this thread's network namespace, and wait until it listens on TCP `port`."""
    process = start_process(command)
    while process.poll() is None:
        for table in ("tcp", "tcp6"):
            if f":{port:04X} 00000000" in Path("/proc/thread-self/net", table).read_text():
                return process
        time.sleep(0.05)
    raise RuntimeError(f"`{command}` exited with status {process.returncode} before listening on port {port}")


def start_server(command: str, port: int) -> subprocess.Popen[bytes]:
    """Start `command` on the server host, and wait until it listens on TCP `port`."""
    with enter_server_namespace():
        return start_listener(command, port)
