"""Database, message and mail servers with one account: PostgreSQL, MariaDB, Redis, Mosquitto and Dovecot."""

import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.hosts import HOME_DIRECTORY, RUN_DIRECTORY, USER_ID, USERNAME
from flowwarden_trainer.lab.processes import run_command, start_process, start_server
from flowwarden_trainer.lab.scenario_random import ScenarioRandom

DATA_DIRECTORY = HOME_DIRECTORY / "data"
CERTIFICATE_PATH, KEY_PATH = DATA_DIRECTORY / "tls.crt", DATA_DIRECTORY / "tls.key"
AS_UNPRIVILEGED_USER = f"setpriv --reuid {USER_ID} --regid {USER_ID} --clear-groups"
MESSAGE_COUNT = 12


@dataclass(frozen=True)
class Service:
    port: int
    has_tls: bool
    username: str
    password: str
    process: subprocess.Popen[bytes]


def start_service(
    context: ScenarioContext, name: str, tls_probability: float = 0.35, uses_default_port: bool = False
) -> Service:
    """Start the service `name`, a key of `SERVICE_STARTERS`, with an account of random credentials."""
    rng = context.rng
    start, plain_port, tls_port = SERVICE_STARTERS[name]
    has_tls, key_name = rng.draw_bool(tls_probability), rng.draw_choice("tls-rsa", "tls-ec")
    default_port = tls_port if has_tls else plain_port
    port = default_port if uses_default_port else rng.draw_port(default_port)
    username, password = f"u{rng.draw_string(3, 20)}", draw_account_password(rng)
    DATA_DIRECTORY.mkdir()
    shutil.copy(RUN_DIRECTORY / f"{key_name}.crt", CERTIFICATE_PATH)
    shutil.copy(RUN_DIRECTORY / f"{key_name}.key", KEY_PATH)
    for path in (DATA_DIRECTORY, CERTIFICATE_PATH, KEY_PATH):
        os.chown(path, USER_ID, USER_ID)
    return Service(port, has_tls, username, password, start(context, port, has_tls, username, password))


def draw_account_password(rng: ScenarioRandom) -> str:
    """Return a password of a person or a generator. Its uppercase prefix is in no wordlist."""
    return "X" + (rng.draw_password() if rng.draw_bool(0.5) else rng.draw_string(11, 40))


def find_postgresql_program(name: str) -> str:
    """Debian keeps these programs outside PATH, in one directory per major version."""
    paths = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if not paths:
        raise FileNotFoundError(f"/usr/lib/postgresql/*/bin/{name} does not exist")
    return str(paths[-1])


def _find_prefix(program: str) -> Path:
    """Return the `usr` directory of an installed or unpacked `program`."""
    if (path := shutil.which(program)) is None:
        raise FileNotFoundError(f"`{program}` is not in PATH")
    return Path(path).parents[1]


def _start_postgresql(
    context: ScenarioContext, port: int, has_tls: bool, username: str, password: str
) -> subprocess.Popen[bytes]:
    cluster, password_path = DATA_DIRECTORY / "cluster", DATA_DIRECTORY / "password"
    password_path.write_text(password)
    method = context.rng.draw_choice("scram-sha-256", "scram-sha-256", "scram-sha-256", "md5", "md5")
    run_command(
        f"{AS_UNPRIVILEGED_USER} {find_postgresql_program('initdb')} -D {cluster} -U {username} -A {method} "
        f"--pwfile {password_path} --no-sync --no-instructions --locale C --wal-segsize 1"
    )
    (cluster / "pg_hba.conf").write_text(f"local all all trust\nhost all all all {method}\n")
    server = start_server(
        f"{AS_UNPRIVILEGED_USER} {find_postgresql_program('postgres')} -D {cluster} -h * -p {port} "
        f"-k {DATA_DIRECTORY} -F -c shared_buffers=2MB -c dynamic_shared_memory_type=mmap -c autovacuum=off "
        f"-c shared_memory_type=mmap -c ssl={has_tls} -c ssl_cert_file={CERTIFICATE_PATH} "
        f"-c ssl_key_file={KEY_PATH}",
        port,
    )
    is_ready_command = f"{find_postgresql_program('pg_isready')} -h {DATA_DIRECTORY} -p {port} -U {username}"
    while server.poll() is None and start_process(is_ready_command).wait():
        context.limit_reached.wait(0.1)
    return server


def _start_mariadb(
    context: ScenarioContext, port: int, has_tls: bool, username: str, password: str
) -> subprocess.Popen[bytes]:
    prefix = _find_prefix("mariadbd")
    command = (
        f"mariadbd --no-defaults --user={USERNAME} --basedir={prefix} --datadir={DATA_DIRECTORY} "
        f"--lc-messages-dir={prefix}/share/mysql --tmpdir={DATA_DIRECTORY} --skip-innodb "
        "--default-storage-engine=Aria --aria-pagecache-buffer-size=2M --key-buffer-size=1M"
    )
    # `mariadb-install-db` would also load help texts and views, which takes seconds.
    system_tables = (prefix / "share/mysql/mysql_system_tables.sql").read_text()
    bootstrap_sql = f"CREATE DATABASE mysql;\nUSE mysql;\n{system_tables}"
    subprocess.run(
        f"{command} --bootstrap".split(), input=bootstrap_sql.encode(), capture_output=True, check=True
    )
    init_path = DATA_DIRECTORY / "init.sql"
    init_path.write_text(f"GRANT ALL ON *.* TO {username} IDENTIFIED BY '{password}';\n")
    tls_options = f"--ssl-cert={CERTIFICATE_PATH} --ssl-key={KEY_PATH}" if has_tls else ""
    return start_server(
        f"{command} --port={port} --socket={DATA_DIRECTORY}/socket --init-file={init_path} "
        f"--skip-name-resolve --max-connect-errors=1000000 {tls_options}",
        port,
    )


