"""Read capture files, directories and pipes as one stream of packets in time order."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from flowwarden.capture.file_source import STANDARD_INPUT, CaptureFile
from flowwarden.capture.stream_merge import MAX_OPEN_STREAMS, Heartbeat, PacketStream, merge_streams
from flowwarden.capture.time_order import correct_outliers, sort_packets
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.output_paths import is_capture_file
from flowwarden.decode.decoder import Decoder
from flowwarden.schema.arrays import Records

_PROBE_CHUNK_BYTES = 8192
# On Ctrl-C the writer of a pipe flushes its buffer, and those packets are still read.
_STOP_DELAY_SECONDS = 0.5


class CaptureSet:
    """Iterate over it once, and then read `warnings`. Errors are raised after the last readable packet."""

    def __init__(self, paths: Iterable[Path], decoder: Decoder) -> None:
        self.decoder = decoder
        self.warnings: list[str] = []
        self._errors: list[str] = []
        self._stop_time = math.inf
        files: dict[tuple[int, int], CaptureFile] = {}
        for path in sorted(chain.from_iterable(map(self._list_captures, paths))):
            try:
                file = CaptureFile(path, decoder)
                files.setdefault((file.stat.st_dev, file.stat.st_ino), file)  # each file is read once
            except OSError as error:
                self._record_error(error)
        self._files = list(files.values())
        self.is_live = bool(files) and all(file.is_pipe for file in self._files)

    def __iter__(self) -> PacketStream:
        streams = [correct_outliers(self._read_file(file), self.is_live) for file in self._files]
        if len(streams) == 1:
            stream = streams[0]
        else:
            start_times = map(self._find_start_time, self._files)
            stream = merge_streams(zip(start_times, streams, strict=True), self._warn_of_limit)
        yield from sort_packets(stream, lambda: self.decoder.event_pool.byte_count)
        if self._errors:
            raise FlowwardenError("\n".join(self._errors))

    def request_stop(self) -> None:
        """End the stream early, without losing buffered packets. A signal handler may call this."""
        self._stop_time = time.monotonic() + _STOP_DELAY_SECONDS

    def get_progress(self) -> float | None:
        """Return the fraction of the input that has been read, if its size is known."""
        size = sum(file.stat.st_size for file in self._files)
        if not size or any(file.is_pipe for file in self._files):
            return None
        return min(sum(file.get_position() for file in self._files) / size, 1)

    def _list_captures(self, path: Path) -> list[Path]:
        if path == STANDARD_INPUT or not path.is_dir():
            return [path]
        captures = []
        for directory, _, names in path.walk(on_error=self._record_error):
            for file in map(directory.joinpath, sorted(names)):
                try:
                    if file.is_file() and is_capture_file(file):
                        captures.append(file.absolute() if file == STANDARD_INPUT else file)
                    else:
                        self.warnings.append(f"{file} was skipped: it is not a capture file")
                except OSError as error:
                    self._record_error(error)
        if not captures:
            self._errors.append(f"{path}: the directory contains no capture")
        return captures

    def _find_start_time(self, file: CaptureFile) -> int:
        """Return 0 if the time is unknown. Errors are recorded when the file is read."""
        if file.path != STANDARD_INPUT and not file.is_pipe and time.monotonic() < self._stop_time:
            decoder = Decoder()
            decoder.enable_events()  # the file may start with ARP
            with suppress(FlowwardenError, OSError):
                for packets in correct_outliers(CaptureFile(file.path, decoder, _PROBE_CHUNK_BYTES)):
                    if not isinstance(packets, Heartbeat):
                        return int(packets["time"].min())
        return 0

    def _read_file(self, file: CaptureFile) -> Iterator[Records]:
        batches = iter(file)
        try:
            while time.monotonic() < self._stop_time and (packets := next(batches, None)) is not None:
                yield packets
        except (FlowwardenError, OSError) as error:
            self._record_error(error)
        self.warnings += file.warnings

    def _record_error(self, error: Exception) -> None:
        self._errors.append(
            f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
        )

    def _warn_of_limit(self) -> None:
        warning = f"over {MAX_OPEN_STREAMS} captures overlap in time, so some were read out of order"
        if warning not in self.warnings:
            self.warnings.append(warning)
