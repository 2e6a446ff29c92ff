"""The settings of the web page. docs/web.md describes each key."""

from urllib.parse import SplitResult, urlsplit

from msgspec import Struct

LOOPBACK_PORT = 8731


class WebSettings(Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    lan_url: str | None = None
    """Also listen on every address, with TLS, on this URL's port."""
    proxy_url: str | None = None
    """The URL of a reverse proxy that forwards to the loopback port."""
    certificate: str | None = None
    """A PEM file with the key and the chain for `lan_url`. By default, a self-signed one is generated."""

    def __post_init__(self) -> None:
        if self.lan_url and self.proxy_url:
            raise ValueError("set lan_url or proxy_url, but not both")
        if not (url := self.public_url):
            return
        if url.scheme != "https" or not url.hostname or url.path.strip("/") or url.username or url.port == 0:
            raise ValueError("the URL must use HTTPS, and have only a host name and a port")
        if self.lan_port == LOOPBACK_PORT:
            raise ValueError(f"lan_url needs a port other than {LOOPBACK_PORT}, which is the loopback port")

    @property
    def public_url(self) -> SplitResult | None:
        return urlsplit(text) if (text := self.lan_url or self.proxy_url) else None

    @property
    def lan_port(self) -> int | None:
        return (urlsplit(self.lan_url).port or 443) if self.lan_url else None
