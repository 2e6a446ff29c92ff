"""Benign HTTP clients. An unexpected response status fails the run."""

import http.client
import ssl
import time
from dataclasses import replace

from flowwarden_trainer.lab.clients.tls import UNVERIFIED_TLS_CONTEXT
from flowwarden_trainer.lab.context import SOCKET_TIMEOUT_SECONDS, ScenarioContext
from flowwarden_trainer.lab.hosts import PASSWORD, RUN_DIRECTORY, SERVER_NAME, USERNAME
from flowwarden_trainer.lab.processes import run_command, start_listener
from flowwarden_trainer.lab.servers.web import (
    FILE_COUNT,
    VALID_AUTHORIZATION,
    Website,
    configure_nginx,
    draw_user_agent,
    start_website,
)


class HttpClient:
    """One connection to `site`, which reconnects when necessary."""

    def __init__(self, context: ScenarioContext, site: Website, keep_alive: bool = True) -> None:
        host, source = context.server_address, (context.client_address, 0)
        self.connection = (
            http.client.HTTPSConnection(
                host,
                site.port,
                timeout=SOCKET_TIMEOUT_SECONDS,
                source_address=source,
                context=UNVERIFIED_TLS_CONTEXT,
            )
            if site.has_tls
            else http.client.HTTPConnection(host, site.port, SOCKET_TIMEOUT_SECONDS, source)
        )
        self.headers = {
            "User-Agent": draw_user_agent(context.rng),
            "Connection": "keep-alive" if keep_alive else "close",
        }

    def send_request(
        self,
        path: str,
        body: bytes | None = None,
        expected_statuses: tuple[int, ...] = (200,),
        method: str | None = None,
    ) -> None:
        is_reused = self.connection.sock is not None
        try:
            self.connection.request(method or ("POST" if body else "GET"), path, body, self.headers)
            response = self.connection.getresponse()
            response.read()
        except ConnectionError, ssl.SSLEOFError:
            if not is_reused:
                raise
            self.close()  # the server had closed the idle connection
            self.send_request(path, body, expected_statuses, method)
            return
        if response.status not in expected_statuses:
            raise RuntimeError(
                f"{path} returned status {response.status}, expected one of {expected_statuses}"
            )
        if self.headers["Connection"] == "close":
            self.close()

    def close(self) -> None:
        self.connection.close()


def check_health(context: ScenarioContext) -> None:
    rng, site = context.rng, start_website(context)
    option = rng.draw_choice("", "--head", "--http1.0", "-H 'Connection: close'")
    user_agent, path = draw_user_agent(rng), rng.draw_choice("/health", "/health", "/")
    command = f"curl -fksS -o /dev/null {option} -A {user_agent} {site.url}{path}"
    for _ in context.generate_ticks(rng.draw_log_uniform(0.3, 30)):
        run_command(command)


def poll_api(context: ScenarioContext) -> None:
    _poll_endpoints(context, start_website(context, tls_probability=0.5))


def _poll_endpoints(context: ScenarioContext, site: Website) -> None:
    """Repeat a fixed list of requests, like a dashboard or a metrics agent."""
    rng = context.rng
    client, is_pooled = HttpClient(context, site, keep_alive=rng.draw_bool(0.6)), rng.draw_bool(0.12)
    client.headers["Authorization"] = VALID_AUTHORIZATION
    requests = [
        rng.draw_choice(
            ("/api", 0),
            ("/private", 0),
            ("/api", rng.draw_log_int(20, 3000)),
            (f"/files/{rng.randrange(9)}", 0),
        )
        for _ in range(rng.draw_choice(1, 1, 1, 2, 3, 6))
    ]
    size_sigma = rng.draw_choice(0, 0.02, 0.3)
    for _ in context.generate_ticks(rng.draw_log_uniform(0.2, 30)):
        for path, body_size in requests:
            client.send_request(path, bytes(int(body_size * rng.lognormvariate(0, size_sigma))) or None)
        if not is_pooled:
            client.close()
    client.close()


def repeat_web_login(context: ScenarioContext) -> None:
    rng, site = context.rng, start_website(context)
    login_request = rng.draw_choice(
        f"--anyauth -u {USERNAME}:{PASSWORD} {site.url}/private",
        f"-d 'user={USERNAME}&password={PASSWORD}' {site.url}/login",
    )
    next_request = rng.draw_optional(0.6, f"--next -fksS -o /dev/null {site.url}/api")
    command = f"curl -fksS -o /dev/null -A {draw_user_agent(rng)} {login_request} {next_request}"
    for _ in context.generate_ticks(rng.draw_log_uniform(1, 30)):
        run_command(command)


def browse_site(context: ScenarioContext) -> None:
    _load_pages(context, start_website(context, tls_probability=0.55, embedded_probability=0.15))


