"""Select the HTTP proxy for a URL from the `*_proxy` environment variables."""

import os
import re
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes
from urllib.request import getproxies, proxy_bypass

from urllib3.util import Url, parse_url

from flowwarden.common.errors import FlowwardenError

# The credentials end at the last "@". A URL parser would take part of a password with an unescaped
# "/", "?" or "#" for the host, and error messages would then print it.
_PROXY_PATTERN = re.compile(r"(?:(?P<scheme>\w+)://)?(?:(?P<credentials>.*)@)?(?P<address>.*)", re.DOTALL)


@dataclass(frozen=True)
class Proxy:
    url: Url
    """Without credentials, so it is safe to print."""
    variable_name: str
    authorization: str | None = field(repr=False)
    """The value of the `Proxy-Authorization` header."""

    def __str__(self) -> str:
        return f"the proxy {self.url} ({self.variable_name})"


def find_proxy(url: Url) -> Proxy | None:
    """Return the proxy for `url`, or None for a direct connection."""
    proxies = getproxies()
    key = url.scheme if url.scheme in proxies else "all"
    if key not in proxies or proxy_bypass(url.netloc or ""):
        return None
    return _parse_proxy(proxies[key], f"{key}_proxy")


def _parse_proxy(text: str, variable_name: str) -> Proxy:
    if match := _PROXY_PATTERN.fullmatch(text.strip()):
        with suppress(ValueError):
            url = parse_url(f"{match['scheme'] or 'http'}://{match['address']}")
            if url.scheme in ("http", "https") and url.host:
                authorization = _encode_basic_auth(match["credentials"]) if match["credentials"] else None
                return Proxy(Url(url.scheme, host=url.host, port=url.port), variable_name, authorization)
    raise FlowwardenError(
        f"{variable_name} is not the URL of an HTTP proxy; expected http://[USER:PASSWORD@]HOST:PORT"
    )


def _encode_basic_auth(credentials: str) -> str:
    user, _, password = os.fsencode(credentials).partition(b":")
    return "Basic " + b64encode(unquote_to_bytes(user + b":" + password)).decode()
