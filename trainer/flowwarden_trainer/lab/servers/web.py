"""A website: nginx as the reverse proxy of a small application, or the application alone.

The second form models the web server of an embedded device. Both serve /, /links.html, /files/N,
/health, /api, /upload, /login, /private (basic authentication) and /wait?SECONDS (long polling).
"""

import base64
import socket
import ssl
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.hosts import (
    PASSWORD,
    RUN_DIRECTORY,
    SERVER_NAME,
    USERNAME,
    enter_server_namespace,
)
from flowwarden_trainer.lab.processes import LOG_PATH, append_log_line, start_server
from flowwarden_trainer.lab.scenario_random import ScenarioRandom
from flowwarden_trainer.lab.servers.ssh_ftp import write_random_files

DOCUMENT_ROOT = RUN_DIRECTORY / "site"
FILE_COUNT = 80
UPSTREAM_PORT = 1000
VALID_AUTHORIZATION = "Basic " + base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
LOGIN_FAILURE_TEXT = "refused"


@dataclass(frozen=True)
class Website:
    port: int
    has_tls: bool
    is_persistent: bool = False  # whether one connection can carry thousands of requests

    @property
    def scheme(self) -> str:
        return "https" if self.has_tls else "http"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{SERVER_NAME}:{self.port}"


def start_website(
    context: ScenarioContext,
    tls_probability: float = 0.35,
    embedded_probability: float = 0.25,
    is_persistent: bool = False,
) -> Website:
    """Start the website. With `embedded_probability`, the application runs without nginx."""
    rng = context.rng
    has_tls = rng.draw_bool(tls_probability)
    site = Website(rng.draw_port(443 if has_tls else 80), has_tls, is_persistent)
    write_random_files(rng, DOCUMENT_ROOT / "files", FILE_COUNT)
    links = "".join(f'<a href="/files/{n}">{n}</a>' for n in range(FILE_COUNT))
    (DOCUMENT_ROOT / "links.html").write_text(links)
    for name, min_size, max_size in (("index.html", 200, 9000), ("health", 2, 600), ("missing", 20, 5000)):
        (DOCUMENT_ROOT / name).write_text(rng.draw_string(min_size, max_size))
    if rng.draw_bool(embedded_probability):
        _start_application(context, site)
    else:
        _start_application(context, Website(UPSTREAM_PORT, has_tls=False))
        start_server(configure_nginx("server", _draw_server_block(context, site)), site.port)
    return site


