"""The bundles that a sensor has installed, and which of them is active.

`installed.json` records the selection, and the link `current` follows it. Each changes by one rename.
"""

import shutil
from pathlib import Path

from msgspec import Struct, field

from flowwarden.bundles.manifest import FileName, Version
from flowwarden.bundles.state_file import StateFile
from flowwarden.common.atomic_write import sync_directory
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.resources import DEFAULT_BUNDLE

RETAINED_BUNDLE_COUNT = 3
BUILTIN_BUNDLE = "shipped"
"""The public name of the bundle that is installed with the package."""


def get_store_directory(state_dir: Path) -> Path:
    return state_dir / "models"


def get_active_bundle_path(state_dir: Path) -> Path:
    """The path changes whenever the active bundle does."""
    link = get_store_directory(state_dir) / "current"
    return link.resolve() if link.is_symlink() else DEFAULT_BUNDLE


class BundleEntry(Struct, kw_only=True):
    directory: FileName = field(name="folder")
    version: Version
    digest: str
    """The SHA-256 of its manifest, which lists that of every other file."""
    time: float
    rolled_back: bool = False


class InstalledBundles(StateFile, kw_only=True):
    bundles: list[BundleEntry] = field(default_factory=list)
    """The channel's latest bundle is first."""
    pinned: FileName | None = None

    def get_active_directory(self) -> str:
        return self.pinned or _get_first_usable(self.bundles)

    def find_by_digest(self, digest: str) -> BundleEntry | None:
        return next((entry for entry in self.bundles if entry.digest == digest), None)

    def add_entry(self, entry: BundleEntry) -> None:
        """Put `entry` first. A new copy of an installed bundle inherits its pin and its rollback."""
        if previous := self.find_by_digest(entry.digest):
            self.bundles.remove(previous)
            entry.rolled_back = previous.rolled_back
            self.pinned = entry.directory if self.pinned == previous.directory else self.pinned
        self.bundles.insert(0, entry)
        usable = [each for each in self.bundles if not each.rolled_back]
        retained = self.bundles[:RETAINED_BUNDLE_COUNT] + usable[:RETAINED_BUNDLE_COUNT]
        self.bundles = [each for each in self.bundles if each in retained or each.directory == self.pinned]

    def roll_back(self) -> None:
        if (active_directory := self.get_active_directory()) == BUILTIN_BUNDLE:
            raise FlowwardenError(
                f"cannot roll back: the {BUILTIN_BUNDLE} bundle is active, and is the oldest"
            )
        active_index = [entry.directory for entry in self.bundles].index(active_directory)
        self.bundles[active_index].rolled_back = True
        if self.pinned:
            self.pinned = _get_first_usable(self.bundles[active_index:])

    def pin_version(self, version: str | None) -> None:
        """Without `version`, pin the active bundle."""
        if entry := next((each for each in self.bundles if each.version == version), None):
            self.pinned, entry.rolled_back = entry.directory, False
        elif version in (None, BUILTIN_BUNDLE):
            self.pinned = version or self.get_active_directory()
        else:
            raise FlowwardenError(f"bundle {version} is not installed; see: flowwarden models")


def _get_first_usable(entries: list[BundleEntry]) -> str:
    return next((entry.directory for entry in entries if not entry.rolled_back), BUILTIN_BUNDLE)


class BundleStore:
    """Only the holder of the store directory's lock may change it."""

    def __init__(self, state_dir: Path) -> None:
        self._directory = get_store_directory(state_dir)
        self._index_path, self._link = self._directory / "installed.json", self._directory / "current"
        self.installed = InstalledBundles.load(self._index_path) or InstalledBundles()

    def get_bundle_path(self, directory: str) -> Path:
        return DEFAULT_BUNDLE if directory == BUILTIN_BUNDLE else self._directory / "bundles" / directory

    def commit(self) -> None:
        """Save `installed`, switch to its active bundle, and delete the bundles that it no longer lists."""
        if self.installed != InstalledBundles.load(self._index_path):
            self.installed.save(self._index_path)
        link_target = Path("bundles", self.installed.get_active_directory())
        if link_target.name == BUILTIN_BUNDLE:
            self._link.unlink(missing_ok=True)
        elif not self._link.is_symlink() or self._link.readlink() != link_target:
            temporary_link = self._directory / ".current"
            temporary_link.symlink_to(link_target)
            temporary_link.replace(self._link)
        sync_directory(self._directory)
        self.delete_unlisted()

    def delete_unlisted(self) -> None:
        listed = {entry.directory for entry in self.installed.bundles} | {self._link.resolve().name}
        for path in self._directory.glob("bundles/*"):
            if path.name not in listed:
                shutil.rmtree(path)
