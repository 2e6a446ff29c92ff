"""SSH and FTP servers with one account. Each `start_*` function returns the listening port."""

import os
import shutil
from pathlib import Path

from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.hosts import (
    HOME_DIRECTORY,
    PASSWORD,
    RUN_DIRECTORY,
    SERVER_NAME,
    USER_ID,
    USERNAME,
    write_etc_file,
)
from flowwarden_trainer.lab.processes import LOG_PATH, start_server
from flowwarden_trainer.lab.scenario_random import ScenarioRandom

FILES_DIRECTORY = HOME_DIRECTORY / "files"
BANNER_PATH = RUN_DIRECTORY / "banner"
SSH_KEY_TYPES = ("ed25519", "ecdsa", "rsa")


def write_random_files(rng: ScenarioRandom, directory: Path, file_count: int) -> None:
    """Write files named 0 to `file_count` - 1, with log-normal sizes around a random median."""
    directory.mkdir(parents=True, exist_ok=True)
    median_size = rng.draw_log_uniform(300, 8000)
    for index in range(file_count):
        size = min(80_000, int(median_size * rng.lognormvariate(0, 1.1)))
        (directory / str(index)).write_bytes(rng.randbytes(size))
    os.chown(directory, USER_ID, USER_ID)


def start_ssh_server(context: ScenarioContext) -> int:
    return start_dropbear(context) if context.rng.draw_bool(0.2) else start_openssh(context)


def start_openssh(context: ScenarioContext, fallback_kex: str = "diffie-hellman-group14-sha1") -> int:
    rng, port = context.rng, context.rng.draw_port(22)
    _prepare_account(rng, "sshd", failure_delay=rng.draw_choice(0, 0, 0.3, 1, 2, 2, 2, 3))
    preferred_kex = rng.draw_choice(
        "curve25519-sha256", "ecdh-sha2-nistp256", "diffie-hellman-group14-sha256"
    )
    extra_kex = ["ecdh-sha2-nistp384", "ecdh-sha2-nistp521"][: rng.randint(0, 2)]
    key_type = rng.choice(SSH_KEY_TYPES)
    cipher = rng.draw_choice("", "chacha20-poly1305@openssh.com,", "aes256-gcm@openssh.com,")
    config = f"""
        Port {port}
        HostKey {RUN_DIRECTORY}/{key_type}
        HostKeyAlgorithms +ssh-rsa
        KexAlgorithms {",".join([preferred_kex, *extra_kex, fallback_kex])}
        Ciphers {cipher}aes128-ctr,aes256-ctr
        {rng.draw_optional(0.4, "MACs hmac-sha2-256,hmac-sha1")}
        {rng.draw_optional(0.25, f"Banner {BANNER_PATH}")}
        VersionAddendum {rng.draw_choice("none", rng.draw_string())}
        MaxAuthTries {rng.draw_choice(2, 3, 4, 6, 6, 6, 10)}
        MaxStartups {rng.draw_choice("10:30:100", "100")}
        UsePAM yes
        KbdInteractiveAuthentication no
        Subsystem sftp internal-sftp
        PidFile none
    """
    (RUN_DIRECTORY / "sshd.conf").write_text(config)
    start_server(f"{shutil.which('sshd')} -D -e -f {RUN_DIRECTORY}/sshd.conf", port)
    return port


def start_dropbear(context: ScenarioContext) -> int:
    rng, port = context.rng, context.rng.draw_port(22)
    _prepare_account(rng, "dropbear", failure_delay=0)
    Path("/etc/dropbear").mkdir(exist_ok=True)
    max_auth_tries, banner_option = rng.draw_choice(3, 10), rng.draw_optional(0.25, f"-b {BANNER_PATH}")
    start_server(f"dropbear -F -E -R -p {port} -T {max_auth_tries} {banner_option}", port)
    return port


def start_ftp_server(context: ScenarioContext) -> int:
    rng, port = context.rng, context.rng.draw_port(21)
    _prepare_account(rng, "vsftpd", failure_delay=rng.draw_choice(0, 0, 0, 0.2, 2))
    config = {
        "listen": "NO" if context.is_ipv6 else "YES",
        "listen_ipv6": "YES" if context.is_ipv6 else "NO",
        "listen_port": port,
        "background": "NO",
        "anonymous_enable": "NO",
        "local_enable": "YES",
        "write_enable": "YES",
        "pam_service_name": "vsftpd",
        "secure_chroot_dir": RUN_DIRECTORY / "empty",
        "seccomp_sandbox": "NO",
        "isolate_network": "NO",
        "xferlog_enable": "YES",
        "vsftpd_log_file": LOG_PATH,
        "pasv_min_port": 20000,
        "pasv_max_port": rng.draw_choice(20100, 21000, 32000),
        "max_per_ip": 0,
        "delay_failed_login": rng.draw_choice(0, 0, 1, 1, 3),
        "max_login_fails": rng.draw_choice(1, 2, 3, 3, 5, 10, 20),
        **rng.draw_choice({}, {"ftpd_banner": rng.draw_string(10, 70)}, {"banner_file": str(BANNER_PATH)}),
    }
    (RUN_DIRECTORY / "vsftpd.conf").write_text("".join(f"{name}={value}\n" for name, value in config.items()))
    start_server(f"vsftpd {RUN_DIRECTORY}/vsftpd.conf", port)
    return port


def write_ssh_client_config(rng: ScenarioRandom, port: int, password: str | None) -> str:
    """Write an ssh_config file and return its path. If `password` is None, the client uses a key."""
    (RUN_DIRECTORY / "askpass").write_text(f"#!/bin/sh\necho {password}\n")
    (RUN_DIRECTORY / "askpass").chmod(0o755)
    os.environ.update(SSH_ASKPASS=str(RUN_DIRECTORY / "askpass"), SSH_ASKPASS_REQUIRE="force")
    config = f"""
        HostName {SERVER_NAME}
        Port {port}
        User {USERNAME}
        IdentityFile {RUN_DIRECTORY}/{rng.choice(SSH_KEY_TYPES)}
        PreferredAuthentications {"password" if password else "publickey"}
        NumberOfPasswordPrompts {rng.draw_choice(1, 1, 3) if password != PASSWORD else 1}
        Compression {rng.draw_choice("no", "no", "yes")}
        KexAlgorithms +diffie-hellman-group14-sha256
        StrictHostKeyChecking no
        UpdateHostKeys no
        LogLevel error
    """
    (RUN_DIRECTORY / "ssh.conf").write_text(config)
    return str(RUN_DIRECTORY / "ssh.conf")


def _prepare_account(rng: ScenarioRandom, pam_service: str, failure_delay: float) -> None:
    BANNER_PATH.write_text("".join(f"{rng.draw_string(20, 70)}\n" for _ in range(rng.draw_log_int(1, 12))))
    (HOME_DIRECTORY / ".ssh/authorized_keys").write_text(
        "".join((RUN_DIRECTORY / f"{key_type}.pub").read_text() for key_type in SSH_KEY_TYPES)
    )
    write_random_files(rng, FILES_DIRECTORY, rng.draw_log_int(8, 60))
    pam_rules = f"""
        auth optional pam_faildelay.so delay={int(failure_delay * 1e6)}
        auth required pam_unix.so nodelay
        account required pam_permit.so
        session required pam_permit.so
    """
    write_etc_file(f"pam.d/{pam_service}", pam_rules)
