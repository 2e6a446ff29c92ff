"""Clients of PostgreSQL, MariaDB and Redis."""

import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from flowwarden_trainer.lab.clients.base import ServiceClient, Session, Stream
from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.hosts import SERVER_NAME
from flowwarden_trainer.lab.scenario_random import ScenarioRandom
from flowwarden_trainer.lab.servers.services import Service, find_postgresql_program

REDIS_KEY_COUNT = 30


class SqlClient(ServiceClient):
    """A session is the command-line program, which reads queries from a pipe if `request` is empty."""

    keepalive_request = "SELECT 1"

    def __init__(self, context: ScenarioContext, service: Service) -> None:
        super().__init__(context, service)
        self.uses_command = True

    def draw_request(self, rng: ScenarioRandom) -> str:
        """Return a query with a result of one line."""
        if rng.draw_bool(0.2):
            return self.keepalive_request
        return f"SELECT repeat('a', {rng.draw_log_int(1, 4000)}) WHERE '{rng.draw_string(1, 300)}' <> ''"

    @contextmanager
    def open_session(self) -> Iterator[Session]:
        session = _SqlSession(self)
        try:
            yield session
        finally:
            session.process.communicate()


class _SqlSession:
    process: subprocess.Popen[str]

    def __init__(self, client: SqlClient) -> None:
        self._client = client

    def log_in(self, password: str) -> bool:
        command = shlex.split(self._client.build_command(password, ""))
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return self._query(self._client.keepalive_request)

    def send_request(self, request: str) -> None:
        if not self._query(request):
            raise ConnectionError(f"the client exited during the query `{request}`")

    def _query(self, query: str) -> bool:
        print(f"{query};", file=self.process.stdin, flush=True)
        return bool(self.process.stdout and self.process.stdout.readline())


class PostgresqlClient(SqlClient):
    def __init__(self, context: ScenarioContext, service: Service) -> None:
        super().__init__(context, service)
        # With `prefer`, the default, libpq repeats a failed TLS login without TLS.
        ssl_mode = context.rng.draw_choice("prefer", "prefer", "require" if service.has_tls else "disable")
        self._options = f"sslmode={ssl_mode} application_name={context.rng.draw_string(3, 30)}"
        self._program = find_postgresql_program("psql")

    def build_command(self, password: str, request: str) -> str:
        target = f"host={SERVER_NAME} port={self.service.port} dbname=postgres {self._options}"
        query_option = f"-c {shlex.quote(request)}" if request else ""
        credentials = f"user={self.service.username} password={password}"
        return f"{self._program} -XAtw '{target} {credentials}' {query_option}"


class MariadbClient(SqlClient):
    def build_command(self, password: str, request: str) -> str:
        service, query_option = self.service, f"-e {shlex.quote(request)}" if request else ""
        return (
            f"mariadb --no-defaults -BNn -h {SERVER_NAME} -P {service.port} -u {service.username} "
            f"-p{password} {'--ssl' if service.has_tls else '--skip-ssl'} {query_option}"
        )


class RedisClient(ServiceClient):
    keepalive_request = "PING"

    def __init__(self, context: ScenarioContext, service: Service) -> None:
        super().__init__(context, service)
        self._username = context.rng.draw_optional(0.3, service.username)  # otherwise the default user
        self._key_prefix = context.rng.draw_string(2, 30)

    def draw_request(self, rng: ScenarioRandom) -> str:
        key = f"{self._key_prefix}:{rng.randrange(REDIS_KEY_COUNT)}"
        return rng.draw_choice(
            f"GET {key}",
            f"GET {key}",
            f"SET {key} {rng.draw_string(2, 2000)}",
            f"INCR count:{key}",
            f"EXPIRE {key} 3600",
            f"LPOP queue:{key}",
            rng.draw_choice("PING", "INFO memory"),
        )

    def build_command(self, password: str, request: str) -> str:
        options = "--tls --insecure" if self.service.has_tls else ""
        options += f" --user {self._username}" if self._username else ""
        options += f" --no-auth-warning -a {password}"
        return f"redis-cli -e -h {SERVER_NAME} -p {self.service.port} {options} {request}"

    @contextmanager
    def open_session(self) -> Iterator[Session]:
        with self.open_stream() as stream:
            yield _RedisSession(stream, self._username)


@dataclass(frozen=True)
class _RedisSession:
    stream: Stream
    username: str

    def log_in(self, password: str) -> bool:
        return self._execute(f"AUTH {self.username} {password}")

    def send_request(self, request: str) -> None:
        if not self._execute(request):
            raise RuntimeError(f"Redis returned an error for `{request}`")

    def _execute(self, command: str) -> bool:
        words = command.split()
        self.stream.send((f"*{len(words)}\r\n" + "".join(f"${len(w)}\r\n{w}\r\n" for w in words)).encode())
        reply = self.stream.read_line()
        if reply.startswith(b"$") and (length := int(reply[1:])) >= 0:
            self.stream.read_bytes(length + 2)
        return not reply.startswith(b"-")
