"""The compression formats in which captures are read."""

import io
from collections.abc import Callable
from compression import bz2, gzip, lzma, zlib, zstd
from typing import Any

_OPENERS_BY_MAGIC: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # pzstd starts with a skippable frame
}
DECOMPRESSION_ERRORS = (zlib.error, lzma.LZMAError, zstd.ZstdError, OSError)
"""gzip and bz2 raise an OSError without `errno`. All formats raise EOFError for truncated data."""
_MAX_FIELD_BYTES = 16


class _PartialReader:
    """Gives a decompressor the data that has arrived, where `read` would wait for a full block."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        # gzip requires its header fields in one read.
        return self._file.read(size) if size <= _MAX_FIELD_BYTES else self._file.read1(size)


def open_decompressed(file: io.BufferedReader) -> io.BufferedIOBase:
    """Return a stream of the decompressed content, or `file` if it is not compressed."""
    header = file.peek(1)  # a pipe may not yet hold a whole magic number
    for magic, open_stream in _OPENERS_BY_MAGIC.items():
        if header and magic.startswith(header[: len(magic)]):
            stream: io.BufferedIOBase = open_stream(_PartialReader(file))
            return stream
    return file
