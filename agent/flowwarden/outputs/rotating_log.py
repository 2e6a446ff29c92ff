"""A size-capped log of complete lines, which tolerates external rotation and a full disk."""

import errno
import logging
import os
import stat
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from flowwarden.common.atomic_write import copy_permissions
from flowwarden.outputs.log_retention import compact_files, parse_severity

FILE_COUNT = 5
"""The log and its rotated files, which are numbered as in packaging/logrotate."""
MAX_LINE_BYTES = 64 * 1024
_MAX_PENDING_LINES = 1000

_log = logging.getLogger(__name__)


def list_log_paths(path: Path) -> list[Path]:
    """Return the log and its rotated files, newest first."""
    return [path, *(path.with_name(f"{path.name}.{number}") for number in range(1, FILE_COUNT))]


def get_stats_path(path: Path) -> Path:
    """Stats records have their own log, so that they never rotate an alert out."""
    return path.with_suffix(f".stats{path.suffix}")


class RotatingLog:
    """The file is opened for each write, so it may be renamed or deleted at any time.

    While writes fail, lines are queued in memory. Beyond the queue's limit, the least severe are counted as
    lost, newest first. Rotation also discards the least severe, oldest first.
    """

    def __init__(self, path: Path, max_bytes: int) -> None:
        self.path, self.max_bytes = path, max_bytes
        self.pending_lines: deque[bytes] = deque()
        self.lost_count = self.rotated_out_count = 0
        self.error = ""

    def append_lines(self, lines: Iterable[str]) -> None:
        self.pending_lines.extend(line.encode() for line in lines)
        if not self.error:
            self.flush()
        if len(self.pending_lines) > _MAX_PENDING_LINES:
            ranked = sorted(enumerate(self.pending_lines), key=lambda item: parse_severity(item[1]))
            self.pending_lines = deque(line for _, line in sorted(ranked[:_MAX_PENDING_LINES]))
            self.lost_count += len(ranked) - _MAX_PENDING_LINES

    def flush(self) -> None:
        try:
            while self.pending_lines or not self.path.exists():
                self._write_pending()
        except OSError as error:
            if not self.error:
                _log.error("cannot write %s: %s; records are queued in memory", self.path, error.strerror)
            self.error = str(error.strerror)
        else:
            if self.error:
                _log.info("writing %s again; %d records lost in total", self.path, self.lost_count)
            self.error = ""

    def _write_pending(self) -> None:
        descriptor, size = open_log(self.path)
        try:
            while self.pending_lines:
                line = self.pending_lines[0]
                if size and size + len(line) > self.max_bytes // FILE_COUNT:
                    self._rotate_files()
                    return
                if os.write(descriptor, line) < len(line):
                    os.ftruncate(descriptor, size)
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                size += len(self.pending_lines.popleft())
        finally:
            os.close(descriptor)

    def _rotate_files(self) -> None:
        paths = list_log_paths(self.path)
        free_path = next((path for path in paths[1:] if not path.exists()), None)
        if not free_path:
            free_path, discarded_count = compact_files(paths[:0:-1], self.max_bytes // FILE_COUNT)
            self.rotated_out_count += discarded_count
        for number in range(paths.index(free_path), 0, -1):
            with suppress(FileNotFoundError):
                paths[number - 1].replace(paths[number])


def open_log(path: Path) -> tuple[int, int]:
    """Open `path` for appending, and return its descriptor and size."""
    path.parent.mkdir(0o750, parents=True, exist_ok=True)
    rotated_path = list_log_paths(path)[1]
    is_rotated = not path.exists() and rotated_path.exists()
    flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOCTTY
    descriptor = os.open(path, flags, 0o600 if is_rotated else 0o640)
    try:
        if is_rotated:  # by this module or by logrotate; neither may widen a mode that the user narrowed
            with suppress(FileNotFoundError, PermissionError):
                copy_permissions(rotated_path, descriptor, 0o640)
                os.fchmod(descriptor, os.fstat(descriptor).st_mode | 0o600)  # archives may be read-only
        file_stat = os.fstat(descriptor)
        if not stat.S_ISREG(file_stat.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", str(path))
        return descriptor, _repair_last_line(descriptor, file_stat.st_size)
    except OSError:
        os.close(descriptor)
        raise


def _repair_last_line(descriptor: int, size: int) -> int:
    """Remove the partial record that a crash left, or terminate another writer's line. Return the size."""
    if not size or os.pread(descriptor, 1, size - 1) == b"\n":
        return size
    partial_line = os.pread(descriptor, MAX_LINE_BYTES, max(size - MAX_LINE_BYTES, 0)).rpartition(b"\n")[2]
    if not partial_line.startswith((b'{"timestamp"'[: len(partial_line)], b"\0")):
        return size + os.write(descriptor, b"\n")
    os.ftruncate(descriptor, size - len(partial_line))
    return size - len(partial_line)