def configure_nginx(name: str, server_block: str) -> str:
    """Write `name`.conf with one `server_block`, and return the command that starts nginx with it."""
    temp_paths = " ".join(
        f"{module}_temp_path {RUN_DIRECTORY}/{module};"
        for module in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (RUN_DIRECTORY / f"{name}.conf").write_text(
        f"""daemon off; master_process off; pid {RUN_DIRECTORY}/{name}.pid;
        events {{ worker_connections 1000; }}
        http {{ {temp_paths} log_format brief 'http_status=$status'; access_log {LOG_PATH} brief;
        log_not_found off; server {{ {server_block} }} }}"""
    )
    return f"nginx -e stderr -c {RUN_DIRECTORY}/{name}.conf"


def draw_user_agent(rng: ScenarioRandom) -> str:
    """Return a User-Agent of random length, so that the request size does not identify the tool."""
    return rng.draw_string(8, 600)


def _draw_server_block(context: ScenarioContext, site: Website) -> str:
    rng, key_name = context.rng, context.rng.draw_choice("tls-rsa", "tls-ec")
    upstream = f"http://{'[::1]' if context.is_ipv6 else '127.0.0.1'}:{UPSTREAM_PORT}"
    min_timeout, min_requests = (65, 100_000) if site.is_persistent else (0, 0)
    return f"""
        listen {"[::]:" if context.is_ipv6 else ""}{site.port} {"ssl" if site.has_tls else ""};
        ssl_certificate {RUN_DIRECTORY}/{key_name}.crt; ssl_certificate_key {RUN_DIRECTORY}/{key_name}.key;
        ssl_protocols TLSv1.2 {rng.draw_optional(0.6, "TLSv1.3")};
        ssl_session_tickets {rng.draw_choice("on", "off")};
        root {DOCUMENT_ROOT}; types {{ text/html html; }}
        keepalive_timeout {max(rng.draw_choice(0, 5, 15, 65, 65), min_timeout)};
        keepalive_requests {max(rng.draw_choice(5, 10, 20, 50, 100, 100, 1000), min_requests)};
        client_max_body_size 0;
        client_header_timeout {rng.draw_choice(20, 60, 60, 300)};
        sendfile {rng.draw_choice("on", "off")}; tcp_nopush {rng.draw_choice("on", "off")};
        add_header X-Policy {rng.draw_string(1, 500)} always;
        {rng.draw_optional(0.5, "error_page 404 /missing;")}
        location ~ ^/(api|upload|login|private|wait)$ {{ proxy_pass {upstream}; proxy_read_timeout 300; }}
    """


def _start_application(context: ScenarioContext, site: Website) -> None:
    rng = context.rng.derive_generator()
    response_delay, size_sigma = rng.draw_log_uniform(0.0003, 0.15), rng.draw_choice(0, 0, 0.02, 0.2, 0.8)
    response_size = rng.draw_log_uniform(20, 6000)
    login_failure_body = LOGIN_FAILURE_TEXT + rng.draw_string(10, 5000)
    header_padding = rng.draw_string(1, 300)
    login_failure_status = rng.draw_choice(200, 200, 403)

    class RequestHandler(BaseHTTPRequestHandler):
        protocol_version = rng.draw_choice("HTTP/1.1" if site.is_persistent else "HTTP/1.0", "HTTP/1.1")
        wbufsize = rng.draw_choice(0, 1 << 16)  # with a buffer, headers and body share a TCP segment
        disable_nagle_algorithm = rng.draw_bool(0.6)

        def do_GET(self) -> None:
            status, body = self.build_response(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response_only(status)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Policy", header_padding)
            if status == 401:
                self.send_header("WWW-Authenticate", 'Basic realm="lab"')
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)
            if site.port != UPSTREAM_PORT:  # otherwise nginx logs the response
                append_log_line(f"http_status={status}")

        do_POST = do_PUT = do_HEAD = do_GET  # noqa: N815

        def build_response(self, request_body: bytes) -> tuple[int, bytes]:
            path, _, query = self.path.partition("?")
            if path == "/upload":
                return 200, b"stored"
            if path not in ("/api", "/login", "/private", "/wait"):
                file = DOCUMENT_ROOT / (path.strip("/") or "index.html")
                is_found = ".." not in path and file.is_file()
                return (
                    (200, file.read_bytes()) if is_found else (404, (DOCUMENT_ROOT / "missing").read_bytes())
                )
            time.sleep(float(query) if path == "/wait" else response_delay * rng.lognormvariate(0, 0.3))
            is_authenticated = (
                PASSWORD.encode() in request_body or self.headers["Authorization"] == VALID_AUTHORIZATION
            )
            if path in ("/login", "/private") and not is_authenticated:
                append_log_line("wrong password")
                return (401 if path == "/private" else login_failure_status), login_failure_body.encode()
            return 200, b"a" * int(response_size * rng.lognormvariate(0, size_sigma))

    class ApplicationServer(ThreadingHTTPServer):
        address_family = context.address_family
        request_queue_size = socket.SOMAXCONN

        def handle_error(self, request: object, client_address: object) -> None:
            """Ignore the error: attack tools often disconnect during a request."""

    with enter_server_namespace():
        server = ApplicationServer(("", site.port), RequestHandler)
    if site.has_tls:
        tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls_context.load_cert_chain(RUN_DIRECTORY / "tls-rsa.crt", RUN_DIRECTORY / "tls-rsa.key")
        server.socket = tls_context.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
    threading.Thread(target=server.serve_forever, args=[60], daemon=True).start()
