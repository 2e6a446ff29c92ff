"""Proxies, TLS and HTTP statuses, against servers on loopback."""

import os
import shutil
import socket
import ssl
import subprocess
from http.server import ThreadingHTTPServer

import pytest

from flowwarden.bundles.sync_state import load_sync_allowlist
from sync.deployment import RepositoryHandler, run_server
from sync.proxy_server import ProxyServer

SCHEMES = ["http", "https"]


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """A CA with OpenSSL's default extensions, which lack keyUsage, and a server certificate from it."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    directory = tmp_path_factory.mktemp("certificates")
    (directory / "extensions").write_text("subjectAltName=IP:127.0.0.1")
    for arguments in (
        "req -x509 -newkey ed25519 -nodes -subj /CN=ca -keyout ca.key -out ca.pem",
        "req -x509 -newkey ed25519 -nodes -subj /CN=ca -keyout other-ca.key -out other-ca.pem",
        "req -newkey ed25519 -nodes -subj /CN=server -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.pem -CAkey ca.key -extfile extensions -out server.pem",
    ):
        subprocess.run(["openssl", *arguments.split()], cwd=directory, check=True, capture_output=True)
    return directory


def enable_tls(server, certificates):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    return server


@pytest.fixture
def urls(deployment, certificates, monkeypatch):
    """The URL of a published repository for each scheme. No proxy variable is set."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
    deployment.publish_bundle("v1")
    with run_server(
        deployment.repository,
        enable_tls(ThreadingHTTPServer(("127.0.0.1", 0), RepositoryHandler), certificates),
    ) as tls:
        tls.request_headers = deployment.server.request_headers
        yield {"http": deployment.url, "https": f"https://127.0.0.1:{tls.server_port}"}


@pytest.fixture
def proxy(tmp_path):
    with run_server(tmp_path, ProxyServer()) as server:
        yield server


def assert_password_is_not_disclosed(deployment, result):
    stored_text = "".join(path.read_text() for path in deployment.state_dir.glob("models/*.json"))
    assert stored_text
    assert "secret" not in result.stdout + result.stderr + stored_text
    assert not any("Proxy-Authorization" in headers for headers in deployment.server.request_headers)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("prefix", "credentials"),
    [
        ("http://user:secret@", b"user:secret"),
        ("http://DOMAIN%5Cuser:secret%40%3A%2F%25%E2%82%AC@", "DOMAIN\\user:secret@:/%€".encode()),
        ("http://user:1/secret#?@x@", b"user:1/secret#?@x"),
        ("user:secret@", b"user:secret"),
    ],
    ids=["plain", "percent-encoded", "unescaped", "no-scheme"],
)
def test_sync_authenticates_to_the_proxy(deployment, urls, proxy, monkeypatch, scheme, prefix, credentials):
    deployment.url, proxy.credentials = urls[scheme], credentials
    monkeypatch.setenv(f"{scheme}_proxy", prefix + proxy.address)
    result = deployment.run_initial_sync()
    assert (result.stderr, deployment.active_version) == ("", "v1")
    assert proxy.methods == {"CONNECT" if scheme == "https" else "GET"}
    assert [entry.ports for entry in load_sync_allowlist(deployment.state_dir)] == [[proxy.server_port]]
    assert_password_is_not_disclosed(deployment, result)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("prefix", "status", "expected_message"),
    [
        ("", None, "HTTP 407 Proxy Authentication Required; set"),
        ("user:wrong-secret@", None, "rejected the credentials"),
        ("user:secret@", 401, "check the user name and the password"),
        ("user:secret@", 403, "HTTP 403 Forbidden"),
        ("user:secret@", 502, "HTTP 502 Bad Gateway"),
    ],
)
def test_proxy_error_names_the_proxy(
    deployment, urls, proxy, monkeypatch, scheme, prefix, status, expected_message
):
    deployment.url, proxy.credentials, proxy.error_status = urls[scheme], b"user:secret", status
    monkeypatch.setenv(f"{scheme}_proxy", f"http://{prefix}{proxy.address}")
    result = deployment.run_initial_sync()
    assert result.stderr.startswith(f"program: the proxy http://{proxy.address} ({scheme}_proxy)")
    assert expected_message in result.stderr
    assert_password_is_not_disclosed(deployment, result)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("is_listening", "expected_message"), [(False, "refused"), (True, "timed out")])