def _load_pages(context: ScenarioContext, site: Website) -> None:
    """Load pages and their resources over parallel connections, with some 404s and unused connections."""
    rng = context.rng
    max_connections = rng.draw_choice(2, 4, 6, 6, 8)
    idle_timeout, keep_alive = rng.draw_log_uniform(0.05, 8), rng.draw_bool(0.85)

    def fetch_resources(worker: ScenarioContext) -> None:
        client = HttpClient(worker, site, keep_alive)
        client.headers["User-Agent"] = user_agent
        client.connection.connect()
        for _ in range(worker.rng.draw_choice(0, 1, 1, 1, 2, 3, 6)):
            client.send_request(
                f"/files/{worker.rng.randrange(FILE_COUNT + 4)}", expected_statuses=(200, 404)
            )
        time.sleep(idle_timeout * keep_alive)
        client.close()

    page_client = HttpClient(context, site, keep_alive)
    user_agent = page_client.headers["User-Agent"] = rng.draw_string(250, 900)
    for _ in context.generate_ticks(rng.draw_log_uniform(1, 15)):
        page_client.send_request(rng.draw_choice("/", "/api", f"/files/{rng.randrange(FILE_COUNT)}"))
        context.run_workers(rng.randint(1, max_connections), fetch_resources, max_start_delay=0.01)
    page_client.close()


def crawl_site(context: ScenarioContext) -> None:
    rng, site = context.rng, start_website(context)
    rate_options = f"--wait {rng.draw_log_uniform(0.1, 3):.2f} {rng.draw_optional(0.5, '--random-wait')} "
    rate_options += rng.draw_optional(0.6, "--no-http-keep-alive")
    for _ in context.generate_ticks(1):
        run_command(
            "wget -nv -r -e robots=off --delete-after --no-check-certificate "
            f"--ca-directory {RUN_DIRECTORY}/empty "
            f"-U {draw_user_agent(rng)} {rate_options} {site.url}/links.html"
        )


def download_packages(context: ScenarioContext) -> None:
    rng, site = context.rng, start_website(context, embedded_probability=0)
    max_requests_per_connection = rng.draw_choice(1, 1, 2, 5)
    worker_count = rng.draw_log_int(1, 4)
    interval = worker_count * rng.draw_log_uniform(0.04, 1)

    def download_files(worker: ScenarioContext) -> None:
        client = HttpClient(worker, site)
        for _ in worker.generate_ticks(interval):
            for _ in range(worker.rng.randint(1, max_requests_per_connection)):
                path = f"/files/{worker.rng.randrange(FILE_COUNT + 2)}"
                client.send_request(path, expected_statuses=(200, 404))
            client.close()

    context.run_workers(worker_count, download_files)


def simulate_busy_server(context: ScenarioContext) -> None:
    site = start_website(context, tls_probability=0.25, embedded_probability=0)
    context.run_workers(
        len(context.client_addresses),
        lambda worker: worker.rng.draw_choice(_load_pages, _load_pages, _poll_endpoints)(worker, site),
        max_start_delay=5,
    )


def simulate_nat_gateway(context: ScenarioContext) -> None:
    """Model a LAN behind NAT: many users and devices with one source address."""
    site = start_website(context, tls_probability=0.5, embedded_probability=0)
    context.run_workers(
        context.rng.draw_log_int(6, 50),
        lambda worker: worker.rng.draw_choice(_load_pages, _poll_endpoints)(worker, site),
        max_start_delay=10,
    )


def run_reverse_proxy(context: ScenarioContext) -> None:
    """Run nginx on the client host. It forwards each loopback request over a new connection."""
    rng, backend = context.rng, start_website(context, tls_probability=0.1, embedded_probability=0.4)
    frontend = Website(8080, has_tls=False)
    server_block = f"listen 127.0.0.1:{frontend.port}; location / {{ proxy_pass {backend.url}; }}"
    start_listener(configure_nginx("proxy", server_block), frontend.port)
    user_count, rate, api_probability = rng.draw_log_int(3, 20), rng.draw_log_uniform(2, 60), rng.random()

    def send_requests(worker: ScenarioContext) -> None:
        client = HttpClient(worker, frontend)
        client.headers["Host"] = SERVER_NAME
        for _ in worker.generate_ticks(user_count / rate):
            file_path = f"/files/{worker.rng.randrange(FILE_COUNT + 3)}"
            path = "/api" if worker.rng.draw_bool(api_probability) else file_path
            client.send_request(path, expected_statuses=(200, 404))

    loopback_context = replace(context, client_addresses=["127.0.0.1"], server_addresses=["127.0.0.1"])
    loopback_context.run_workers(user_count, send_requests, max_start_delay=user_count / rate)


def send_long_polls(context: ScenarioContext, user_count_range: tuple[int, int] = (1, 4)) -> None:
    rng, site = context.rng, start_website(context, tls_probability=0.5)
    poll_timeout, keep_alive = rng.draw_log_uniform(5, 45), rng.draw_bool(0.4)
    event_probability = rng.uniform(0, 0.6)  # an event ends the poll before its timeout

    def poll_events(worker: ScenarioContext) -> None:
        client = HttpClient(worker, site, keep_alive)
        for _ in worker.generate_ticks(0.02):
            delay = poll_timeout * (worker.rng.random() if worker.rng.draw_bool(event_probability) else 1)
            client.send_request(f"/wait?{delay:.2f}")
        client.close()

    user_count = rng.draw_log_int(*user_count_range)
    context.run_workers(user_count, poll_events, max_start_delay=rng.draw_log_uniform(2, poll_timeout))
