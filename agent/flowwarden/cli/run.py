"""Monitor interfaces, and append alerts to the log.

SIGHUP reloads settings and models. SIGINT and SIGTERM score the open flows, and stop.
"""

import argparse

from flowwarden.cli.options import (
    add_interface_argument,
    add_log_argument,
    add_state_arguments,
    load_effective_settings,
    override_filter,
    override_interfaces,
)
from flowwarden.daemon.settings_reloader import SettingsReloader
from flowwarden.daemon.signals import SignalFlags
from flowwarden.daemon.systemd import configure_logging
from flowwarden.settings.loader import SYSTEM_SETTINGS_PATH
from flowwarden.settings.schema import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_interface_argument(parser)
    parser.add_argument("--filter", metavar="BPF", help="capture only these packets, in tcpdump's syntax")
    add_state_arguments(parser)
    add_log_argument(parser)


def run(args: argparse.Namespace) -> int:
    def read_settings() -> Settings:
        return override_filter(
            override_interfaces(load_effective_settings(args), args.interface), args.filter
        )

    signals = SignalFlags()
    configure_logging()
    from flowwarden.daemon.event_loop import Daemon  # slow to import, so signal handlers come first

    Daemon(SettingsReloader(read_settings, args.config or SYSTEM_SETTINGS_PATH), signals).run()
    return 0
