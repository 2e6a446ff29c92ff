"""Password brute force against SSH, FTP and HTTP. No wordlist contains the valid password."""

import base64
import ftplib
from contextlib import closing, suppress

from flowwarden_trainer.lab.context import SOCKET_TIMEOUT_SECONDS, ScenarioContext
from flowwarden_trainer.lab.hosts import RUN_DIRECTORY, SERVER_NAME, USERNAME
from flowwarden_trainer.lab.processes import run_command
from flowwarden_trainer.lab.scenario_random import ScenarioRandom
from flowwarden_trainer.lab.servers import ssh_ftp
from flowwarden_trainer.lab.servers.web import LOGIN_FAILURE_TEXT, start_website
from flowwarden_trainer.lab.workloads.web import HttpClient

SERVER_STARTERS = {"ssh": ssh_ftp.start_ssh_server, "ftp": ssh_ftp.start_ftp_server}


def write_wordlist(rng: ScenarioRandom, extra_words: tuple[str, ...] = ()) -> str:
    """Write random words and `extra_words` in random order, and return the file's path."""
    words = [rng.draw_string() for _ in range(8000)] + list(extra_words)
    rng.shuffle(words)
    (RUN_DIRECTORY / "words").write_text("\n".join(words) + "\n")
    return str(RUN_DIRECTORY / "words")


def run_hydra(context: ScenarioContext, service: str) -> None:
    rng = context.rng
    if service == "http":
        site = start_website(context)
        form = f"post-form '/login:user=^USER^&password=^PASS^:F={LOGIN_FAILURE_TEXT}'"
        port, module = site.port, f"{site.scheme}-{rng.draw_choice('get /private', form)}"
    else:
        port, module = SERVER_STARTERS[service](context), service
    slow_options = f"-t 1 -c {rng.draw_log_int(1, 5)}"
    is_slow = service != "http" and rng.draw_bool(0.15)
    rate_options = slow_options if is_slow else f"-t {_draw_concurrency(rng, service)}"
    credentials = f"-l {USERNAME} -P {write_wordlist(rng)}"
    run_command(f"hydra -I {context.ipv6_flag} {credentials} {rate_options} -s {port} {SERVER_NAME} {module}")


def run_medusa(context: ScenarioContext, service: str) -> None:
    rng = context.rng
    if service == "http":
        site = start_website(context, tls_probability=0)
        port, options = site.port, "-m DIR:private -m AUTH:BASIC"
    else:
        port, options = SERVER_STARTERS[service](context), ""
    options += f" -t {_draw_concurrency(rng, service)}"
    credentials = f"-u {USERNAME} -P {write_wordlist(rng)}"
    run_command(f"medusa -b -v 2 -h {context.server_address} -n {port} {credentials} -M {service} {options}")


def run_ncrack(context: ScenarioContext, service: str) -> None:
    rng = context.rng
    if service == "ssh":
        # ncrack cannot log in to a server that offers no elliptic-curve key exchange.
        port = ssh_ftp.start_openssh(context, fallback_kex="ecdh-sha2-nistp521")
    else:
        port = ssh_ftp.start_ftp_server(context)
    concurrency = _draw_concurrency(rng, service)
    timing = f"cl={concurrency},CL={concurrency}" + rng.draw_optional(0.5, f",at={rng.draw_log_int(1, 6)}")
    timing += rng.draw_optional(0.4, f",cd={rng.draw_log_int(50, 4000)}ms")
    target = f"{context.ipv6_flag} -p {service}:{port} {SERVER_NAME}"
    run_command(f"ncrack --user {USERNAME} -P {write_wordlist(rng)} -g {timing} {target}")


def guess_ssh_passwords(context: ScenarioContext) -> None:
    rng = context.rng
    config_path = ssh_ftp.write_ssh_client_config(rng, ssh_ftp.start_ssh_server(context), rng.draw_string())
    interval = rng.draw_log_uniform(0.01, 6)

    def attempt_logins(worker: ScenarioContext) -> None:
        for _ in worker.generate_ticks(interval):
            run_command(f"ssh -F {config_path} {SERVER_NAME} true", expected_status=255)

    context.run_workers(rng.draw_choice(1, 1, 2, 4, 8), attempt_logins)


def guess_ftp_passwords(context: ScenarioContext) -> None:
    rng, port = context.rng, ssh_ftp.start_ftp_server(context)
    attempts_per_connection = rng.draw_choice(1, 1, 1, 2, 3, 8)
    interval, sends_quit = rng.draw_log_uniform(0.005, 4), rng.draw_bool(0.5)

    def attempt_logins(worker: ScenarioContext) -> None:
        for _ in worker.generate_ticks(interval):
            with (
                closing(ftplib.FTP(timeout=SOCKET_TIMEOUT_SECONDS)) as session,
                suppress(EOFError, ConnectionError),
            ):
                session.connect(context.server_address, port)
                for _ in range(attempts_per_connection):
                    with suppress(ftplib.error_perm):
                        session.login(USERNAME, worker.rng.draw_string())
                if sends_quit:
                    session.quit()

    context.run_workers(rng.draw_log_int(1, 16), attempt_logins)


def guess_http_passwords(context: ScenarioContext) -> None:
    rng, site = context.rng, start_website(context)
    uses_form, keep_alive, interval = rng.draw_bool(0.6), rng.draw_bool(0.3), rng.draw_log_uniform(0.002, 2)
    fetches_form = uses_form and rng.draw_bool(0.3)
    headers = HttpClient(context, site, keep_alive).headers

    def attempt_logins(worker: ScenarioContext) -> None:
        client = HttpClient(worker, site)
        client.headers.update(headers)
        for _ in worker.generate_ticks(interval):
            password = worker.rng.draw_string()
            if fetches_form:
                client.send_request("/")
            send_http_login(client, password, uses_form)
        client.close()

    context.run_workers(rng.draw_log_int(1, 16), attempt_logins)


def send_http_login(client: HttpClient, password: str, uses_form: bool) -> None:
    """Send a wrong `password` in the login form, or else with Basic authentication."""
    if uses_form:
        form = f"user={USERNAME}&password={password}".encode()
        client.send_request("/login", form, expected_statuses=(200, 403))
    else:
        credentials = base64.b64encode(f"{USERNAME}:{password}".encode()).decode()
        client.headers["Authorization"] = f"Basic {credentials}"
        client.send_request("/private", expected_statuses=(401,))


def _draw_concurrency(rng: ScenarioRandom, service: str) -> int:
    # SSH servers drop most new connections while more than a few are unauthenticated.
    return rng.draw_log_int(1, 16 if service == "ssh" and rng.draw_bool(0.85) else 64)
