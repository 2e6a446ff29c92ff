"""Expand the files, directories and globs of a command line, and read their rows."""

import glob
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from flowwarden.common.errors import FlowwardenError
from flowwarden.common.output_paths import is_capture_file as has_capture_magic
from flowwarden_trainer.data.capture_labels import LABELS_FILE_NAME, find_labels_file, label_captures
from flowwarden_trainer.data.captures import Capture, read_capture
from flowwarden_trainer.data.rows import Source
from flowwarden_trainer.data.tables import read_tables
from flowwarden_trainer.data.threads import map_in_threads
from flowwarden_trainer.settings import DataSettings

_CAPTURE_NAME = re.compile(r"\.(pcap|pcapng|cap)\d*(\.(gz|zst|zstd|xz|bz2))?$", re.IGNORECASE)
_TABLE_NAME = re.compile(r"\.(csv(\.\w+)?|parquet|zip)$", re.IGNORECASE)

log = logging.getLogger(__name__)


class InputFiles(NamedTuple):
    entries: list[Path | Capture]
    """The data files, in command-line order."""
    labels_files: list[Path]

    @property
    def paths(self) -> list[Path]:
        return [entry.path if isinstance(entry, Capture) else entry for entry in self.entries]

    @property
    def captures(self) -> list[Capture]:
        return [entry for entry in self.entries if isinstance(entry, Capture)]


def find_files(patterns: Sequence[str], labels_file: Path | None, settings: DataSettings) -> InputFiles:
    """Without `labels_file`, each capture is looked up in the nearest `labels.tsv`."""
    matches = (path for pattern in patterns for path in _expand_pattern(pattern, labels_file))
    paths = list({path.resolve(): path for path in matches}.values())
    labels_files = {path: labels_file or find_labels_file(path) for path in paths if _is_capture(path)}
    captures = label_captures(labels_files, settings.labels)
    return InputFiles(
        [captures.get(path, path) for path in paths],
        list(dict.fromkeys(filter(None, [labels_file, *labels_files.values()]))),
    )


def read_sources(files: InputFiles, keep_cells: bool = False) -> list[Source]:
    def read_entry(entry: Path | Capture) -> list[Source]:
        sources = (
            [read_capture(entry)] if isinstance(entry, Capture) else list(read_tables(entry, keep_cells))
        )
        for source in sources:
            row_count = sum(len(batch.table) for batch in source.batches)
            log.info("%s: %d rows, %s", source.name, row_count, source.feature_schema)
        return sources

    sources = [source for group in map_in_threads(read_entry, files.entries) for source in group]
    if not any(source.batches for source in sources):
        raise FlowwardenError("the data contains no flows")
    return sources


def require_columns(source: Source, columns: Sequence[str]) -> None:
    if missing := [repr(column) for column in columns if column not in source.present_columns]:
        suffix = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
        raise FlowwardenError(
            f"{source.name} lacks the column {', '.join(missing[:5])}{suffix}; add it, or omit the file"
        )


def _expand_pattern(pattern: str, labels_file: Path | None) -> list[Path]:
    """An explicitly named file is always returned. Any other file that is not data is logged."""
    if Path(pattern).exists() and not Path(pattern).is_dir():
        return [Path(pattern)]
    matches = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    if not matches:
        raise FlowwardenError(f"{pattern}: no such file or directory")
    paths = []
    for match in map(Path, matches):
        for path in sorted(_walk_directory(match)) if match.is_dir() else [match]:
            if path.name == LABELS_FILE_NAME or (labels_file and path.resolve() == labels_file.resolve()):
                continue
            if reason := _get_skip_reason(path, is_glob_match=path == match):
                log.warning("skipping %s: %s", path, reason)
            else:
                paths.append(path)
    if not paths:
        raise FlowwardenError(f"{pattern} contains no CSV, Parquet or capture files")
    return paths


def _walk_directory(directory: Path) -> Iterator[Path]:
    """Unlike `Path.rglob`, this raises for an unreadable subdirectory."""
    for path in directory.iterdir():
        yield from _walk_directory(path) if path.is_dir(follow_symlinks=False) else [path]


def _get_skip_reason(path: Path, is_glob_match: bool) -> str | None:
    if path.is_dir():
        return "a symbolic link to a directory; name it on the command line to read it"
    if not path.is_file():
        return "not a regular file, or a broken symbolic link"
    if path.name.startswith(".") and not is_glob_match:
        return "a hidden file; name it on the command line to read it"
    if not (_TABLE_NAME.search(path.name) or _is_capture(path)):
        return "not a capture, and its name does not end in .csv, .parquet or .zip"
    return None


def _is_capture(path: Path) -> bool:
    """The name also counts, so that a corrupt capture is an error. Probing a pipe would consume it."""
    return bool(_CAPTURE_NAME.search(path.name)) or (path.is_file() and has_capture_magic(path))
