"""Benign traffic on plain TCP and UDP sockets: checks, polling, queries, retries, P2P and multicast."""

import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.hosts import (
    SERVER_NAME,
    add_firewall_rule,
    blackhole_addresses,
    enter_server_namespace,
)
from flowwarden_trainer.lab.processes import run_command
from flowwarden_trainer.lab.scenario_random import ScenarioRandom
from flowwarden_trainer.lab.servers.ssh_ftp import start_ftp_server, start_ssh_server
from flowwarden_trainer.lab.servers.web import start_website

RESET_ON_CLOSE = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
CLIENT, SERVER = 0, 1


def check_port(context: ScenarioContext) -> None:
    """Connect and close, like the TCP health check of a load balancer."""
    rng = context.rng
    start_service = rng.draw_choice(start_ssh_server, start_ftp_server, None, None)
    port = start_service(context) if start_service else start_website(context).port
    sends_reset = rng.draw_bool(0.4)
    for _ in context.generate_ticks(rng.draw_log_uniform(0.2, 30)):
        with context.open_connection(port) as connection:
            if sends_reset:
                connection.setsockopt(*RESET_ON_CLOSE)


def check_banner(context: ScenarioContext) -> None:
    rng = context.rng
    start_service, reply = rng.draw_choice(
        (start_ssh_server, b"SSH-2.0-check\r\n"), (start_ftp_server, b"QUIT\r\n")
    )
    port, sends_reply = start_service(context), rng.draw_bool(0.6)
    uses_keyscan = start_service is start_ssh_server and rng.draw_bool(0.3)
    for _ in context.generate_ticks(rng.draw_log_uniform(0.5, 30)):
        if uses_keyscan:
            run_command(f"ssh-keyscan -T 30 -p {port} {SERVER_NAME}")
            continue
        with context.open_connection(port) as connection:
            if not connection.recv(4096):
                raise RuntimeError(f"the server on port {port} sent no banner")
            if sends_reply:
                connection.sendall(reply)
                connection.recv(4096)


def poll_device(context: ScenarioContext) -> None:
    """Run a synthetic request-response protocol, which models IoT devices, mail servers and databases."""
    rng, port = context.rng, context.rng.draw_port(502)
    first_sender = rng.draw_choice(CLIENT, CLIENT, SERVER)
    max_size, size_sigma = rng.draw_log_int(40, 4000), rng.draw_choice(0, 0, 0.05, 0.5)
    messages = [
        (rng.draw_log_int(6, max_size), rng.draw_log_uniform(0.0001, 0.1))
        for _ in range(rng.draw_log_int(1, 14))
    ]
    closing_role, sends_reset = rng.draw_choice(CLIENT, CLIENT, SERVER), rng.draw_bool(0.15)
    close_delay = rng.draw_choice(0, 0, rng.draw_log_uniform(0.01, 3))

    def exchange_messages(connection: socket.socket, role: int, rng: ScenarioRandom) -> None:
        with connection, connection.makefile("rb") as reader:
            for index, (size, delay) in enumerate(
                messages, start=first_sender if len(messages) > 1 else CLIENT
            ):
                if index % 2 == role:
                    time.sleep(delay * rng.lognormvariate(0, 0.3))
                    connection.sendall(bytes(int(size * rng.lognormvariate(0, size_sigma))) + b"\n")
                elif not reader.readline():
                    raise RuntimeError(f"the peer closed the connection before message {index}")
            if role != closing_role:
                with suppress(ConnectionResetError):
                    reader.read()
            elif sends_reset:
                time.sleep(close_delay + 3 * context.link.rtt_seconds + 1)
                connection.setsockopt(*RESET_ON_CLOSE)
            else:
                time.sleep(close_delay)

    with enter_server_namespace():
        listener = socket.create_server(("", port), family=context.address_family)
    server_rng = rng.derive_generator()
    _start_server_thread(lambda: exchange_messages(listener.accept()[0], SERVER, server_rng))
    for _ in context.generate_ticks(rng.draw_log_uniform(0.1, 20)):
        exchange_messages(context.open_connection(port), CLIENT, rng)


def send_udp_queries(context: ScenarioContext) -> None:
    """Model DNS, NTP or SNMP clients, with a new source port for each query."""
    port = context.rng.draw_choice(53, 53, 53, 123, 161)
    _start_udp_responder(context, context.server_address, port)

    def send_queries(worker: ScenarioContext) -> None:
        rng = worker.rng
        max_burst_size = rng.draw_log_int(1, 12)
        for _ in worker.generate_ticks(rng.draw_log_uniform(0.05, 3)):
            for _ in range(rng.randint(1, max_burst_size)):
                with (
                    socket.socket(context.address_family, socket.SOCK_DGRAM) as client,
                    suppress(TimeoutError),
                ):
                    client.bind((worker.client_address, 0))
                    client.settimeout(1)
                    query = bytes(rng.randint(28, 70) if port == 53 else 48)
                    client.sendto(query, (context.server_address, port))
                    client.recv(2048)

    context.run_workers(len(context.client_addresses), send_queries)


