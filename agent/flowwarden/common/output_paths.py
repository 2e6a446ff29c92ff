"""Prevent an output from overwriting a capture or an input."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from flowwarden.common.compression_formats import DECOMPRESSION_ERRORS, open_decompressed
from flowwarden.common.errors import FlowwardenError

# pcap (microsecond, nanosecond and modified) in both byte orders, and pcapng.
_CAPTURE_MAGICS = {
    number.to_bytes(4, byte_order)
    for number in (0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34, 0x0A0D0D0A)
    for byte_order in ("big", "little")
}
_LZ4_MAGIC = b"\x04\x22\x4d\x18"


def check_output_path(output: Path, inputs: Iterable[Path]) -> None:
    """Raise FlowwardenError if `output` exists and is a capture, or the same file as one of `inputs`.

    The input `-` is standard input, and a directory stands for every file below it. Missing inputs are
    ignored. Pipes and devices are accepted as `output`, since writing to them replaces nothing.
    """
    if not (output.is_file() or output.is_dir()):
        return
    output_stat = output.stat()
    for path in inputs:
        if any(os.path.samestat(output_stat, input_stat) for input_stat in _stat_input_files(path)):
            name = "standard input" if str(path) == "-" else f"the input {path}"
            raise FlowwardenError(f"writing {output} would overwrite {name}; choose another output path")
    if output.is_file() and is_capture_file(output):
        raise FlowwardenError(
            f"{output} is a capture and will not be overwritten; choose another output path"
        )


def _stat_input_files(path: Path) -> Iterator[os.stat_result]:
    for file in [path, *path.rglob("*")]:
        with suppress(OSError):  # reported when the command reads this input
            yield os.fstat(0) if str(file) == "-" else file.stat()


def is_capture_file(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.peek(32)[:32]
        if header.startswith(_LZ4_MAGIC):  # no module reads LZ4, but it stores the first bytes as literals
            return any(magic in header for magic in _CAPTURE_MAGICS)
        with suppress(EOFError, *DECOMPRESSION_ERRORS):
            return open_decompressed(file).read1(4) in _CAPTURE_MAGICS
        return False