def test_unresponsive_proxy_is_named(deployment, urls, monkeypatch, scheme, is_listening, expected_message):
    monkeypatch.setattr("flowwarden.sync.http_fetcher.SOCKET_TIMEOUT_SECONDS", 0.1)
    deployment.url = urls[scheme]
    with socket.socket() as proxy_socket:
        proxy_socket.bind(("127.0.0.1", 0))
        if is_listening:
            proxy_socket.listen()
        address = f"127.0.0.1:{proxy_socket.getsockname()[1]}"
        monkeypatch.setenv("all_proxy", f"http://user:secret@{address}")
        result = deployment.run_initial_sync()
    assert f"the proxy http://{address} (all_proxy)" in result.stderr
    assert expected_message in result.stderr
    assert_password_is_not_disclosed(deployment, result)


@pytest.mark.parametrize("value", ["socks5://u:secret@127.0.0.1:1", "http://u:secret@[", "http://u:secret"])
def test_invalid_proxy_url_is_rejected_unless_no_proxy_applies(deployment, urls, monkeypatch, value):
    monkeypatch.setenv("http_proxy", value)
    result = deployment.run_initial_sync()
    assert "http_proxy is not the URL of an HTTP proxy" in result.stderr
    assert_password_is_not_disclosed(deployment, result)
    monkeypatch.setenv("no_proxy", "example.test, 127.0.0.1")
    assert (deployment.run_initial_sync().stderr, deployment.active_version) == ("", "v1")


def test_redirect_selects_the_proxy_again(deployment, urls, proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", proxy.address)
    deployment.server.scripted_responses = [(302, {"Location": f"{urls['https']}/metadata/2.root.json"})]
    assert deployment.run_initial_sync().stderr == ""
    assert deployment.active_version == "v1"
    assert proxy.methods == {"CONNECT"}


@pytest.mark.parametrize("uses_proxy", [False, True])
def test_certificate_is_verified(deployment, urls, proxy, certificates, monkeypatch, uses_proxy):
    if uses_proxy:
        monkeypatch.setenv("https_proxy", proxy.address)
    deployment.url = urls["https"].replace("127.0.0.1", "localhost")
    assert "subjectAltName" in deployment.run_initial_sync().stderr
    deployment.url = urls["https"]
    assert (deployment.run_initial_sync().stderr, deployment.active_version) == ("", "v1")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "other-ca.pem"))
    message = deployment.run_sync().stderr
    assert f"cannot verify the certificate of {deployment.url}" in message
    assert "SSL_CERT_FILE" in message


@pytest.mark.parametrize(
    ("status", "headers", "expected_message"),
    [
        (429, {}, "HTTP 429 Too Many Requests; sync again later"),
        (429, {"Retry-After": "3600"}, "HTTP 429 Too Many Requests (Retry-After: 3600 s)"),
        (429, {"Retry-After": "0"}, "HTTP 429 Too Many Requests (Retry-After: 0 s)"),
        (429, {"Retry-After": "9"}, "HTTP 429 Too Many Requests (Retry-After: 9 s)"),  # exceeds --timeout
        (429, {"Retry-After": "soon"}, "HTTP 429 Too Many Requests (Retry-After: soon)"),
        (503, {"Retry-After": "Fri, 31 Dec 2100 00:00:00 GMT"}, "Unavailable (Retry-After: Fri, 31 Dec 2100"),
        (401, {}, "HTTP 401 Unauthorized"),
        (403, {}, "HTTP 403 Forbidden"),
        (500, {}, "HTTP 500 Internal Server Error"),
        (599, {}, "HTTP 599;"),
        (302, {}, "HTTP 302 Found"),
        (302, {"Location": "/loop"}, "redirected more than 5 times"),
        (302, {"Location": "ftp://127.0.0.1/"}, "redirects to an invalid URL"),
    ],
)
def test_http_status_is_reported(deployment, status, headers, expected_message):
    deployment.publish_bundle("v1")
    deployment.server.scripted_responses = [(status, headers)] * 20
    assert expected_message in deployment.run_initial_sync("--timeout", 2).stderr


def test_short_retry_after_is_honored(deployment):
    deployment.publish_bundle("v1")
    deployment.server.scripted_responses = [(429, {"Retry-After": "0"}), (503, {"Retry-After": "0"})]
    assert (deployment.run_initial_sync().stderr, deployment.active_version) == ("", "v1")
