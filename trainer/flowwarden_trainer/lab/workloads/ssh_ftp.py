"""Benign SSH and FTP clients, which log in with a valid key or password."""

import ftplib
import io
import shutil

from flowwarden_trainer.lab.context import SOCKET_TIMEOUT_SECONDS, ScenarioContext
from flowwarden_trainer.lab.hosts import PASSWORD, RUN_DIRECTORY, SERVER_NAME, USERNAME
from flowwarden_trainer.lab.processes import run_command
from flowwarden_trainer.lab.servers.ssh_ftp import (
    FILES_DIRECTORY,
    start_ftp_server,
    start_openssh,
    start_ssh_server,
    write_ssh_client_config,
)

DOWNLOAD_PATH = RUN_DIRECTORY / "copy"


def run_ssh_commands(context: ScenarioContext, password: str | None) -> None:
    rng = context.rng
    config_path = write_ssh_client_config(rng, start_ssh_server(context), password)
    tty_flag, interval = rng.draw_optional(0.25, "-tt"), rng.draw_log_uniform(0.2, 20)
    commands = [
        rng.draw_choice(
            "true",
            f"sleep {rng.draw_log_uniform(0.01, 3):.2f}; "
            f"head -c {rng.draw_log_int(5, 9000)} /dev/urandom | base64",
        )
        for _ in range(rng.draw_choice(1, 1, 3, 8))
    ]

    def repeat_commands(worker: ScenarioContext) -> None:
        for _ in worker.generate_ticks(interval):
            run_command(f"ssh -F {config_path} {tty_flag} {SERVER_NAME} '{worker.rng.choice(commands)}'")

    context.run_workers(rng.draw_choice(1, 1, 1, 2, 4), repeat_commands, max_start_delay=interval)


def run_scp(context: ScenarioContext) -> None:
    rng = context.rng
    config_path = write_ssh_client_config(rng, start_openssh(context), rng.draw_choice(None, None, PASSWORD))
    files = sorted(FILES_DIRECTORY.iterdir())[: rng.draw_choice(1, 8)]
    legacy_protocol_flag, is_upload = rng.draw_optional(0.5, "-O"), rng.draw_bool(0.5)
    for _ in context.generate_ticks(rng.draw_log_uniform(0.1, 15)):
        file = rng.choice(files)
        paths = f"{file} {SERVER_NAME}:copy" if is_upload else f"{SERVER_NAME}:{file} {DOWNLOAD_PATH}"
        run_command(f"scp -q -F {config_path} {legacy_protocol_flag} {paths}")


def run_rsync(context: ScenarioContext) -> None:
    rng = context.rng
    config_path = write_ssh_client_config(rng, start_openssh(context), rng.draw_choice(None, None, PASSWORD))
    paths = rng.draw_choice(f"{FILES_DIRECTORY}/ {SERVER_NAME}:copy", f"{SERVER_NAME}:files/ {DOWNLOAD_PATH}")
    change_probability = rng.random()
    for _ in context.generate_ticks(rng.draw_log_uniform(0.3, 15)):
        if rng.draw_bool(change_probability):
            (FILES_DIRECTORY / str(rng.randrange(8))).write_bytes(rng.randbytes(rng.draw_log_int(50, 20_000)))
        run_command(f"rsync -a -e 'ssh -F {config_path}' {paths}")


def mirror_ftp_directory(context: ScenarioContext) -> None:
    rng, port = context.rng, start_ftp_server(context)
    url = f"ftp://{USERNAME}:{PASSWORD}@{SERVER_NAME}:{port}"
    command = rng.draw_choice(
        f"lftp -c 'open {url}; mirror --parallel={rng.draw_log_int(1, 5)} files {DOWNLOAD_PATH}'",
        f"wget -nv -m -P {DOWNLOAD_PATH} {url}/files/",
    )
    deletes_mirror = rng.draw_bool(0.5)
    for _ in context.generate_ticks(rng.draw_log_uniform(0.5, 10)):
        run_command(command)
        if deletes_mirror:
            shutil.rmtree(DOWNLOAD_PATH)


def repeat_ftp_login(context: ScenarioContext) -> None:
    """Model a camera that uploads images, a job that lists files, or a monitor that only logs in."""
    rng, port = context.rng, start_ftp_server(context)
    commands = rng.sample(["SYST", "FEAT", "PWD", "NOOP", "CWD files", "TYPE I"], rng.randint(0, 5))
    operation = rng.draw_choice("none", "list", "store")
    upload_size, sends_quit = rng.draw_log_uniform(200, 20_000), rng.draw_bool(0.8)
    for _ in context.generate_ticks(rng.draw_log_uniform(0.3, 20)):
        session = ftplib.FTP(timeout=SOCKET_TIMEOUT_SECONDS)
        session.connect(context.server_address, port)
        session.login(USERNAME, PASSWORD)
        for command in commands:
            session.sendcmd(command)
        if operation == "list":
            session.nlst()
        elif operation == "store":
            session.storbinary("STOR still", io.BytesIO(bytes(int(upload_size * rng.uniform(0.8, 1.2)))))
        if sends_quit:
            session.quit()
        session.close()
