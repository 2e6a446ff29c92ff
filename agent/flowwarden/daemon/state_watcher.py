"""Load the bundle, the calibration and the sync allowlist, and reload each when it changes on disk."""

import logging
from collections.abc import Callable
from pathlib import Path

from flowwarden.bundles.loader import Bundle, load_bundle
from flowwarden.bundles.store import get_active_bundle_path
from flowwarden.bundles.sync_state import get_source_path, load_sync_allowlist
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.settings.schema import AllowlistEntry
from flowwarden.site.calibration import CALIBRATION_FILE_NAME, Calibration, load_calibration

_log = logging.getLogger(__name__)


class StateWatcher:
    """An invalid file is reported once, and the previously loaded version stays in use."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._versions: dict[str, object] = {}
        self._bundle: Bundle | None = None
        self.calibration: Calibration | None = None
        self.sync_allowlist: list[AllowlistEntry] = []
        self.errors: dict[str, str] = {}
        self.reload_changed()

    @property
    def bundle(self) -> Bundle:
        self._bundle = self._bundle or load_bundle(DEFAULT_BUNDLE)
        return self._bundle

    def reload_changed(self, force: bool = False) -> bool:
        """Return whether anything was loaded."""
        state_dir, has_changed = self._state_dir, False
        items: tuple[tuple[str, Callable[[], object], Callable[[], None]], ...] = (
            ("bundle", lambda: get_active_bundle_path(state_dir), self._load_bundle),
            ("calibration", lambda: _get_version(state_dir / CALIBRATION_FILE_NAME), self._load_calibration),
            ("sync", lambda: _get_version(get_source_path(state_dir)), self._load_sync_allowlist),
        )
        for name, get_version, load in items:
            try:
                version = get_version()
                if version != self._versions.get(name) or force:
                    self._versions[name] = version
                    load()
                    self.errors.pop(name, None)
                    has_changed = True
            except (FlowwardenError, OSError) as error:
                self._record_error(name, error, force)
        return has_changed

    def _record_error(self, name: str, error: Exception, log_again: bool) -> None:
        effect = (
            f"bundle {self.bundle.manifest.version} stays in use" if name == "bundle" else "it is not used"
        )
        message = f"{error} ({effect})"
        if log_again or self.errors.get(name) != message:
            self.errors[name] = message
            _log.error("%s", message)

    def _load_bundle(self) -> None:
        bundle = load_bundle(get_active_bundle_path(self._state_dir))
        bundle.check_vectors()
        self._bundle = bundle
        _log.info("scoring with bundle %s", bundle.manifest.version)

    def _load_calibration(self) -> None:
        self.calibration = load_calibration(self._state_dir)
        if self.calibration:
            _log.info("using the calibration of %s", self.calibration.created_at)

    def _load_sync_allowlist(self) -> None:
        self.sync_allowlist = load_sync_allowlist(self._state_dir)


def _get_version(path: Path) -> tuple[int, int] | None:
    try:
        file_stat = path.stat()
    except FileNotFoundError:
        return None
    return file_stat.st_ino, file_stat.st_ctime_ns
