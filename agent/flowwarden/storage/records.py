"""The encoding of large values. The compression's checksum reveals damage, which SQLite cannot see."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from flowwarden.storage.errors import DamagedRecordError

_COMPRESSION_LEVEL = 1


def compress_record(content: bytes) -> bytes:
    return zlib.compress(content, _COMPRESSION_LEVEL)


def decompress_record(record: bytes) -> bytes:
    with detect_damage():
        return zlib.decompress(record)


@contextmanager
def detect_damage() -> Iterator[None]:
    try:
        yield
    except (zlib.error, ValueError, TypeError) as error:
        raise DamagedRecordError(f"a record cannot be decoded: {error}") from error
