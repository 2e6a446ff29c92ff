"""Password brute force against database, message and mail servers, and inside one HTTP connection."""

from contextlib import suppress

from flowwarden_trainer.lab.attacks.brute_force import send_http_login
from flowwarden_trainer.lab.clients import CLIENT_CLASSES
from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.hosts import RUN_DIRECTORY, SERVER_NAME
from flowwarden_trainer.lab.processes import run_command
from flowwarden_trainer.lab.scenario_random import ScenarioRandom
from flowwarden_trainer.lab.servers.services import start_service
from flowwarden_trainer.lab.servers.web import start_website
from flowwarden_trainer.lab.workloads.web import HttpClient

HYDRA_AND_MEDUSA_MODULES = {"postgresql": "postgres", "mariadb": "mysql"}
NCRACK_MODULES = {"mariadb": "mysql"}
MAIL_SERVICES = ("imap", "pop3")


def run_hydra(context: ScenarioContext, name: str) -> None:
    rng, tls_probability = context.rng, 0 if name in ("mariadb", "redis") else 0.35
    # hydra's PostgreSQL module ignores `-s`.
    service = start_service(context, name, tls_probability, uses_default_port=name == "postgresql")
    module = HYDRA_AND_MEDUSA_MODULES.get(name, name) + "s" * (service.has_tls and name in MAIL_SERVICES)
    database = "postgres" if name == "postgresql" else ""
    slow_options = f"-t 1 -c {rng.draw_log_int(1, 4)}"
    rate_options = slow_options if rng.draw_bool(0.25) else f"-t {rng.draw_log_int(1, 16)}"
    login_option = "" if name == "redis" else f"-l {service.username}"
    run_command(
        f"hydra -I {context.ipv6_flag} {login_option} -P {_write_passwords(rng)} {rate_options} "
        f"-s {service.port} {SERVER_NAME} {module} {database}"
    )


def run_medusa(context: ScenarioContext, name: str) -> None:
    rng = context.rng
    # medusa's PostgreSQL module ignores `-n`.
    service = start_service(context, name, tls_probability=0, uses_default_port=name == "postgresql")
    module = HYDRA_AND_MEDUSA_MODULES.get(name, name)
    run_command(
        f"medusa -b -v 2 -h {context.server_address} -n {service.port} -u {service.username} "
        f"-P {_write_passwords(rng)} -M {module} -t {rng.draw_log_int(1, 16)}"
    )


def run_ncrack(context: ScenarioContext, name: str) -> None:
    rng, service = context.rng, start_service(context, name, tls_probability=0)
    concurrency = rng.draw_log_int(1, 16)
    timing = f"cl={concurrency},CL={concurrency}" + rng.draw_optional(0.5, f",at={rng.draw_log_int(1, 6)}")
    timing += rng.draw_optional(0.5, f",cd={rng.draw_log_int(50, 4000)}ms")
    target = f"{context.ipv6_flag} -p {NCRACK_MODULES.get(name, name)}:{service.port} {SERVER_NAME}"
    run_command(f"ncrack --user {service.username} -P {_write_passwords(rng)} -g {timing} {target}")


def guess_per_connection(context: ScenarioContext, name: str) -> None:
    """Try one password in each connection, with the client of the benign workloads."""
    rng, client = context.rng, CLIENT_CLASSES[name](context, start_service(context, name))
    worker_count, interval = rng.draw_choice(1, 1, 1, 2, 4, 8), rng.draw_log_uniform(0.02, 6)

    def attempt_logins(worker: ScenarioContext) -> None:
        for _ in worker.generate_ticks(interval):
            client.send_once(worker.rng.draw_password(), client.keepalive_request)

    context.run_workers(worker_count, attempt_logins)


def guess_in_sessions(context: ScenarioContext, name: str, is_unlimited: bool) -> None:
    """Try several passwords in each connection, or with `is_unlimited` as many as the server allows."""
    rng, client = context.rng, CLIENT_CLASSES[name](context, start_service(context, name))
    attempts_per_connection = 1_000_000 if is_unlimited else rng.draw_log_int(2, 20)
    worker_count, interval = rng.draw_choice(1, 1, 1, 2, 4), rng.draw_log_uniform(0.003, 3)

    def attempt_logins(worker: ScenarioContext) -> None:
        ticks = worker.generate_ticks(interval)
        while not worker.limit_reached.is_set():
            with suppress(OSError), client.open_session() as session:
                for _ in zip(range(attempts_per_connection), ticks, strict=False):
                    session.log_in(worker.rng.draw_password())

    context.run_workers(worker_count, attempt_logins)


def guess_in_http_connection(context: ScenarioContext, uses_form: bool) -> None:
    rng, site = context.rng, start_website(context, is_persistent=True)
    worker_count, interval = rng.draw_choice(1, 1, 1, 2, 4), rng.draw_log_uniform(0.003, 3)
    headers = HttpClient(context, site).headers

    def attempt_logins(worker: ScenarioContext) -> None:
        client = HttpClient(worker, site)
        client.headers.update(headers)
        for _ in worker.generate_ticks(interval):
            send_http_login(client, worker.rng.draw_password(), uses_form)
        client.close()

    context.run_workers(worker_count, attempt_logins)


def _write_passwords(rng: ScenarioRandom) -> str:
    path = RUN_DIRECTORY / "passwords"
    path.write_text("".join(f"{rng.draw_password()}\n" for _ in range(3000)))
    return str(path)
