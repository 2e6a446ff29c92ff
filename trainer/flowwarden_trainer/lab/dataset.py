"""The lab's output directory: captures and their labels.tsv. Existing files and rows are never replaced."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from flowwarden.common.atomic_write import write_atomically
from flowwarden.common.errors import FlowwardenError

COLUMNS = ("file", "kind", "family", "attacker", "victim", "size", "tool", "seed", "start", "flows")
HEADER = "\t".join(COLUMNS).encode()


class Dataset:
    """A `capture_name` is a path relative to `directory`, as in the `file` column."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self._labels_path = self.directory / "labels.tsv"

    def read_capture_names(self) -> set[str]:
        return {os.fsdecode(_get_file_column(row)) for row in self._read_rows()}

    def check_path_unused(self, capture_name: str) -> None:
        if (self.directory / capture_name).exists(follow_symlinks=False):
            raise FileExistsError(
                f"the file exists but has no row in {self._labels_path}. Move it, or use another --set."
            )

    def add_capture(self, capture_name: str, content: bytes, label: Mapping[str, str]) -> bool:
        """Store a capture and its row. Return False, and store nothing, if `capture_name` has a row."""
        capture_path = self.directory / capture_name
        capture_path.parent.mkdir(parents=True, exist_ok=True)
        fields = {**label, "file": capture_name}
        row = "\t".join(fields.get(column, "-") for column in COLUMNS).encode()
        with self._lock_directory():
            if capture_name in self.read_capture_names():
                return False
            self.check_path_unused(capture_name)
            with capture_path.open("xb") as file:
                try:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                    self._write_rows([*self._read_rows(), row])
                except BaseException:
                    if capture_name not in self.read_capture_names():
                        capture_path.unlink()  # without a row, it would block the retry of this run
                    raise
        return True

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        """Exclude other commands that record into the same directory."""
        directory_fd = os.open(self.directory, os.O_RDONLY)
        try:
            fcntl.flock(directory_fd, fcntl.LOCK_EX)
            yield
        finally:
            os.close(directory_fd)

    def _read_rows(self) -> list[bytes]:
        """Return the rows unparsed. A capture that the user labelled can have several."""
        content = self._labels_path.read_bytes() if self._labels_path.exists() else b""
        header, *rows = content.splitlines() or [HEADER]
        if header != HEADER:
            raise FlowwardenError(
                f"{self._labels_path} has the header {header[:200]!r}, expected {HEADER!r}. "
                "Record into another directory."
            )
        return [row for row in rows if row]

    def _write_rows(self, rows: list[bytes]) -> None:
        content = b"\n".join([HEADER, *sorted(rows, key=_get_file_column), b""])
        self._labels_path.touch()  # applies the umask to a new file; the replacement keeps its permissions
        write_atomically(self._labels_path, content, 0o666)


def _get_file_column(row: bytes) -> bytes:
    return row.partition(b"\t")[0]
