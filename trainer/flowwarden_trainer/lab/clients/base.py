"""The interface of a service's client, in two forms: its command-line program and a scripted session."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from io import BufferedRWPair
from typing import Protocol

from flowwarden_trainer.lab.clients.tls import UNVERIFIED_TLS_CONTEXT
from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.processes import start_process
from flowwarden_trainer.lab.scenario_random import ScenarioRandom
from flowwarden_trainer.lab.servers.services import Service


class Session(Protocol):
    """One connection. Its methods raise `OSError` if the server has closed it."""

    def log_in(self, password: str) -> bool: ...

    def send_request(self, request: str) -> None: ...


class ServiceClient(ABC):
    """The options of one client program, drawn once and shared by all of its connections."""

    keepalive_request: str

    def __init__(self, context: ScenarioContext, service: Service) -> None:
        self.context, self.service = context, service
        self.uses_command = context.rng.draw_bool(0.5)
        self.sends_logout = context.rng.draw_bool(0.6)
        self._disables_nagle = context.rng.draw_bool(0.5)

    @abstractmethod
    def draw_request(self, rng: ScenarioRandom) -> str: ...

    @abstractmethod
    def build_command(self, password: str, request: str) -> str: ...

    @abstractmethod
    def open_session(self) -> AbstractContextManager[Session]: ...

    def send_once(self, password: str, request: str) -> bool:
        """Connect, log in, send `request` and disconnect. Return whether all of them succeeded."""
        if self.uses_command:
            return start_process(self.build_command(password, request)).wait() == 0
        with suppress(OSError), self.open_session() as session:
            if session.log_in(password):
                session.send_request(request)
                return True
        return False

    @contextmanager
    def open_stream(self, logout_message: bytes = b"") -> Iterator[Stream]:
        connection = self.context.open_connection(self.service.port)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, self._disables_nagle)
        if self.service.has_tls:
            connection = UNVERIFIED_TLS_CONTEXT.wrap_socket(connection)
        with connection, connection.makefile("rwb") as file:
            stream = Stream(file)
            yield stream
            if self.sends_logout and logout_message:
                with suppress(OSError):
                    stream.send(logout_message)
                    file.readline()


class Stream:
    """A buffered connection on which the end of the input is a `ConnectionError`."""

    def __init__(self, file: BufferedRWPair) -> None:
        self._file = file

    def send(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()

    def read_line(self) -> bytes:
        if not (line := self._file.readline()):
            raise ConnectionError("the server closed the connection")
        return line

    def read_bytes(self, length: int) -> bytes:
        if len(data := self._file.read(length)) < length:
            raise ConnectionError("the server closed the connection")
        return data
