"""Stream the packets of one capture file or pipe, in the order in which they were written."""

import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from flowwarden.capture.pcap_parser import PcapParser
from flowwarden.capture.pipe_reader import PipeReader
from flowwarden.common.compression_formats import DECOMPRESSION_ERRORS, open_decompressed
from flowwarden.common.errors import FlowwardenError
from flowwarden.decode.decoder import Decoder
from flowwarden.decode.link_types import SUPPORTED_LINK_TYPES, describe_unsupported_link
from flowwarden.schema.arrays import Records
from flowwarden.schema.records import PACKET

STANDARD_INPUT = Path("-")
# Small enough that a chunk is still in the CPU cache when it is decoded.
_CHUNK_BYTES = 512 * 1024


class CaptureFile:
    """Iterate over it for batches of packets, and then read `warnings`. An idle pipe yields empty batches."""

    def __init__(self, path: Path, decoder: Decoder, chunk_size: int = _CHUNK_BYTES) -> None:
        self.path, self.name = path, "standard input" if path == STANDARD_INPUT else str(path)
        self.stat = os.fstat(sys.stdin.fileno()) if path == STANDARD_INPUT else path.stat()
        self.is_pipe = not stat.S_ISREG(self.stat.st_mode)
        self.warnings: list[str] = []
        self._decoder, self._chunk_size = decoder, chunk_size
        self._file: io.BufferedReader | None = None

    def __iter__(self) -> Iterator[Records]:
        try:
            with closing(PipeReader(self._open_stream)) if self.is_pipe else self._open_stream() as stream:
                yield from self._read_packets(stream)
        except FlowwardenError as error:
            raise FlowwardenError(f"{self.name}: {error}") from error
        except DECOMPRESSION_ERRORS as error:
            if isinstance(error, OSError) and error.errno:
                error.filename = self.name
                raise
            raise FlowwardenError(
                f"{self.name}: not a capture, or corrupt compressed data: {error}"
            ) from error

    def get_position(self) -> int:
        """Return the number of bytes that have been read from a regular file."""
        if self._file is None:
            return 0
        return self.stat.st_size if self._file.closed else self._file.tell()

    @contextmanager
    def _open_stream(self) -> Iterator[io.BufferedIOBase]:
        is_named = self.path != STANDARD_INPUT
        with open(self.path if is_named else sys.stdin.fileno(), "rb", closefd=is_named) as self._file:
            yield open_decompressed(self._file)

    def _read_packets(self, stream: io.BufferedIOBase | PipeReader) -> Iterator[Records]:
        parser, buffer, leftover_size = PcapParser(), memoryview(bytearray(self._chunk_size)), 0
        is_truncated = has_packets = False
        try:
            while (read_size := stream.readinto1(buffer[leftover_size:])) != 0:
                if read_size is None:
                    yield np.empty(0, PACKET)
                    continue
                chunk = buffer[: leftover_size + read_size]
                while True:
                    frames, consumed_size = parser.parse_chunk(chunk)
                    if not consumed_size:
                        break
                    if len(frames) and not has_packets and parser.record_header_size:
                        _require_supported_link(parser.link_types)  # a pcap file has only one link type
                    has_packets |= len(frames) > 0
                    yield self._decoder.decode_frames(chunk, frames)
                    chunk = chunk[consumed_size:]
                if len(chunk) == len(buffer):
                    buffer = memoryview(bytearray(2 * len(buffer)))
                leftover_size = len(chunk)
                buffer[:leftover_size] = chunk
        except EOFError:  # a truncated compressed stream
            is_truncated = True
        if not parser.has_file_header:
            raise FlowwardenError("not a capture: it is empty, or ends inside its header")
        if has_packets:
            _require_supported_link(parser.link_types)
        for link_type in sorted(parser.link_types.difference(SUPPORTED_LINK_TYPES)):
            self.warnings.append(f"{self.name}: packets were skipped: {describe_unsupported_link(link_type)}")
        if leftover_size or is_truncated:
            self.warnings.append(f"{self.name} is truncated mid-packet; the packets before that were read")


def _require_supported_link(link_types: set[int]) -> None:
    """A capture that mixes link types is read in part. One with no supported link type is rejected."""
    if link_types.isdisjoint(SUPPORTED_LINK_TYPES):
        raise FlowwardenError(describe_unsupported_link(min(link_types)))
