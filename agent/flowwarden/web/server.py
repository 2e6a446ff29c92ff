"""Listen, or take systemd's sockets, and serve the application."""

import errno
import logging
import os
import socket
import threading
from pathlib import Path
from typing import Any, NamedTuple

from waitress.server import create_server

from flowwarden.common.errors import FlowwardenError
from flowwarden.settings.web import LOOPBACK_PORT
from flowwarden.web.app import MAX_REQUEST_BYTES, create_app
from flowwarden.web.context import WebSite
from flowwarden.web.credentials import get_self_signed_certificate

IDLE_TIMEOUT_SECONDS = 600
_LOOPBACK_ADDRESS = "127.0.0.1"
_FIRST_SYSTEMD_DESCRIPTOR = 3


class Listeners(NamedTuple):
    loopback: socket.socket
    lan: socket.socket | None


def take_systemd_listeners() -> Listeners | None:
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return None
    count = int(os.environ["LISTEN_FDS"])
    loopback, *others = (socket.socket(fileno=_FIRST_SYSTEMD_DESCRIPTOR + index) for index in range(count))
    return Listeners(loopback, others[0] if others else None)


def open_listeners(port: int | None, lan_port: int | None) -> Listeners:
    """Without `port`, use the usual one if it is free, and otherwise any."""
    try:
        try:
            loopback = socket.create_server((_LOOPBACK_ADDRESS, LOOPBACK_PORT if port is None else port))
        except OSError as error:
            if port is not None or error.errno != errno.EADDRINUSE:
                raise
            loopback = socket.create_server((_LOOPBACK_ADDRESS, 0))
        if not lan_port:
            return Listeners(loopback, None)
        is_dual = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if is_dual else socket.AF_INET
        return Listeners(
            loopback, socket.create_server(("", lan_port), family=family, dualstack_ipv6=is_dual)
        )
    except OSError as error:
        raise FlowwardenError(f"cannot listen: {error.strerror}") from error


def start_server(site: WebSite, listeners: Listeners) -> threading.Event:
    """Serve in background threads. Each request sets the returned event."""
    app, activity = create_app(site), threading.Event()
    app.teardown_request(lambda _: activity.set())
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    options: dict[str, Any] = {
        "threads": 1,  # each has a heap of its own, and the vendor table cannot be loaded by two at once
        "channel_timeout": 30,
        "max_request_header_size": MAX_REQUEST_BYTES,
    }
    if site.settings.web.proxy_url:
        options |= {"trusted_proxy": _LOOPBACK_ADDRESS, "trusted_proxy_headers": {"x-forwarded-for"}}
    server = create_server(
        app,
        sockets=[listeners.loopback],
        max_request_body_size=MAX_REQUEST_BYTES,
        ident="flowwarden",
        **options,
    )
    if listeners.lan:
        _start_tls_forwarder(site, listeners.lan, listeners.loopback.getsockname())
    threading.Thread(target=server.run, daemon=True).start()
    return activity


def wait_until_idle(activity: threading.Event) -> None:
    """A socket-activated process then exits, and systemd starts another for the next connection."""
    while activity.wait(IDLE_TIMEOUT_SECONDS):
        activity.clear()


def _start_tls_forwarder(site: WebSite, listener: socket.socket, backend: tuple[str, int]) -> None:
    import asyncio  # 5 MB, which the loopback port does not need

    from flowwarden.web.tls_forwarder import forward_connections, load_tls_context

    settings, url = site.settings.web, site.settings.web.public_url
    if not (settings.lan_url and url and url.hostname):
        raise FlowwardenError("web.lan_url was removed; run `flowwarden install` again to close its port")
    path = Path(settings.certificate or get_self_signed_certificate(site.state_dir, url.hostname))
    task = forward_connections(listener, load_tls_context(path), backend, site.tls_clients)
    threading.Thread(target=asyncio.run, args=[task], daemon=True).start()
