"""Read a log and its rotated files: from the end, from the start, or as it grows."""

import os
import time
from collections.abc import Callable, Container, Generator, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

from flowwarden.outputs.rotating_log import FILE_COUNT, MAX_LINE_BYTES, list_log_paths

_BLOCK_BYTES = MAX_LINE_BYTES
_POLL_SECONDS = 0.2

type BlockPrefilter = Callable[[bytes], bool]
"""Returns whether a block of lines may contain a match."""


class LogReader:
    """Yields only complete lines. `follow_log` continues from the end that the other methods read to."""

    def __init__(self, path: Path, prefilter: BlockPrefilter = bool) -> None:
        self._path, self._prefilter = path, prefilter
        self.files = [(file, _get_complete_size(file)) for file in _open_log_files(path)]
        """Oldest first, each with its size."""

    def read_backward(self) -> Iterator[bytes]:
        for file, end in reversed(self.files):
            partial_line = b""
            while end:
                start = max(end - _BLOCK_BYTES, 0)
                partial_line, _, lines = (
                    os.pread(file.fileno(), end - start, start) + partial_line
                ).partition(b"\n")
                if self._prefilter(lines):
                    yield from reversed(lines.split(b"\n"))
                end, partial_line = start, partial_line[:MAX_LINE_BYTES]
            yield partial_line

    def read_forward(self) -> Iterator[bytes]:
        for file, end in self.files:
            file.seek(0)
            while (remaining := end - file.tell()) > 0 and (lines := file.read(min(remaining, _BLOCK_BYTES))):
                if not lines.endswith(b"\n"):
                    lines += file.readline(MAX_LINE_BYTES)
                if self._prefilter(lines):
                    yield from lines.removesuffix(b"\n").split(b"\n")

    def follow_log(self, on_overrun: Callable[[], None] = lambda: None) -> Iterator[bytes]:
        """Yield new lines. Call `on_overrun` when rotation may have deleted a file before it was opened."""
        known_files = [file for file, _ in self.files]  # kept open, so that their inodes are not reused
        file, offset = self.files[-1] if self.files else (None, 0)
        current_files: list[BinaryIO] = []
        try:
            while True:
                # Open them first, so that `file` is complete when it is read.
                current_files = _open_log_files(self._path)
                new_files = _select_new_files(current_files, known_files)
                if file:
                    if os.fstat(file.fileno()).st_size < offset:  # truncated in place
                        offset = 0
                    offset = yield from _read_lines(file, offset)
                known_hashes: set[int] = set()
                if len(new_files) == FILE_COUNT:
                    on_overrun()
                    # Rotation may have copied severe records from the known files into the new ones.
                    known_hashes = {hash(line) for known in known_files for line in _read_lines(known, 0)}
                for known_file in known_files:
                    if known_file is not file:
                        known_file.close()
                known_files = [*current_files, file] if file else current_files
                for file in new_files:
                    offset = yield from _read_lines(file, 0, known_hashes)
                time.sleep(_POLL_SECONDS)
        finally:
            for known_file in known_files + current_files:
                known_file.close()


def _open_log_files(path: Path) -> list[BinaryIO]:
    """Open the log and its rotated files, oldest first. Retry if a rotation renames them meanwhile."""
    while True:
        files: list[BinaryIO] = []
        inodes = []
        for log_path in list_log_paths(path):
            with suppress(FileNotFoundError):
                files.append(log_path.open("rb"))
        for log_path in list_log_paths(path):
            with suppress(FileNotFoundError):
                inodes.append(log_path.stat().st_ino)
        if inodes == [os.fstat(file.fileno()).st_ino for file in files]:
            return files[::-1]
        for file in files:
            file.close()


def _select_new_files(files: list[BinaryIO], known_files: list[BinaryIO]) -> list[BinaryIO]:
    """Return the `files` that follow the last one that is also in `known_files`."""

    def is_new(file: BinaryIO) -> bool:
        return not any(os.path.sameopenfile(file.fileno(), known.fileno()) for known in known_files)

    return list(takewhile(is_new, reversed(files)))[::-1]


def _read_lines(
    file: BinaryIO, offset: int, skipped_hashes: Container[int] = ()
) -> Generator[bytes, None, int]:
    while block := os.pread(file.fileno(), _BLOCK_BYTES, offset):
        *lines, partial_line = block.split(b"\n")
        if not lines and len(block) < _BLOCK_BYTES:
            break  # the line is still being written
        offset += len(block) - len(partial_line) if lines else len(block)
        yield from (line for line in lines if hash(line) not in skipped_hashes)
    return offset


def _get_complete_size(file: BinaryIO) -> int:
    size = os.fstat(file.fileno()).st_size
    start = max(size - MAX_LINE_BYTES, 0)
    return start + os.pread(file.fileno(), size - start, start).rfind(b"\n") + 1
