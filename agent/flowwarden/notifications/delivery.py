"""Deliver one message in a child process, because Apprise would keep 46 MB in the notifier."""

import re
import subprocess
import sys
from urllib.parse import unquote

import msgspec

from flowwarden.common.errors import FlowwardenError
from flowwarden.notifications.state import Message

_TIMEOUT_SECONDS = 60
_MAX_ERROR_LENGTH = 300


class DeliveryError(FlowwardenError):
    """Its text holds no part of the URL."""


def deliver_message(url: str, message: Message) -> None:
    """The URL goes through a pipe, since other users can read a command line."""
    command = [sys.executable, "-P", "-m", "flowwarden.notifications.apprise_sender"]
    request = msgspec.json.encode((url, message)).decode()
    try:
        process = subprocess.run(
            command, input=request, capture_output=True, encoding="utf-8", timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise DeliveryError(f"no response within {_TIMEOUT_SECONDS} seconds") from None
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        raise DeliveryError(redact_url(cause, url)[:_MAX_ERROR_LENGTH])


def redact_url(text: str, url: str) -> str:
    """Any part after the scheme may be the secret: a token, an ntfy topic, or a webhook's path."""
    secret = url.partition("://")[2]
    words = {word.lower() for word in re.findall(r"[^\W_]+", f"{secret} {unquote(secret)}")}
    return re.sub(r"[^\W_]+", lambda match: "***" if match[0].lower() in words else match[0], text)
