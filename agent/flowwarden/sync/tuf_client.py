"""Download verified files from a TUF repository, and translate TUF exceptions into error messages."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path

from tuf.api import exceptions
from tuf.api.metadata import Metadata, Root, TargetFile, Timestamp
from tuf.api.serialization import DeserializationError
from tuf.ngclient import FetcherInterface, Updater

from flowwarden.bundles.manifest import MANIFEST_NAME
from flowwarden.bundles.sync_state import MetadataExpiry, SyncSource
from flowwarden.common.errors import FlowwardenError
from flowwarden.sync.repository_layout import (
    METADATA_DIRECTORY,
    ROOT_EXPIRY_WARNING_DAYS,
    TARGETS_DIRECTORY,
    VALID_DAYS_FIELD,
)

_SECONDS_PER_DAY = 86400
_MAX_ROOT_BYTES = 2**19
_MAX_TIMESTAMP_WARNING_DAYS = 60
# The first matching type applies, so subclasses precede their base classes.
_ERROR_TEMPLATES = {
    exceptions.UnsignedMetadataError: "the source's metadata has no valid signature from a trusted key ({}); "
    "it was modified, or signed by another trainer",
    exceptions.BadVersionNumberError: "the source serves an older version than this sensor has verified "
    "({}); update its copy of the repository",
    exceptions.ExpiredMetadataError: "the source's metadata has expired ({}); "
    "re-sign it on the trainer, or correct this sensor's clock",
    exceptions.LengthOrHashMismatchError: "a file of the source does not match its signed hash and length: "
    "it was modified or truncated; copy the repository again",
    exceptions.RepositoryError: "the source's metadata is invalid ({}); copy the repository again",
    exceptions.DownloadLengthMismatchError: "a download exceeded its maximum length ({}); check the source",
    exceptions.DownloadHTTPError: "{}",
    exceptions.DownloadError: "the download failed: {}; check the source and the network",
}


def read_trusted_root(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(_MAX_ROOT_BYTES)
    with suppress(DeserializationError):
        if isinstance(Metadata.from_bytes(content).signed, Root):
            return content.decode()
    raise FlowwardenError(f"{path} is not a repository's root.json; copy that file from the trainer")


class TufClient:
    """Uses a copy of the metadata in `temp_directory`: TUF's cache updates are neither atomic nor synced."""

    def __init__(self, source: SyncSource, fetcher: FetcherInterface, temp_directory: Path) -> None:
        self._source, self._cache_directory = source, temp_directory / "metadata"
        (self._cache_directory / "root_history").mkdir(parents=True)
        for name, text in source.metadata.items():
            (self._cache_directory / name).write_bytes(text.encode())
        with self._translate_errors():
            self._updater = Updater(
                metadata_dir=str(self._cache_directory),
                metadata_base_url=METADATA_DIRECTORY,
                target_base_url=TARGETS_DIRECTORY,
                fetcher=fetcher,
                bootstrap=source.metadata["root.json"].encode(),
            )

    def refresh_metadata(self) -> None:
        with self._translate_errors():
            self._updater.refresh()

    def read_trusted_metadata(self) -> dict[str, str]:
        paths = self._cache_directory.rglob("*.json")
        return {str(path.relative_to(self._cache_directory)): path.read_bytes().decode() for path in paths}

    def read_expiry(self) -> MetadataExpiry:
        """Return the expiry with the earliest warning. Snapshot and targets expire with the timestamp."""
        root = Metadata[Root].from_file(str(self._cache_directory / "root.json")).signed
        timestamp = Metadata[Timestamp].from_file(str(self._cache_directory / "timestamp.json")).signed
        valid_days = timestamp.unrecognized_fields.get(VALID_DAYS_FIELD, 30)
        expiries = [
            (root.expires.timestamp(), ROOT_EXPIRY_WARNING_DAYS),
            (timestamp.expires.timestamp(), min(valid_days / 3, _MAX_TIMESTAMP_WARNING_DAYS)),
        ]
        warning_time, expiry_time = min((time - days * _SECONDS_PER_DAY, time) for time, days in expiries)
        return MetadataExpiry(expiry_time, warning_time)

    def get_target_info(self, file_name: str) -> TargetFile:
        """Return the signed length and hash of `file_name` in the channel's bundle."""
        if target := self._updater.get_targetinfo(f"{self._source.channel}/{file_name}"):
            return target
        missing_item = "bundle" if file_name == MANIFEST_NAME else file_name
        raise FlowwardenError(
            f"the source has no {missing_item} on channel {self._source.channel}; "
            "publish a bundle to it, or specify another --channel"
        )

    def download_target(self, file_name: str) -> bytes:
        target, path = self.get_target_info(file_name), self._cache_directory / "download"
        with self._translate_errors():
            self._updater.download_target(target, str(path))
        return path.read_bytes()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.RepositoryError, exceptions.DownloadError) as error:
            raise FlowwardenError(_format_error(error, self._source.location)) from error


def _format_error(error: Exception, location: str) -> str:
    if isinstance(error, exceptions.DownloadHTTPError) and error.status_code == HTTPStatus.NOT_FOUND:
        return (
            f"a file is missing from {location}; "
            "SOURCE must be a complete copy of the directory that contains root.json"
        )
    template = next(text for error_type, text in _ERROR_TEMPLATES.items() if isinstance(error, error_type))
    return template.format(error)
