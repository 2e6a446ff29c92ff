"""Print a link that logs in to the web page, and serve the page unless the system service does."""

import argparse
import signal
from pathlib import Path

from flowwarden.cli.options import add_state_arguments, locate_daemon
from flowwarden.common.errors import FlowwardenError
from flowwarden.install.systemd_units import WEB_SOCKET_LINK
from flowwarden.settings.schema import Settings
from flowwarden.settings.web import LOOPBACK_PORT, WebSettings
from flowwarden.web.credentials import create_login_token, load_secret


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=_parse_port, help=f"the loopback port (default: {LOOPBACK_PORT}, or else a free one)"
    )
    parser.add_argument("--secret", action="store_true", help="print the secret for the login form, and exit")
    add_state_arguments(parser)


def run(args: argparse.Namespace) -> int:
    settings = locate_daemon(args)
    state_dir = Path(settings.state_dir)
    if not state_dir.is_dir():
        raise FlowwardenError(
            f"{state_dir} does not exist; start the sensor, or try `flowwarden demo --save DIR`"
        )
    secret = load_secret(state_dir)
    if args.secret:
        print(secret)
        return 0
    from flowwarden.web import context, server  # imports Flask

    if listeners := server.take_systemd_listeners():
        server.wait_until_idle(server.start_server(context.WebSite(settings, secret), listeners))
    elif (
        args.port is None and settings.state_dir == Settings().state_dir and ("/" / WEB_SOCKET_LINK).exists()
    ):
        _print_links(settings.web, LOOPBACK_PORT, secret)
    else:
        if args.state_dir and not args.config:  # the system's URL is not for another state directory
            settings = Settings(state_dir=settings.state_dir)
        listeners = server.open_listeners(args.port, settings.web.lan_port)
        server.start_server(context.WebSite(settings, secret), listeners)
        _print_links(settings.web, listeners.loopback.getsockname()[1], secret)
        print("Serving until you press Ctrl+C.", flush=True)
        signal.pause()
    return 0


def _print_links(settings: WebSettings, port: int, secret: str) -> None:
    path = f"/login?token={create_login_token(secret)}"
    print(f"Open this link within an hour:\n  http://127.0.0.1:{port}{path}")
    if url := settings.public_url:
        print(f"From another machine:\n  https://{url.netloc}{path}")
    else:
        print(f"From another machine, first run: ssh -L {port}:127.0.0.1:{port} THIS_MACHINE")


def _parse_port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) <= 65535):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)
