"""Clients of MQTT, IMAP and POP3."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from flowwarden_trainer.lab.clients.base import ServiceClient, Session, Stream
from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.hosts import SERVER_NAME
from flowwarden_trainer.lab.scenario_random import ScenarioRandom
from flowwarden_trainer.lab.servers.services import CERTIFICATE_PATH, MESSAGE_COUNT, Service

# The first byte of MQTT 3.1.1 packets.
CONNECT, PUBLISH, PINGREQ, DISCONNECT = 0x10, 0x30, 0xC0, 0xE0


class MqttClient(ServiceClient):
    """A request is a message to publish. The empty request is a ping."""

    keepalive_request = ""

    def __init__(self, context: ScenarioContext, service: Service) -> None:
        super().__init__(context, service)
        rng = context.rng
        self.topic, self.qos = rng.draw_string(5, 50), rng.draw_choice(0, 1, 1)
        self._message_length = rng.draw_log_int(2, 600)
        self._version = rng.draw_choice("mqttv311", "mqttv311", "mqttv5")
        self._client_id_prefix, self._serial_numbers = rng.draw_string(1, 16), count(100_000)

    def draw_request(self, rng: ScenarioRandom) -> str:
        return "a" * (1 + int(self._message_length * rng.lognormvariate(0, 0.3)))

    def generate_client_id(self) -> str:
        """The broker closes an earlier connection with the same identifier, so each is unique."""
        return f"{self._client_id_prefix}{next(self._serial_numbers)}"

    def build_command(self, password: str, request: str) -> str:
        service = self.service
        return (
            f"mosquitto_pub -h {SERVER_NAME} -p {service.port} -V {self._version} -u {service.username} "
            f"-P {password} -i {self.generate_client_id()} -t {self.topic} -q {self.qos} -m '{request}' "
            + (f"--cafile {CERTIFICATE_PATH}" if service.has_tls else "")
        )

    @contextmanager
    def open_session(self) -> Iterator[Session]:
        with self.open_stream(bytes([DISCONNECT, 0])) as stream:
            yield _MqttSession(stream, self)


@dataclass(frozen=True)
class _MqttSession:
    stream: Stream
    client: MqttClient

    def log_in(self, password: str) -> bool:
        fields = (self.client.generate_client_id(), self.client.service.username, password)
        # Version 4; a username, a password and a clean session; a keep-alive of 120 seconds.
        header = _encode_string("MQTT") + bytes([4, 0xC2, 0, 120])
        self._send_packet(CONNECT, header + b"".join(map(_encode_string, fields)))
        return self.stream.read_bytes(4)[3] == 0

    def send_request(self, request: str) -> None:
        if not request:
            self._send_packet(PINGREQ, b"")
            self.stream.read_bytes(2)
            return
        qos = self.client.qos
        packet_id = b"\0\1" if qos else b""
        self._send_packet(
            PUBLISH | qos << 1, _encode_string(self.client.topic) + packet_id + request.encode()
        )
        self.stream.read_bytes(4 if qos else 0)

    def _send_packet(self, first_byte: int, body: bytes) -> None:
        high, low = divmod(len(body), 128)  # two length bytes suffice below 16 kB
        self.stream.send(bytes([first_byte, low | 128, high] if high else [first_byte, low]) + body)


def _encode_string(text: str) -> bytes:
    return len(text).to_bytes(2) + text.encode()


class MailClient(ServiceClient):
    """The command-line program is curl."""

    keepalive_request = "NOOP"

    def build_curl_command(self, scheme: str, path: str, password: str, options: str) -> str:
        service = self.service
        url = f"{scheme}{'s' if service.has_tls else ''}://{SERVER_NAME}:{service.port}/{path}"
        # Without implicit TLS, `--ssl` uses STARTTLS if the server offers it.
        return f"curl -ksS --ssl -o /dev/null -u {service.username}:{password} {options} {url}"


class ImapClient(MailClient):
    def __init__(self, context: ScenarioContext, service: Service) -> None:
        super().__init__(context, service)
        self._uses_sasl = context.rng.draw_bool(0.4)

    def draw_request(self, rng: ScenarioRandom) -> str:
        number = rng.randint(1, MESSAGE_COUNT)
        return rng.draw_choice(
            "NOOP",
            "STATUS INBOX (MESSAGES UNSEEN)",
            "UID SEARCH UNSEEN",
            f"FETCH {number}:* (UID FLAGS)",
            f"FETCH {number} BODY.PEEK[]",
            f"STORE {number} +FLAGS (Label{number})",
        )

    def build_command(self, password: str, request: str) -> str:
        if "BODY" in request:
            return self.build_curl_command("imap", f"INBOX;MAILINDEX={request.split()[1]}", password, "")
        return self.build_curl_command("imap", "INBOX", password, f"-X '{request}'")

    @contextmanager
    def open_session(self) -> Iterator[Session]:
        with self.open_stream(b"z LOGOUT\r\n") as stream:
            stream.read_line()
            yield _ImapSession(stream, self.service.username, self._uses_sasl)


class _ImapSession:
    def __init__(self, stream: Stream, username: str, uses_sasl: bool) -> None:
        self._stream, self._username, self._uses_sasl = stream, username, uses_sasl
        self._tag_numbers = count(1)

    def log_in(self, password: str) -> bool:
        token = base64.b64encode(f"\0{self._username}\0{password}".encode()).decode()
        command = f"AUTHENTICATE PLAIN {token}" if self._uses_sasl else f"LOGIN {self._username} {password}"
        return self._execute(command) and self._execute("SELECT INBOX")

    def send_request(self, request: str) -> None:
        if not self._execute(request):
            raise RuntimeError(f"the IMAP server returned an error for `{request}`")

    def _execute(self, command: str) -> bool:
        tag = f"T{next(self._tag_numbers)} ".encode()
        self._stream.send(tag + f"{command}\r\n".encode())
        while not (line := self._stream.read_line()).startswith(tag):
            pass
        return line.startswith(tag + b"OK")


class Pop3Client(MailClient):
    def draw_request(self, rng: ScenarioRandom) -> str:
        return rng.draw_choice("STAT", "LIST", "UIDL", f"RETR {rng.randint(1, MESSAGE_COUNT)}")

    def build_command(self, password: str, request: str) -> str:
        one_line_option = "-I" if request in Pop3Session.ONE_LINE_REQUESTS else ""
        return self.build_curl_command("pop3", "", password, f"{one_line_option} -X '{request}'")

    @contextmanager
    def open_session(self) -> Iterator[Session]:
        with self.open_stream(b"QUIT\r\n") as stream:
            stream.read_line()
            yield Pop3Session(stream, self.service.username)


@dataclass(frozen=True)
class Pop3Session:
    ONE_LINE_REQUESTS = ("STAT", "NOOP")

    stream: Stream
    username: str

    def log_in(self, password: str) -> bool:
        return self._execute(f"USER {self.username}") and self._execute(f"PASS {password}")

    def send_request(self, request: str) -> None:
        if not self._execute(request):
            raise RuntimeError(f"the POP3 server returned an error for `{request}`")
        while request not in self.ONE_LINE_REQUESTS and self.stream.read_line() != b".\r\n":
            pass

    def _execute(self, command: str) -> bool:
        self.stream.send(f"{command}\r\n".encode())
        return self.stream.read_line().startswith(b"+OK")