def _start_redis(
    context: ScenarioContext, port: int, has_tls: bool, username: str, password: str
) -> subprocess.Popen[bytes]:
    socket_path, config_path = DATA_DIRECTORY / "socket", DATA_DIRECTORY / "redis.conf"
    tls_config = f"""
        port 0
        tls-port {port}
        tls-cert-file {CERTIFICATE_PATH}
        tls-key-file {KEY_PATH}
        tls-auth-clients no
    """
    config_path.write_text(f"""
        {tls_config if has_tls else f"port {port}"}
        unixsocket {socket_path}
        requirepass {password}
        user {username} on >{password} ~* &* +@all
        tcp-keepalive {context.rng.draw_choice(15, 60, 300, 300)}
        save ""
    """)
    # One binary selects its mode by its name, and the package `redis-tools` has it without a service.
    server_path = DATA_DIRECTORY / "redis-server"
    server_path.symlink_to(_find_prefix("redis-check-rdb") / "bin/redis-check-rdb")
    server = start_server(f"{server_path} {config_path}", port)
    # Redis does not log logins, but MONITOR prints each AUTH command.
    start_process(f"redis-cli -s {socket_path} -a {password} --no-auth-warning monitor")
    context.limit_reached.wait(0.3)
    return server


def _start_mosquitto(
    context: ScenarioContext, port: int, has_tls: bool, username: str, password: str
) -> subprocess.Popen[bytes]:
    password_path, config_path = DATA_DIRECTORY / "passwords", DATA_DIRECTORY / "mosquitto.conf"
    run_command(f"mosquitto_passwd -b -c {password_path} {username} {password}")
    lines = [
        "user root",
        f"password_file {password_path}",
        f"set_tcp_nodelay {context.rng.draw_choice('false', 'false', 'true')}",
        f"listener {port}",
        *([f"certfile {CERTIFICATE_PATH}", f"keyfile {KEY_PATH}"] if has_tls else []),
    ]
    config_path.write_text("\n".join(lines) + "\n")
    return start_server(f"mosquitto -c {config_path}", port)


def _start_dovecot(
    protocol: str, context: ScenarioContext, port: int, has_tls: bool, username: str, password: str
) -> subprocess.Popen[bytes]:
    rng = context.rng
    if (prefix := _find_prefix("dovecot")) != Path("/usr"):  # Dovecot loads its modules from fixed paths
        run_command(f"mount -t overlay -o lowerdir={prefix}:/usr lab /usr")
    maildir = DATA_DIRECTORY / "mail"
    (maildir / "new").mkdir(parents=True)
    median_size = rng.draw_log_uniform(400, 6000)
    for index in range(MESSAGE_COUNT):
        body = f"{'a' * 70}\n" * int(median_size * rng.lognormvariate(0, 0.8) / 71)
        (maildir / "new" / str(index)).write_text(f"Subject: {rng.draw_string(5, 70)}\n\n{body}")
    run_command(f"chown -R {USER_ID}:{USER_ID} {maildir}")
    (DATA_DIRECTORY / "users").write_text(f"{username}:{{PLAIN}}{password}\n")
    # By default, each failure doubles the delay for the client's address, up to 15 seconds.
    penalty_mode = rng.draw_choice("0", "0", "0600")
    (DATA_DIRECTORY / "dovecot.conf").write_text(f"""
        protocols = {protocol}
        listen = {"::" if context.is_ipv6 else "*"}
        base_dir = /run/dovecot
        state_dir = /run/dovecot-state
        log_path = /dev/stderr
        auth_verbose = yes
        auth_mechanisms = {rng.draw_choice("plain", "plain login")}
        auth_failure_delay = {rng.draw_choice(0, 1, 2, 2)}s
        disable_plaintext_auth = no
        login_greeting = {rng.draw_string(8, 50)}
        default_login_user = nobody
        default_internal_user = ftp
        default_internal_group = ftp
        mail_location = maildir:{maildir}
        mail_max_userip_connections = 100
        ssl = {"yes" if has_tls or rng.draw_bool(0.5) else "no"}
        ssl_cert = <{CERTIFICATE_PATH}
        ssl_key = <{KEY_PATH}
        passdb {{
          driver = passwd-file
          args = {DATA_DIRECTORY}/users
        }}
        userdb {{
          driver = static
          args = uid={USER_ID} gid={USER_ID} home={DATA_DIRECTORY}
        }}
        service anvil {{
          unix_listener anvil-auth-penalty {{
            mode = {penalty_mode}
          }}
        }}
        service {protocol}-login {{
          service_count = {rng.draw_choice(0, 0, 1)}
          inet_listener {protocol} {{
            port = {0 if has_tls else port}
          }}
          inet_listener {protocol}s {{
            port = {port if has_tls else 0}
          }}
        }}
    """)
    return start_server(f"dovecot -F -c {DATA_DIRECTORY}/dovecot.conf", port)


type ServiceStarter = Callable[[ScenarioContext, int, bool, str, str], subprocess.Popen[bytes]]

# Each service's starter, default port and default port with TLS.
SERVICE_STARTERS: dict[str, tuple[ServiceStarter, int, int]] = {
    "postgresql": (_start_postgresql, 5432, 5432),
    "mariadb": (_start_mariadb, 3306, 3306),
    "redis": (_start_redis, 6379, 6379),
    "mqtt": (_start_mosquitto, 1883, 8883),
    "imap": (partial(_start_dovecot, "imap"), 143, 993),
    "pop3": (partial(_start_dovecot, "pop3"), 110, 995),
}
