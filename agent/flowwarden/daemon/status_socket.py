"""The socket through which `status` gets one health report. The daemon reads nothing from it.

A socket needs no disk writes, and a response proves that the event loop is running.
"""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from flowwarden.common.errors import GROUP_HINT, FlowwardenError
from flowwarden.schema.stats import HealthReport

DAEMON_DIRECTORY = "daemon"
"""The only part of the state directory that the daemon may write."""
_SOCKET_NAME = "status.socket"
_TIMEOUT_SECONDS = 5


type SensorState = Literal["watching", "blind", "down"]


class SensorStatus(NamedTuple):
    state: SensorState
    cause: str
    """Why the sensor is blind or down."""
    report: HealthReport | None


class StatusSocket:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / DAEMON_DIRECTORY / _SOCKET_NAME
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            self._path.parent.mkdir(0o750, parents=True, exist_ok=True)
            with suppress(FileNotFoundError, ConnectionRefusedError), _connect_socket(state_dir):
                raise FlowwardenError(
                    f"another sensor is using {state_dir}; stop it, or give this one its own --state-dir"
                )
            self._path.unlink(missing_ok=True)
            with _open_short_address(state_dir) as address:
                self._listener.bind(address)
        except OSError as error:
            raise FlowwardenError(
                f"cannot write to {self._path.parent}: {error.strerror}; set another path with --state-dir"
            ) from error
        self._path.chmod(0o660)
        self._listener.listen()

    def fileno(self) -> int:
        return self._listener.fileno()

    def serve_request(self, build_report: Callable[[], HealthReport]) -> None:
        with suppress(OSError), self._listener.accept()[0] as client:
            client.send(msgspec.json.encode(build_report()), socket.MSG_DONTWAIT)

    def close(self) -> None:
        self._listener.close()
        with suppress(OSError):
            self._path.unlink()


def has_status_socket(state_dir: Path) -> bool:
    return (state_dir / DAEMON_DIRECTORY / _SOCKET_NAME).is_socket()


def read_report(state_dir: Path) -> HealthReport:
    with _connect_socket(state_dir) as connection, connection.makefile("rb") as response:
        return msgspec.json.decode(response.read(), type=HealthReport)


def query_sensor(state_dir: Path) -> SensorStatus:
    try:
        report = read_report(state_dir)
    except PermissionError as error:
        raise FlowwardenError(f"no permission to query the sensor; {GROUP_HINT}") from error
    except FileNotFoundError, NotADirectoryError, ConnectionRefusedError:
        cause = f"none is running with the state directory {state_dir}; see `systemctl status flowwarden`"
        return SensorStatus("down", cause, None)
    except OSError, msgspec.DecodeError:
        return SensorStatus("down", "it does not respond; see `journalctl -u flowwarden`", None)
    return SensorStatus("blind" if report.failures else "watching", "; ".join(report.failures), report)


@contextmanager
def _connect_socket(state_dir: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection, _open_short_address(state_dir) as address:
        connection.settimeout(_TIMEOUT_SECONDS)
        connection.connect(address)
        yield connection


@contextmanager
def _open_short_address(state_dir: Path) -> Iterator[str]:
    """A socket's address is limited to 107 bytes, and the path of `state_dir` may be longer."""
    descriptor = os.open(state_dir / DAEMON_DIRECTORY, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{_SOCKET_NAME}"
    finally:
        os.close(descriptor)
