"""Hold the active settings, and replace them only with valid ones."""

import logging
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from flowwarden.common.errors import FlowwardenError
from flowwarden.daemon.preflight import check_settings, check_write_access, get_required_paths
from flowwarden.settings.loader import get_settings_warnings
from flowwarden.settings.schema import Settings

_log = logging.getLogger(__name__)


class SettingsReloader:
    def __init__(self, read_settings: Callable[[], Settings], settings_path: Path) -> None:
        self._read_settings, self._settings_path = read_settings, settings_path
        self.reload_error = ""
        settings = read_settings()
        check_settings(settings, settings_path, is_startup=True)
        self._activate_settings(settings)

    def reload_settings(self, apply_settings: Callable[[Settings], None]) -> None:
        """`apply_settings` must change nothing if it raises."""
        try:
            settings = self._read_settings()
            check_settings(settings, self._settings_path)
            check_write_access(get_required_paths(settings))
            apply_settings(settings)
        except (FlowwardenError, OSError) as error:
            self.reload_error = f"the new settings are rejected, and the previous ones stay active: {error}"
            _log.error("%s", self.reload_error)
            return
        applicable = replace(settings, state_dir=self.active.state_dir, limits=self.active.limits)
        self.reload_error = (
            "" if applicable == settings else "state_dir and limits change only with a restart"
        )
        if self.reload_error:
            _log.warning("%s", self.reload_error)
        self._activate_settings(applicable)

    def _activate_settings(self, settings: Settings) -> None:
        self.active, self.warnings = settings, get_settings_warnings(settings)
        for warning in self.warnings:
            _log.warning("%s", warning)