def retry_connections(context: ScenarioContext) -> None:
    """Connect repeatedly to a port that is closed or filtered."""
    rng, port = context.rng, context.rng.draw_port(context.rng.draw_choice(22, 443, 1883, 5432))
    with enter_server_namespace():
        add_firewall_rule(
            "input", f"tcp dport {port} {rng.draw_choice('drop', 'accept', 'accept', 'reject')}"
        )
    timeout, interval = rng.draw_log_uniform(1, 10), rng.draw_log_uniform(0.1, 15)

    def attempt_connections(worker: ScenarioContext) -> None:
        for _ in worker.generate_ticks(interval):
            with suppress(ConnectionRefusedError, TimeoutError):
                worker.open_connection(port, timeout).close()

    context.run_workers(rng.draw_choice(1, 1, 2, 4), attempt_connections, max_start_delay=interval)


def contact_peers(context: ScenarioContext) -> None:
    """Model a BitTorrent client: TCP and UDP to many peers on different ports. Most peers are offline."""
    rng, peers = context.rng, context.server_addresses
    default_port_probability = rng.uniform(0, 0.4)
    ports = {
        peer: 6881 if rng.draw_bool(default_port_probability) else rng.randint(1025, 32000) for peer in peers
    }
    online_count = int(len(ports) * rng.uniform(0.2, 0.5))
    blackhole_addresses(peers[online_count + 10 :])
    for peer in peers[:online_count]:
        _start_udp_responder(context, peer, ports[peer])
        _start_tcp_responder(context, peer, ports[peer])
    udp_socket = socket.socket(context.address_family, socket.SOCK_DGRAM)

    def contact_random_peers(worker: ScenarioContext) -> None:
        for _ in worker.generate_ticks(1):
            peer = worker.rng.choice(peers)
            if worker.rng.draw_bool(0.5):
                udp_socket.sendto(bytes(worker.rng.randint(60, 110)), (peer, ports[peer]))
                continue
            with (
                suppress(ConnectionError, TimeoutError),
                replace(worker, server_addresses=[peer]).open_connection(ports[peer], 4) as connection,
            ):
                connection.sendall(bytes(68))
                while connection.recv(1 << 16):
                    pass

    context.run_workers(rng.draw_log_int(4, 30), contact_random_peers, max_start_delay=2)


def send_multicast_discovery(context: ScenarioContext) -> None:
    """Model mDNS, SSDP or LLMNR queries. The server host joins the group and never replies."""
    rng = context.rng
    ipv4_group, ipv6_group, port = rng.draw_choice(
        ("224.0.0.251", "ff02::fb", 5353),
        ("239.255.255.250", "ff02::c", 1900),
        ("224.0.0.252", "ff02::1:3", 5355),
    )
    group = ipv6_group if context.is_ipv6 else ipv4_group
    with enter_server_namespace():
        run_command(f"ip address add {group} dev eth0 autojoin")
    min_size, repeat_count = rng.draw_log_int(30, 400), rng.draw_log_int(1, 4)
    for _ in context.generate_ticks(rng.draw_log_uniform(0.1, 3)):
        with socket.socket(context.address_family, socket.SOCK_DGRAM) as sender:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
            sender.bind((context.client_address, 0))
            for _ in range(repeat_count):
                sender.sendto(bytes(min_size + rng.randrange(20)), (group, port))


def _start_udp_responder(context: ScenarioContext, address: str, port: int) -> None:
    """Reply to each query at once (a cache hit), after a delay, or not at all."""
    rng = context.rng.derive_generator()
    with enter_server_namespace():
        server = socket.socket(context.address_family, socket.SOCK_DGRAM)
    server.bind((address, port))

    def handle_query() -> None:
        query, sender = server.recvfrom(2048)
        reply = query + bytes(0 if port == 123 else rng.draw_log_int(16, 500))
        if rng.draw_bool(0.75):
            server.sendto(reply, sender)
        elif rng.draw_bool(0.95):
            threading.Timer(rng.draw_log_uniform(0.005, 0.3), server.sendto, [reply, sender]).start()

    _start_server_thread(handle_query)


def _start_tcp_responder(context: ScenarioContext, address: str, port: int) -> None:
    rng = context.rng.derive_generator()
    with enter_server_namespace():
        listener = socket.create_server((address, port), family=context.address_family)

    def handle_connection() -> None:
        with listener.accept()[0] as connection, suppress(ConnectionError):
            connection.sendall(connection.recv(2048) + bytes(rng.draw_log_int(1, 20_000)))

    _start_server_thread(handle_connection)


def _start_server_thread(handle_request: Callable[[], None]) -> None:
    def serve_forever() -> None:
        while True:
            handle_request()

    threading.Thread(target=serve_forever, daemon=True).start()
