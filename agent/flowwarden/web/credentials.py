"""The login secret and the self-signed certificate. They share the store's directory and permissions."""

import fcntl
import os
import secrets
import subprocess
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from itsdangerous import BadSignature, TimestampSigner

from flowwarden.common.errors import GROUP_HINT, FlowwardenError
from flowwarden.storage.files import STORE_DIRECTORY, create_shared_file, create_store_directory

TOKEN_LIFETIME_SECONDS = 3600


def load_secret(state_dir: Path) -> str:
    return _load_or_create(state_dir, "web-secret", lambda: secrets.token_urlsafe(18) + "\n").strip()


def create_login_token(secret: str) -> str:
    """A token expires, so a link in a browser's history gives no lasting access."""
    return TimestampSigner(secret, salt="login").sign("login").decode()


def is_valid_credential(secret: str, text: str) -> bool:
    """Accept the secret itself, or a current token."""
    with suppress(BadSignature):
        return bool(TimestampSigner(secret, salt="login").unsign(text, TOKEN_LIFETIME_SECONDS))
    return secrets.compare_digest(text.encode(), secret.encode())


def get_self_signed_certificate(state_dir: Path, host: str) -> Path:
    name = f"web-{host}.pem"
    _load_or_create(state_dir, name, lambda: _generate_certificate(host))
    return state_dir / STORE_DIRECTORY / name


def _generate_certificate(host: str) -> str:
    try:
        subject = f"IP:{ip_address(host)}"
    except ValueError:
        subject = f"DNS:{host}"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
    command += [
        "-keyout",
        "-",
        "-days",
        "3650",
        "-subj",
        "/CN=Flowwarden",
        "-addext",
        f"subjectAltName={subject}",
    ]
    # A user who trusts this certificate must not also trust whatever its key signs.
    command += ["-addext", "basicConstraints=critical,CA:FALSE"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise FlowwardenError(
            "cannot generate a certificate; install openssl, or set web.certificate"
        ) from error


def _load_or_create(state_dir: Path, name: str, generate: Callable[[], str]) -> str:
    path = state_dir / STORE_DIRECTORY / name
    try:
        create_store_directory(state_dir)
        create_shared_file(path)
        # Root must not follow a link that a member of the group has put there.
        with os.fdopen(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+", encoding="ascii") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not (content := file.read()).strip():
                file.write(content := generate())
            return content
    except PermissionError as error:
        raise FlowwardenError(f"no permission to open {path}; {GROUP_HINT}") from error
