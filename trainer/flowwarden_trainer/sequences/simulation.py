"""Simulated protocols, as message sizes and delays, with attackers and legitimate clients.

The lab has a handful of servers, whose sizes a model would memorize. Random protocols leave it only what all
have in common: a guesser's credential varies like a word list, its refusal does not, and no work follows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import exp, log
from random import Random
from typing import NamedTuple

import numpy as np

from flowwarden.common.time_units import SECOND_US
from flowwarden.schema.arrays import Records
from flowwarden.schema.protocols import ACK, FIN, PSH, SYN, TCP
from flowwarden.schema.records import PACKET
from flowwarden_trainer.data.labels import BENIGN

LABEL_WEIGHTS = {BENIGN: 0.56, "brute-force": 0.35, "flood": 0.09}
_CONNECTION_COUNT = 20
_MAX_SEGMENT_SIZE = 1448
_PACKET_FIELDS = "time", "is_from_client", "client_port", "payload_length", "flags"


class Message(NamedTuple):
    is_from_client: bool
    size: int
    """0 closes the connection."""
    delay: float = 0


@dataclass(frozen=True)
class LoginProtocol:
    preamble: list[Message]
    """Everything before the credential: a TLS handshake, a greeting, a challenge."""
    credential_size: int
    block_size: int
    """The step in which a password's length shows: 1 in plain text, more if encoded, and 0 if hashed."""
    refusal: Message
    acceptance: Message
    server_closes: bool
    """Whether the server closes the connection after a refusal."""
    logout: list[Message]
    record_overhead: int
    """0 without TLS."""

    def get_tls_handshake(self) -> list[Message]:
        return self.preamble[:4] if self.record_overhead else []

    def build_credential(self, password_length: int) -> Message:
        padded_length = self.block_size and -(-password_length // self.block_size) * self.block_size
        return Message(True, self.credential_size + padded_length)


class Client(NamedTuple):
    build_messages: Callable[[], list[Message]]
    worker_count: int
    pause: float
    """The seconds between a worker's connections."""


def simulate_client(label: str, rng: Random) -> Records:
    """Return the packets of one client's connections. `label` is a key of `LABEL_WEIGHTS`."""
    protocol = _draw_protocol(rng)
    if label == "brute-force":
        while not (protocol.block_size in (1, 4) or protocol.server_closes or protocol.refusal.delay):
            protocol = _draw_protocol(rng)  # Headers would show nothing but a busy client.
        client = _draw_guesser(protocol, rng)
    elif label == "flood":
        client = _draw_flooder(protocol, rng)
    else:
        generators = _draw_working_client, _draw_retrying_client, _draw_downloading_client
        client = rng.choices(generators, (0.77, 0.15, 0.08))[0](protocol, rng)
    return _build_packets(sorted(_schedule_packets(client, rng), key=lambda row: row[0]))


def _draw_protocol(rng: Random) -> LoginProtocol:
    overhead = rng.choice((22, 29)) if rng.random() < 0.35 else 0
    preamble = []
    if overhead:
        preamble += _draw_exchange(rng, (180, 600), (900, 5000)) + _draw_exchange(rng, (60, 200), (40, 600))
    if rng.random() < 0.45:
        preamble.append(Message(False, overhead + _draw_size(rng, 15, 150)))
    for _ in range(rng.choice((0, 0, 0, 1, 1, 2, 3))):
        preamble += _draw_exchange(rng, (8, 120), (1, 300), overhead)
    server_closes = rng.random() < 0.5
    refusal_size = _draw_size(rng, 3 if server_closes else 16, 200)
    delay = _draw_log_uniform(rng, 1, 8) if rng.random() < 0.35 else 0
    acceptance_size = refusal_size if refusal_size < 8 else _draw_size(rng, 3, 600)
    return LoginProtocol(
        preamble=preamble,
        credential_size=overhead + _draw_size(rng, 6, 60 if rng.random() < 0.6 else 300),
        block_size=rng.choice((0, 0, 0, 1, 1, 1, 1, 1, 4, 16)),
        refusal=Message(False, overhead + refusal_size, delay),
        acceptance=Message(False, overhead + acceptance_size),
        server_closes=server_closes,
        logout=_draw_exchange(rng, (2, 12), (5, 50), overhead)[: rng.choice((0, 1, 1, 2))],
        record_overhead=overhead,
    )


def _draw_guesser(protocol: LoginProtocol, rng: Random) -> Client:
    attempt_count = 1 if protocol.server_closes else rng.choice((1, 1, 1, 3, 6, rng.randint(10, 40)))
    mean_length, length_std = rng.uniform(6, 10), rng.uniform(0.8, 3)
    ending = _draw_refusal_ending(protocol, rng)

    def build_messages() -> list[Message]:
        messages = list(protocol.preamble)
        for _ in range(attempt_count):
            length = max(round(rng.gauss(mean_length, length_std)), 1)
            messages += [protocol.build_credential(length), protocol.refusal]
        return messages + ending

    if protocol.block_size in (1, 4):
        return Client(build_messages, rng.choice((1, 1, 1, 2, 4, 16)), _draw_log_uniform(rng, 0.01, 10))
    # With constant sizes, only its pace distinguishes a guesser from a client with a stale password.
    return Client(build_messages, rng.choice((1, 2, 4, 4, 8, 16)), _draw_log_uniform(rng, 0.005, 0.5))


def _draw_retrying_client(protocol: LoginProtocol, rng: Random) -> Client:
    """A client that retries a stale password on a timer."""
    attempt = [protocol.build_credential(10), protocol.refusal]
    messages = protocol.preamble + attempt + _draw_refusal_ending(protocol, rng)
    return Client(lambda: messages, 1, _draw_log_uniform(rng, 1.5, 600))


def _draw_working_client(protocol: LoginProtocol, rng: Random) -> Client:
    """A client that logs in, to one account or a few, and sends some requests."""
    password_lengths = [rng.randint(6, 16) for _ in range(rng.choice((1, 1, 1, 1, 2, 3)))]
    requests = [_draw_request(protocol, rng) for _ in range(rng.choice((1, 1, 1, 2, 2, 3, 5)))]
    max_repeat_count = rng.choice((1, 1, 1, 1, 3, 10, 30))
    is_repeat_count_fixed = rng.random() < 0.4
    ending = [*protocol.logout, Message(not protocol.logout or rng.random() < 0.6, 0)]

    def build_messages() -> list[Message]:
        messages = [*protocol.preamble, protocol.build_credential(rng.choice(password_lengths))]
        messages.append(protocol.acceptance)
        for build_request in requests[:-1]:
            messages += build_request()
        for _ in range(max_repeat_count if is_repeat_count_fixed else rng.randint(1, max_repeat_count)):
            messages += requests[-1]()
        return messages + ending

    return Client(build_messages, rng.choice((1, 1, 1, 2, 4, 16, 20)), _draw_log_uniform(rng, 0.01, 120))


def _draw_downloading_client(protocol: LoginProtocol, rng: Random) -> Client:
    """A client that fetches many different files on each connection, as a browser does for a gallery."""
    request_size, file_size = _draw_size(rng, 100, 900), _draw_size(rng, 3000, 25_000)
    file_count, file_sigma = rng.randint(3, 40), rng.uniform(0.15, 1)

    def build_messages() -> list[Message]:
        messages = protocol.get_tls_handshake()
        for _ in range(file_count):
            messages.append(Message(True, request_size + rng.randrange(30)))
            messages.append(Message(False, round(file_size * rng.lognormvariate(0, file_sigma))))
        return [*messages, Message(True, 0)]

    return Client(build_messages, rng.choice((1, 4, 6, 6, 8)), _draw_log_uniform(rng, 0.01, 10))


def _draw_flooder(protocol: LoginProtocol, rng: Random) -> Client:
    """A load generator that requests one page on many connections at once, until the server falls behind."""
    request, page_size = Message(True, _draw_size(rng, 40, 250)), _draw_size(rng, 500, 8000)
    request_count, delay = rng.choice((1, rng.randint(5, 32))), _draw_log_uniform(rng, 0.3, 5)
    timeout_probability = rng.choice((0, rng.random())) if request_count == 1 else 0
    ending = Message(True, 0, rng.choice((0, delay)))

    def build_messages() -> list[Message]:
        if rng.random() < timeout_probability:
            return [*protocol.get_tls_handshake(), request, Message(True, 0, 2 * delay)]
        return [
            *protocol.get_tls_handshake(),
            *[request, Message(False, page_size, delay)] * request_count,
            ending,
        ]

    return Client(build_messages, _CONNECTION_COUNT, _draw_log_uniform(rng, 0.005, 0.5))


def _draw_request(protocol: LoginProtocol, rng: Random) -> Callable[[], list[Message]]:
    """A query, an update that gets a short acknowledgement, a poll on a timer, or a blocking read."""
    is_acknowledged = rng.random() < 0.45
    request_size = _draw_size(rng, 8, 1500 if is_acknowledged else 200)
    reply_size = _draw_size(rng, 2, 12) if is_acknowledged else _draw_size(rng, 10, 5000)
    request_sigma = rng.choice((0, 0, 1 / request_size, 2 / request_size, 0.2, 0.6))
    reply_sigma = 0 if is_acknowledged else rng.choice((0, 0.02, 0.2, 1))
    think_time = _draw_log_uniform(rng, 0.2, 20) if rng.random() < 0.2 else 0
    may_block = is_acknowledged and rng.random() < 0.25
    delay = _draw_log_uniform(rng, 0.5, 10) if may_block else _draw_log_uniform(rng, 0.0005, 0.2)

    def vary_size(size: int, sigma: float) -> int:
        return protocol.record_overhead + max(round(size * rng.lognormvariate(0, sigma)), 2)

    return lambda: [
        Message(True, vary_size(request_size, request_sigma), think_time),
        Message(False, vary_size(reply_size, reply_sigma), delay),
    ]


def _draw_refusal_ending(protocol: LoginProtocol, rng: Random) -> list[Message]:
    if protocol.server_closes:
        return [Message(rng.random() < 0.15, 0)]  # The client's FIN may come first.
    return [*(protocol.logout if rng.random() < 0.35 else []), Message(True, 0)]


def _schedule_packets(client: Client, rng: Random) -> Iterator[tuple[float, bool, int, int, int]]:
    """Yield the `_PACKET_FIELDS` of each packet."""
    latency, pause_sigma = _draw_log_uniform(rng, 0.0001, 0.1), _draw_log_uniform(rng, 0.005, 0.7)
    delay_sigma = _draw_log_uniform(rng, 0.01, 0.3)
    idle_times = [rng.random() * client.pause for _ in range(client.worker_count)]
    for port in range(40000, 40000 + _CONNECTION_COUNT):
        time = idle_times.pop(idle_times.index(min(idle_times)))
        for is_from_client, flags in (True, SYN), (False, SYN | ACK), (True, ACK):
            yield (time := time + latency), is_from_client, port, 0, flags
        for is_from_client, size, delay in client.build_messages():
            time += (latency + delay) * rng.lognormvariate(0, delay_sigma)
            for offset in range(0, size, _MAX_SEGMENT_SIZE):
                yield time, is_from_client, port, min(size - offset, _MAX_SEGMENT_SIZE), PSH | ACK
        yield time, is_from_client, port, 0, FIN | ACK
        yield time + latency, not is_from_client, port, 0, FIN | ACK
        idle_times.append(time + client.pause * rng.lognormvariate(0, pause_sigma))


def _build_packets(rows: list[tuple[float, bool, int, int, int]]) -> Records:
    columns = dict(zip(_PACKET_FIELDS, np.array(rows).T, strict=True))
    packets = np.zeros(len(rows), PACKET)
    packets["time"], packets["fingerprint"] = columns["time"] * SECOND_US, np.arange(len(rows))
    packets["payload_length"], packets["flags"] = columns["payload_length"], columns["flags"]
    packets["window"], packets["header_length"], packets["key"]["protocol"] = 65535, 20, TCP
    for name, is_client in (
        ("source", columns["is_from_client"] == 1),
        ("destination", columns["is_from_client"] == 0),
    ):
        packets["key"][name]["low"] = np.where(is_client, 0xFFFF_7F00_0001, 0xFFFF_7F00_0002)
        packets["key"][f"{name}_port"] = np.where(is_client, columns["client_port"], 1000)
    return packets


def _draw_exchange(
    rng: Random, request_range: tuple[int, int], reply_range: tuple[int, int], overhead: int = 0
) -> list[Message]:
    request_size, reply_size = _draw_size(rng, *request_range), _draw_size(rng, *reply_range)
    return [Message(True, overhead + request_size), Message(False, overhead + reply_size)]


def _draw_size(rng: Random, low: int, high: int) -> int:
    return round(_draw_log_uniform(rng, low, high))


def _draw_log_uniform(rng: Random, low: float, high: float) -> float:
    return exp(rng.uniform(log(low), log(high)))
