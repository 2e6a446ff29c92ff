"""The child process of `delivery`: read a URL and a message from standard input, and send the message."""

import logging
import os
import ssl
import sys

import apprise
import msgspec

from flowwarden.notifications.state import Message


def send_message(url: str, message: Message) -> str | None:
    """Return why the delivery failed, if it did."""
    sender = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Flowwarden", app_desc="Flowwarden"))
    if not sender.add(url):
        return "Apprise rejects notifications.url; check the service name and the syntax"
    # With the text format, Apprise escapes the message for services that take HTML or Markdown.
    result = sender.notify(message.body, message.title, message.level, "text", log_level=logging.WARNING)
    return None if result else " ".join(entry.message for entry in result.logs()) or "the service refused it"


if __name__ == "__main__":
    # Otherwise requests trusts only its own CAs, and not those that the administrator added.
    verify_paths = ssl.get_default_verify_paths()
    if ca_path := verify_paths.cafile or verify_paths.capath:
        os.environ.setdefault("REQUESTS_CA_BUNDLE", ca_path)
    sys.exit(send_message(*msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[str, Message])))
