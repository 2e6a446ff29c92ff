"""Parse delimited text with any common separator, title rows above the header, and empty rows."""

import csv
from collections.abc import Callable, Iterator, Sequence
from typing import IO, NamedTuple

import polars as pl

from flowwarden.common.errors import FlowwardenError

BLOCK_BYTES = 8 << 20
"""Small enough for the allocator to reuse, since page faults cost as much as parsing."""
MAX_LINE_BYTES = 1 << 16
_MAX_HEADER_LINE = 50
_MISSING_VALUES = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-", "?")


class Header(NamedTuple):
    names: list[str]
    separator: str
    line_number: int


def find_header(stream: IO[bytes], file_name: str, is_header: Callable[[list[str]], bool]) -> Header | None:
    """Read up to the end of the header line."""
    for line_number in range(1, _MAX_HEADER_LINE):
        text, _, remainder = (
            stream.readline(MAX_LINE_BYTES).decode("utf-8-sig", errors="replace").partition("\r")
        )
        for separator in ",;\t|":
            names = [cell.strip() for row in csv.reader([text], delimiter=separator) for cell in row]
            if is_header(names):
                if remainder.strip():
                    raise FlowwardenError(
                        f"{file_name} ends its lines with CR alone; save it with LF or CRLF"
                    )
                return Header(names, separator, line_number)
    return None


def read_cells(
    stream: IO[bytes], header: Header, file_name: str, numeric_indices: Sequence[int] = ()
) -> Iterator[tuple[bytes, pl.DataFrame]]:
    """Yield each block and its cells. Columns are named by index; `numeric_indices` are parsed."""
    line_number = header.line_number + 1
    while block := stream.read(BLOCK_BYTES) + stream.readline(MAX_LINE_BYTES):
        try:
            cells = _parse_block(block, header, numeric_indices)
        except pl.exceptions.PolarsError:
            cells = _parse_numbers(
                parse_as_text(block, header, file_name),
                header,
                numeric_indices,
                f"{file_name}, line",
                line_number,
            )
        line_number += len(cells)
        yield block, cells


def parse_as_text(block: bytes, header: Header, file_name: str) -> pl.DataFrame:
    try:
        return _parse_block(block, header, ())
    except pl.exceptions.PolarsError as error:
        raise FlowwardenError(
            f"{file_name} has a row that does not fit its {len(header.names)} columns "
            f"({str(error).splitlines()[0][:120]}); correct or remove that row"
        ) from error


def _parse_block(block: bytes, header: Header, numeric_indices: Sequence[int]) -> pl.DataFrame:
    # The extra column receives the empty cell after a trailing separator.
    schema = {str(i): pl.Float64 if i in numeric_indices else pl.String for i in range(len(header.names) + 1)}
    header_line = header.separator.join(schema).encode() + b"\n"
    cells = pl.read_csv(header_line + block, separator=header.separator, schema=schema, encoding="utf8-lossy")
    if (cells.drop_in_place(str(len(header.names))).str.strip_chars() != "").any():
        raise pl.exceptions.ComputeError("it has more cells")
    return cells


def _parse_numbers(
    cells: pl.DataFrame,
    header: Header,
    numeric_indices: Sequence[int],
    error_prefix: str,
    first_line_number: int,
) -> pl.DataFrame:
    """The slow path, for a block with repeated headers, decimal commas or missing-value markers."""
    columns, last_column = [str(index) for index in numeric_indices], str(max(numeric_indices))
    is_header = cells[last_column].str.strip_chars().eq_missing(header.names[max(numeric_indices)])
    cells = cells.select(pl.when(~is_header).then(pl.all()))
    numbers = cells.select(pl.col(columns).cast(pl.Float64, strict=False))
    unparsed_columns = [
        column for column in columns if numbers[column].null_count() > cells[column].null_count()
    ]
    # A comma is a decimal separator only if no number has a point; otherwise it may separate thousands.
    has_decimal_comma = unparsed_columns and not any(
        cells[column].str.contains(".", literal=True).any() for column in columns
    )
    for column in unparsed_columns:
        text = cells[column].str.strip_chars().str.replace("∞", "inf", literal=True)
        parsed = (text.str.replace(",", ".", literal=True) if has_decimal_comma else text).cast(
            pl.Float64, strict=False
        )
        is_invalid = parsed.is_null() & ~text.str.to_lowercase().is_in(_MISSING_VALUES)
        if is_invalid.any():
            row_index = is_invalid.arg_true()[0]
            raise FlowwardenError(
                f"{error_prefix} {first_line_number + row_index}: {text[row_index][:40]!r} in column "
                f"{header.names[int(column)]!r} is not a plain number; write it as 1234.5"
            )
        numbers = numbers.with_columns(parsed)
    return cells.with_columns(numbers)
