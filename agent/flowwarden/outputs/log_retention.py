"""Choose the records that a full log discards: the least severe first."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from flowwarden.common.atomic_write import open_replacement

_SEVERITY_PATTERN = re.compile(rb'"severity":(\d)')
_NO_SEVERITY = 10
_MAX_MERGED_FILE_BYTES = 100 * 10**6
"""Merging larger files would stall the capture for too long."""


class _Line(NamedTuple):
    severity: int
    size: int


def parse_severity(line: bytes) -> int:
    """A line that is not an alert ranks below every alert."""
    return int(match[1]) if (match := _SEVERITY_PATTERN.search(line)) else _NO_SEVERITY


def compact_files(paths: list[Path], max_file_bytes: int) -> tuple[Path, int]:
    """Free one of `paths`, which are oldest first. Return it, and the number of records discarded.

    The oldest file is freed, unless it has a record that is more severe than one in a newer file. In that
    case, as few of the oldest files as possible are merged, in their order, into one file fewer.
    """
    paths = paths if max_file_bytes <= _MAX_MERGED_FILE_BYTES else paths[:1]
    files = [_index_lines(path) for path in paths]
    for file_count in range(1, len(paths) + 1):
        lines = list(chain(*files[:file_count]))
        discarded = _select_discarded(lines, file_count - 1, max_file_bytes)
        worst_severity = min((lines[index].severity for index in discarded), default=_NO_SEVERITY)
        if all(line.severity <= worst_severity for line in chain(*files[file_count:])):
            break
    if file_count > 1:
        _merge_files(paths[:file_count], discarded, max_file_bytes)
    return paths[file_count - 1], len(discarded)


def _index_lines(path: Path) -> list[_Line]:
    with path.open("rb") as file:
        return [_Line(parse_severity(line), len(line)) for line in file]


def _select_discarded(lines: list[_Line], file_count: int, max_file_bytes: int) -> set[int]:
    """Return the indexes of the least severe and oldest `lines`, so that the rest fit `file_count` files."""
    # Each file but the last may leave up to one line's size unused.
    unused_bytes = max(file_count - 1, 0) * max((line.size for line in lines), default=0)
    free_bytes = file_count * max_file_bytes - unused_bytes
    indexes = sorted(range(len(lines)), key=lambda index: (lines[index].severity, -index))
    return {index for index in indexes if (free_bytes := free_bytes - lines[index].size) < 0}


def _merge_files(paths: list[Path], discarded: set[int], max_file_bytes: int) -> None:
    """Rewrite all but the last of `paths`. Lines move only to older files, so a crash loses none."""
    with ExitStack() as stack:
        lines = chain(*[stack.enter_context(path.open("rb")) for path in paths])
        kept_lines = (line for index, line in enumerate(lines) if index not in discarded)
        groups = groupby(_assign_files(kept_lines, max_file_bytes), itemgetter(0))
        for path in paths[:-1]:
            with open_replacement(path) as file:
                file.writelines(line for _, line in next(groups, (0, ()))[1])


def _assign_files(lines: Iterator[bytes], max_file_bytes: int) -> Iterator[tuple[int, bytes]]:
    file_index = size = 0
    for line in lines:
        if size and size + len(line) > max_file_bytes:
            file_index, size = file_index + 1, 0
        size += len(line)
        yield file_index, line
