"""Send notifications until stopped, as flowwarden-notify.service does. notifications.url says where to."""

import argparse
import logging
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flowwarden.cli.options import add_state_arguments, load_effective_settings
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.text import print_warning
from flowwarden.daemon.signals import SignalFlags
from flowwarden.daemon.systemd import configure_logging
from flowwarden.notifications.delivery import DeliveryError, deliver_message
from flowwarden.notifications.notifier import Notifier, add_host_name
from flowwarden.notifications.state import Message, get_state_path, try_lock
from flowwarden.settings.loader import SYSTEM_SETTINGS_PATH
from flowwarden.settings.notifications import NotificationSettings

_POLL_SECONDS = 1

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--test", action="store_true", help="send one test message, and exit")
    add_state_arguments(parser)


def run(args: argparse.Namespace) -> int:
    settings, path = load_effective_settings(args), args.config or SYSTEM_SETTINGS_PATH
    if settings.notifications.url and path.stat().st_mode & stat.S_IROTH:
        print_warning(f"other users can read the URL in {path}; run `chmod o-r` on it")
    if args.test:
        _send_test_message(settings.notifications, path)
        return 0
    configure_logging()
    state_dir = Path(settings.state_dir)
    if settings.notifications.url:
        with _hold_lock(state_dir):
            if not _run_notifier(args, path, state_dir, settings.notifications):
                return 0
    _log.info("notifications are off, because %s has no notifications.url", path)
    _delete_state(state_dir)
    return 0


def _send_test_message(settings: NotificationSettings, path: Path) -> None:
    if not settings.url:
        raise FlowwardenError(f"{path} has no notifications.url; set it with `flowwarden install --notify`")
    body = f"Notifications work. You will hear of incidents from severity {settings.min_severity} upwards."
    try:
        deliver_message(settings.url, add_host_name(Message(title="Test message", body=body)))
    except DeliveryError as error:
        raise FlowwardenError(f"the test message was not delivered: {error}") from error
    print("The test message was delivered.")


def _run_notifier(
    args: argparse.Namespace, path: Path, state_dir: Path, settings: NotificationSettings
) -> bool:
    """Follow changes of the settings file. Return True when it has no URL, and False on a signal."""
    signals, modified_ns = SignalFlags(), path.stat().st_mtime_ns
    notifier = Notifier(state_dir, settings)
    _log.info("ready")
    while settings.url and not signals.should_stop:
        notifier.run_tasks(time.monotonic())
        time.sleep(_POLL_SECONDS)
        try:
            if modified_ns != (modified_ns := path.stat().st_mtime_ns):
                notifier.configure(settings := load_effective_settings(args).notifications)
        except FileNotFoundError:
            pass  # an editor is replacing the file
        except (FlowwardenError, OSError) as error:
            _log.warning("keeping the previous settings: %s", error)

    return not settings.url


def _delete_state(state_dir: Path) -> None:
    """Otherwise a URL that is set months later would get everything that happened in between."""
    with suppress(OSError):
        if try_lock(state_dir) is not None:  # not the state of a notifier with other settings
            get_state_path(state_dir).unlink()


@contextmanager
def _hold_lock(state_dir: Path) -> Iterator[None]:
    get_state_path(state_dir).parent.mkdir(0o750, parents=True, exist_ok=True)
    for _ in range(10):  # `status` holds the lock for a moment
        if (descriptor := try_lock(state_dir)) is not None:
            try:
                yield
            finally:
                os.close(descriptor)
            return
        time.sleep(0.1)
    raise FlowwardenError(f"another notifier is using {state_dir}")
