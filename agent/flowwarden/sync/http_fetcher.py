"""Download repository files over HTTP(S). python-tuf's own fetcher sends no proxy credentials."""

import ssl
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any
from urllib.parse import urljoin

from tuf.api.exceptions import DownloadHTTPError
from tuf.ngclient import FetcherInterface
from urllib3 import BaseHTTPResponse, PoolManager, ProxyManager, Retry
from urllib3.exceptions import HTTPError, ProtocolError
from urllib3.util import Url, parse_url

from flowwarden import __version__
from flowwarden.common.errors import FlowwardenError
from flowwarden.sync.deadline import DeadlineExceeded
from flowwarden.sync.http_errors import describe_status, describe_transport_error
from flowwarden.sync.proxy import Proxy, find_proxy

SOCKET_TIMEOUT_SECONDS = 15
MAX_REDIRECTS = 5
MAX_RETRIES = 3
MAX_RETRY_AFTER_SECONDS = 10
"""A longer `Retry-After` is reported instead, and the next scheduled sync is the retry."""


class HttpFetcher(FetcherInterface):
    def __init__(self, base_url: str) -> None:
        self._base_url = base_url
        self._pools: dict[Proxy | None, PoolManager] = {}

    def _fetch(self, url: str) -> Iterator[bytes]:
        """Redirects are followed here, because each URL can have a different proxy."""
        request_url = parse_url(f"{self._base_url}/{url}")
        for _ in range(MAX_REDIRECTS + 1):
            proxy = find_proxy(request_url)
            try:
                with closing(self._send_request(request_url, proxy)) as response:
                    if not (redirect_location := response.get_redirect_location()):
                        yield from _read_body(response, url)
                        return
            except HTTPError as error:
                raise FlowwardenError(describe_transport_error(error, request_url, proxy)) from error
            request_url = _resolve_redirect(request_url, redirect_location)
        raise FlowwardenError(
            f"{self._base_url} redirected more than {MAX_REDIRECTS} times; check the server's configuration"
        )

    def _send_request(self, url: Url, proxy: Proxy | None) -> BaseHTTPResponse:
        """Return a successful response or a redirect."""
        if proxy not in self._pools:
            self._pools[proxy] = _create_pool(proxy)
        retry_count = 0
        while True:
            response = self._pools[proxy].request("GET", url.url, preload_content=False, redirect=False)
            if response.status < 300 or response.get_redirect_location():
                return response
            response.close()
            error = DownloadHTTPError(describe_status(response, url, proxy), response.status)
            delay_seconds = _get_retry_delay(response)
            if delay_seconds is None or retry_count == MAX_RETRIES:
                raise error
            retry_count += 1
            try:
                time.sleep(delay_seconds)
            except DeadlineExceeded:
                raise error from None


def _create_pool(proxy: Proxy | None) -> PoolManager:
    context = ssl.create_default_context()
    # Strict mode rejects a CA without the keyUsage extension, as `openssl req -x509` creates it. The chain,
    # the validity period and the host name are still verified, and TUF authenticates the content.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    options: dict[str, Any] = {
        "headers": {"User-Agent": f"flowwarden/{__version__}"},
        "timeout": SOCKET_TIMEOUT_SECONDS,
        "retries": Retry(MAX_RETRIES, other=0, respect_retry_after_header=False),
        "ssl_context": context,
    }
    if not proxy:
        return PoolManager(**options)
    headers = {"Proxy-Authorization": proxy.authorization} if proxy.authorization else {}
    return ProxyManager(proxy.url.url, proxy_headers=headers, proxy_ssl_context=context, **options)


def _get_retry_delay(response: BaseHTTPResponse) -> float | None:
    """Return the delay of a valid `Retry-After` header, if it is at most `MAX_RETRY_AFTER_SECONDS`."""
    try:
        delay_seconds = Retry().get_retry_after(response)
    except HTTPError, ValueError, OverflowError:
        return None
    return delay_seconds if delay_seconds is not None and delay_seconds <= MAX_RETRY_AFTER_SECONDS else None


def _read_body(response: BaseHTTPResponse, path: str) -> Iterator[bytes]:
    try:
        yield from response.stream(2**16)
    except ProtocolError as error:
        raise FlowwardenError(f"the download of {path} was truncated; sync again") from error


def _resolve_redirect(url: Url, location: str) -> Url:
    try:
        redirect_url = parse_url(urljoin(url.url, location))
    except ValueError:
        redirect_url = Url()
    if redirect_url.scheme not in ("http", "https") or not redirect_url.host:
        raise FlowwardenError(f"{url} redirects to an invalid URL; check the server's configuration")
    return redirect_url
