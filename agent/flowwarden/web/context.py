"""What the views share: the configuration, and the request's connection to the store."""

import sqlite3
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from flask import Request, current_app, request

from flowwarden.settings.schema import Settings
from flowwarden.storage.database import open_database

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")


@dataclass(frozen=True)
class WebSite:
    settings: Settings
    secret: str
    tls_clients: dict[int, str] = field(default_factory=dict)
    """The client address of each forwarded TLS connection, by the local port of its loopback connection."""

    @property
    def state_dir(self) -> Path:
        return Path(self.settings.state_dir)

    def is_public_host(self, host: str) -> bool:
        url = self.settings.web.public_url
        return url is not None and _strip_port(host) == _strip_port(url.netloc)

    def is_own_host(self, host: str) -> bool:
        return _strip_port(host) in _LOOPBACK_HOSTS or self.is_public_host(host)

    def get_client_address(self, request: Request) -> str:
        return self.tls_clients.get(int(request.environ.get("REMOTE_PORT", 0))) or str(request.remote_addr)


def get_site() -> WebSite:
    return cast(WebSite, current_app.config["SITE"])


def open_store() -> AbstractContextManager[sqlite3.Connection]:
    """Only a POST, which has passed the CSRF check, can write."""
    return open_database(get_site().state_dir, writable=request.method == "POST")


def _strip_port(host: str) -> str:
    name, _, port = host.lower().rpartition(":")
    return name if name and port.isdigit() else host.lower()
