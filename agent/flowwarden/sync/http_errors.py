"""Error messages for failed HTTP requests. Each names the host that failed: the server or the proxy."""

import re
import ssl
from http import HTTPStatus
from http.client import responses

from urllib3 import BaseHTTPResponse, exceptions
from urllib3.util import Url

from flowwarden.sync.proxy import Proxy

_VALIDITY_REMEDY = "renew the certificate, or correct this sensor's clock"
_HOST_NAME_REMEDY = "use a host name or address from the certificate's subjectAltName"
_CA_REMEDY = "add its CA to the system's certificate store, or set SSL_CERT_FILE to the CA's PEM file"
_CERTIFICATE_REMEDIES = {
    9: _VALIDITY_REMEDY,  # X509_V_ERR_CERT_NOT_YET_VALID
    10: _VALIDITY_REMEDY,  # X509_V_ERR_CERT_HAS_EXPIRED
    62: _HOST_NAME_REMEDY,  # X509_V_ERR_HOSTNAME_MISMATCH
    64: _HOST_NAME_REMEDY,  # X509_V_ERR_IP_ADDRESS_MISMATCH
}
# Tinyproxy responds to a wrong password with 401 instead of 407.
_AUTHENTICATION_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.PROXY_AUTHENTICATION_REQUIRED)
_STATUS_REMEDIES: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "serve the repository without authentication",
    HTTPStatus.FORBIDDEN: "check the access rules, and that the repository is complete",
    HTTPStatus.TOO_MANY_REQUESTS: "sync again later, or increase the rate limit",
    HTTPStatus.SERVICE_UNAVAILABLE: "sync again later",
}


def describe_status(response: BaseHTTPResponse, url: Url, proxy: Proxy | None) -> str:
    if proxy and response.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        return _describe_authentication_failure(proxy, response.status)
    status = _format_status(response.status)
    if retry_after := response.headers.get("Retry-After", "")[:40]:
        status += f" (Retry-After: {retry_after}{' s' if retry_after.isdecimal() else ''})"
    # Without a tunnel, the proxy's own error responses cannot be distinguished from the server's.
    is_forwarded = proxy and url.scheme == "http"
    responder = f"{proxy} or {_format_origin(url)}" if is_forwarded else _format_origin(url)
    remedy = _STATUS_REMEDIES.get(response.status, "check both" if is_forwarded else "check the server")
    if is_forwarded and response.status in _AUTHENTICATION_STATUSES:
        remedy = f"check the user name and the password of the proxy, and {remedy}"
    return f"{responder} responded with {status}; {remedy}"


def describe_transport_error(error: exceptions.HTTPError, url: Url, proxy: Proxy | None) -> str:
    reason = error.reason or error if isinstance(error, exceptions.MaxRetryError) else error
    cause, origin = _find_root_cause(reason), _format_origin(url)
    if proxy and (match := re.match(r"Tunnel connection failed: (\d+)", str(cause))):
        if (status := int(match[1])) in _AUTHENTICATION_STATUSES:
            return _describe_authentication_failure(proxy, status)
        return (
            f"{proxy} responded with {_format_status(status)} to CONNECT {url.netloc}; "
            "check that it allows and can reach that host"
        )
    if isinstance(reason, exceptions.ProxyError):
        peer, remedy = str(proxy), "check the proxy, or add the source's host to no_proxy"
    elif proxy:
        peer, remedy = f"{origin} through {proxy}", "check the proxy and the source"
    else:
        peer, remedy = origin, "check the source and the network"
    if isinstance(cause, ssl.SSLCertVerificationError):
        remedy = _CERTIFICATE_REMEDIES.get(cause.verify_code, _CA_REMEDY)
        return f"cannot verify the certificate of {peer}: {cause.verify_message.rstrip('.')}; {remedy}"
    if isinstance(cause, TimeoutError):
        return f"the connection to {peer} timed out; {remedy}"
    return f"the connection to {peer} failed: {cause}; {remedy}"


def _describe_authentication_failure(proxy: Proxy, status_code: int) -> str:
    status = _format_status(status_code)
    if proxy.authorization:
        return f"{proxy} rejected the credentials with {status}; check the user name and the password"
    return f"{proxy} responded with {status}; set {proxy.variable_name} to http://USER:PASSWORD@HOST:PORT"


def _find_root_cause(error: BaseException) -> BaseException:
    """urllib3 wraps the error of the socket, either as `__cause__` or as an argument."""
    if isinstance(error, exceptions.HTTPError):
        for wrapped in (error.__cause__, *error.args):
            if isinstance(wrapped, BaseException):
                return _find_root_cause(wrapped)
    return error


def _format_status(status: int) -> str:
    return f"HTTP {status} {responses.get(status, '')}".rstrip()


def _format_origin(url: Url) -> str:
    return f"{url.scheme}://{url.netloc}"
