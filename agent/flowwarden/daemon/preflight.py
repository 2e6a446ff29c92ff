"""Checks that startup, reload and `settings --check` share. They create and modify no file."""

import errno
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from flowwarden.bundles.store import get_store_directory
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.output_paths import check_output_path
from flowwarden.daemon.status_socket import DAEMON_DIRECTORY
from flowwarden.outputs.journal import open_journal
from flowwarden.outputs.rotating_log import get_stats_path, list_log_paths
from flowwarden.settings.schema import Settings
from flowwarden.storage.files import STORE_DIRECTORY


def check_settings(settings: Settings, settings_path: Path, *, is_startup: bool = False) -> None:
    """Raise for errors that do not depend on the user who runs the daemon.

    At startup, a filter that suits only some interfaces must not stop capture on the others.
    """
    if settings.capture.filter:
        from flowwarden.capture.filters import check_filter  # imports NumPy

        check_filter(settings.capture, require_all=not is_startup)
    if settings.alerts.journal:
        open_journal()
    for key, path in get_required_paths(settings).items():
        existing = _find_existing_ancestor(path)
        if existing == path and key == "alerts.log":
            if not path.is_file():
                raise make_write_error(key, path, "it is not a regular file")
        elif not existing.is_dir():
            raise make_write_error(key, path, f"{existing} is not a directory")
    _check_outputs_are_distinct(settings, settings_path)


def get_required_paths(settings: Settings) -> dict[str, Path]:
    """Return the paths that the daemon must be able to write in order to start, by settings key."""
    return {"alerts.log": Path(settings.alerts.log), "state_dir": Path(settings.state_dir, DAEMON_DIRECTORY)}


def check_write_access(paths: dict[str, Path]) -> None:
    """Raise unless this process can write or create each of `paths`."""
    for key, path in paths.items():
        existing = _find_existing_ancestor(path)
        try:
            if existing.is_dir():
                tempfile.TemporaryFile(dir=existing).close()
            else:
                os.close(os.open(existing, os.O_RDWR | os.O_APPEND))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # the daemon starts on a full disk
                raise make_write_error(key, path, str(error.strerror)) from error


def make_write_error(key: str, path: Path, cause: str) -> FlowwardenError:
    option = {"alerts.log": "--log", "state_dir": "--state-dir"}[key]
    return FlowwardenError(f"cannot write {path}: {cause}; set another path with {key} or {option}")


def _find_existing_ancestor(path: Path) -> Path:
    return next((each for each in (path, *path.parents) if each.exists()), Path())


def _check_outputs_are_distinct(settings: Settings, settings_path: Path) -> None:
    """Rotation overwrites the numbered files, so they are outputs too."""
    log_path, metrics_file = Path(settings.alerts.log), settings.health.prometheus_file
    outputs = [
        ("alerts.log", path) for path in list_log_paths(log_path) + list_log_paths(get_stats_path(log_path))
    ]
    outputs += [("health.prometheus_file", Path(metrics_file))] if metrics_file else []
    state_dir = Path(settings.state_dir)
    inputs = [get_store_directory(state_dir), state_dir / STORE_DIRECTORY, *state_dir.glob("calibration.*")]
    owners = {os.path.realpath(settings_path): "the settings"}
    for key, path in outputs:
        if owner := owners.get(real_path := os.path.realpath(path)):
            raise FlowwardenError(f"{key} would overwrite {path}, a file of {owner}; set another path")
        try:
            with suppress(PermissionError):  # an unreadable rotated log must not prevent startup
                check_output_path(path, [*inputs, *map(Path, owners)])
        except FlowwardenError as error:
            raise FlowwardenError(f"{key}: {error}") from error
        owners[real_path] = key
