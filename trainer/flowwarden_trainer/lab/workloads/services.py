"""Benign clients of database, message and mail servers. An unexpected failure fails the run."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from flowwarden_trainer.lab.clients import CLIENT_CLASSES
from flowwarden_trainer.lab.clients.base import ServiceClient
from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.hosts import enter_server_namespace
from flowwarden_trainer.lab.scenario_random import ScenarioRandom
from flowwarden_trainer.lab.servers.services import draw_account_password, start_service


def connect_per_request(context: ScenarioContext, name: str) -> None:
    """Connect for every request, like a web application without a pool, or a monitoring check."""
    rng, client = context.rng, _start_client(context, name)
    draw_request = _draw_request_mix(rng, client)
    worker_count, interval = rng.draw_choice(1, 1, 1, 2, 4, 8), rng.draw_log_uniform(0.02, 6)

    def send_requests(worker: ScenarioContext) -> None:
        for _ in worker.generate_ticks(interval):
            _send_valid_request(client, draw_request(worker.rng))

    context.run_workers(worker_count, send_requests, max_start_delay=interval)


def retry_stale_password(context: ScenarioContext, name: str, uses_backoff: bool) -> None:
    rng, client = context.rng, _start_client(context, name)
    password, request = draw_account_password(rng), client.draw_request(rng)
    max_delay = rng.draw_log_uniform(8, 60) if uses_backoff else rng.draw_log_uniform(0.5, 10)
    delay = rng.draw_log_uniform(0.1, 1) if uses_backoff else max_delay
    factor, jitter = rng.draw_choice(1.3, 1.5, 2, 2), rng.draw_choice(0, 0, 0.2)
    while True:
        if client.send_once(password, request):
            raise RuntimeError("the server accepted the stale password")
        if context.limit_reached.wait(delay * rng.uniform(1 - jitter, 1 + jitter)):
            return
        delay = min(max_delay, delay * factor)


def reconnect_during_outage(context: ScenarioContext, name: str) -> None:
    """Stop the server after a few requests. Its port then rejects connections, or a proxy closes them."""
    rng, client = context.rng, _start_client(context, name)
    service, request = client.service, client.draw_request(rng)
    for _ in range(rng.randint(1, 5)):
        _send_valid_request(client, request)
    service.process.terminate()
    service.process.wait()
    if rng.draw_bool(0.5):
        _start_proxy_without_backend(context, service.port)
    worker_count, interval = rng.draw_choice(1, 1, 2, 4, 8), rng.draw_log_uniform(0.01, 1)

    def reconnect(worker: ScenarioContext) -> None:
        for _ in worker.generate_ticks(interval):
            client.send_once(service.password, request)

    context.run_workers(worker_count, reconnect)


def hold_busy_sessions(context: ScenarioContext, name: str) -> None:
    rng, client = context.rng, _start_client(context, name)
    draw_request = _draw_request_mix(rng, client)
    worker_count, interval = rng.draw_choice(1, 1, 1, 2, 4), rng.draw_log_uniform(0.003, 3)
    context.run_workers(worker_count, lambda worker: _hold_session(worker, client, interval, draw_request))


def hold_idle_sessions(context: ScenarioContext, name: str) -> None:
    """Hold a connection pool, or the connections of many devices, with only keep-alive requests or none."""
    rng, client = context.rng, _start_client(context, name)
    interval = rng.draw_choice(10, 15, 30, 60, 100)
    context.run_workers(
        rng.draw_log_int(1, 60),
        lambda worker: _hold_session(worker, client, interval, lambda _: client.keepalive_request),
        max_start_delay=rng.draw_log_uniform(0.5, 30),
    )


def _start_client(context: ScenarioContext, name: str) -> ServiceClient:
    return CLIENT_CLASSES[name](context, start_service(context, name))


def _draw_request_mix(rng: ScenarioRandom, client: ServiceClient) -> Callable[[ScenarioRandom], str]:
    """Return a source of requests: one that is polled, a few fixed ones, or a new one each time."""
    requests = [client.draw_request(rng) for _ in range(rng.draw_choice(0, 0, 1, 1, 3))]
    return (lambda worker_rng: worker_rng.choice(requests)) if requests else client.draw_request


def _send_valid_request(client: ServiceClient, request: str) -> None:
    if not client.send_once(client.service.password, request):
        raise RuntimeError(f"the request `{request[:80]}` failed with the valid password")


def _hold_session(
    context: ScenarioContext,
    client: ServiceClient,
    interval: float,
    draw_request: Callable[[ScenarioRandom], str],
) -> None:
    with client.open_session() as session:
        if not session.log_in(client.service.password):
            raise RuntimeError("the login failed with the valid password")
        for _ in context.generate_ticks(interval):
            session.send_request(draw_request(context.rng))


def _start_proxy_without_backend(context: ScenarioContext, port: int) -> None:
    def close_connections(listener: socket.socket) -> None:
        while True:
            listener.accept()[0].close()

    while not context.limit_reached.wait(0.1):
        # The server's child processes can hold the port for a moment after it exits.
        with suppress(OSError), enter_server_namespace():
            listener = socket.create_server(("", port), family=context.address_family)
            threading.Thread(target=close_connections, args=[listener], daemon=True).start()
            return
