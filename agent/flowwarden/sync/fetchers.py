"""Parse a source location, and create the TUF fetcher that reads from it."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from urllib.request import url2pathname

from tuf.api.exceptions import DownloadHTTPError
from tuf.ngclient import FetcherInterface
from urllib3.util import parse_url

from flowwarden.common.errors import FlowwardenError
from flowwarden.sync.http_fetcher import HttpFetcher
from flowwarden.sync.proxy import find_proxy


def normalize_location(text: str) -> str:
    """Return the form in which a source is stored: an HTTP(S) URL, or an absolute path."""
    if "://" not in text:
        return str(Path(text).absolute())
    try:
        url = parse_url(text)
    except ValueError as error:
        raise FlowwardenError("SOURCE is not a valid URL") from error
    if url.scheme == "file" and url.path and not url.host:
        return url2pathname(url.path)
    if url.scheme not in ("http", "https") or not url.host:
        raise FlowwardenError("SOURCE must be a directory, or a URL that begins with http:// or https://")
    if url.auth or url.query or url.fragment:
        raise FlowwardenError("the SOURCE URL must not contain credentials, a query (?) or a fragment (#)")
    return url.url.rstrip("/")


class DirectoryFetcher(FetcherInterface):
    """Opens the directory before privileges are dropped: only root may have access to a mount point."""

    def __init__(self, location: str) -> None:
        self._descriptor: int | OSError
        try:
            self._descriptor = os.open(location, os.O_PATH | os.O_DIRECTORY)
        except OSError as error:
            self._descriptor = error

    def _fetch(self, url: str) -> Iterator[bytes]:
        if isinstance(descriptor := self._descriptor, OSError):
            raise FlowwardenError(
                f"cannot open the directory {descriptor.filename}: {descriptor.strerror}; "
                "check that it is mounted"
            )
        if ".." in url.split("/"):
            raise FlowwardenError(f"{url} is a path outside the source; publish the bundle again")
        try:
            with open(url, "rb", opener=lambda name, flags: os.open(name, flags, dir_fd=descriptor)) as file:
                while chunk := file.read(2**16):
                    yield chunk
        except FileNotFoundError as error:
            raise DownloadHTTPError(url, HTTPStatus.NOT_FOUND) from error


def create_fetcher(location: str) -> FetcherInterface:
    return DirectoryFetcher(location) if location.startswith("/") else HttpFetcher(location)


def resolve_routes(location: str) -> list[tuple[str, str, int]]:
    """Return (local address, remote address, remote port) for each address of the source or its proxy."""
    if location.startswith("/"):
        return []
    url, routes = parse_url(location), []
    if proxy := find_proxy(url):
        url = proxy.url
    host, port = (url.host or "").strip("[]"), url.port or (443 if url.scheme == "https" else 80)
    with suppress(OSError):
        for family, socket_type, _, _, address in socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM):
            with suppress(OSError), socket.socket(family, socket_type) as udp_socket:
                udp_socket.connect(address)  # sends nothing, and selects the same local address as TCP
                routes.append((udp_socket.getsockname()[0], udp_socket.getpeername()[0], port))
    return routes
