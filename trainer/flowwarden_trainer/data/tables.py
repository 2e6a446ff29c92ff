"""Read flow rows from CSV and Parquet files, a block at a time."""

import bz2
import gzip
import logging
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from flowwarden.common.errors import FlowwardenError
from flowwarden.flows.cic_features import COLUMNS, FEATURE_SCHEMA
from flowwarden.schema.arrays import Values
from flowwarden.schema.protocols import TCP, UDP
from flowwarden_trainer.data.column_names import LABEL_COLUMN, find_column_indices
from flowwarden_trainer.data.delimited import find_header, parse_as_text, read_cells
from flowwarden_trainer.data.feature_schemas import detect_feature_schema
from flowwarden_trainer.data.rows import COLUMN_INDEX, Batch, Source, make_column_getter

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_PARQUET_BATCH_ROWS = 100_000
_PROGRESS_INTERVAL_ROWS = 2_000_000
_DECOMPRESSION_ERRORS = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)

Blocks = Iterable[tuple[pl.DataFrame, pl.DataFrame | None]]
"""Each block's parsed cells, and its raw cells if `keep_cells` is set."""

log = logging.getLogger(__name__)


def read_tables(path: Path, keep_cells: bool = False) -> Iterator[Source]:
    """Yield a file's rows, or those of each CSV file in a ZIP archive."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            yield _read_parquet(path, keep_cells)
        elif suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                for member in sorted(archive.namelist()):
                    if member.lower().endswith(".csv") and not Path(member).name.startswith("."):
                        with archive.open(member) as stream:
                            yield _read_csv(stream, f"{path}/{member}", keep_cells)
                    elif not member.endswith("/"):
                        log.warning("skipping %s/%s: only .csv files are read from an archive", path, member)
        else:
            with OPENERS.get(suffix, open)(path, "rb") as stream:
                yield _read_csv(stream, str(path), keep_cells)
    except (*_DECOMPRESSION_ERRORS, pl.exceptions.PolarsError) as error:
        raise FlowwardenError(f"{path} cannot be read: {str(error).splitlines()[0][:200]}") from error


def _read_csv(stream: IO[bytes], name: str, keep_cells: bool) -> Source:
    header = find_header(stream, name, lambda names: len(find_column_indices(names)) >= 3)
    if header is None:
        raise FlowwardenError(
            f"{name} has no header with flow columns such as 'Flow Duration'; "
            "give CSV in UTF-8 (plain, .gz, .bz2, .xz or .zip), Parquet or a capture"
        )
    numeric_indices = [
        index for column, index in find_column_indices(header.names).items() if column != LABEL_COLUMN
    ]
    blocks = (
        (cells, parse_as_text(block, header, name) if keep_cells else None)
        for block, cells in read_cells(stream, header, name, numeric_indices)
    )
    return _build_source(name, header.names, blocks)


def _read_parquet(path: Path, keep_cells: bool) -> Source:
    frame = pl.scan_parquet(path, glob=False)
    names = frame.collect_schema().names()

    def read_blocks() -> Blocks:
        for cells in frame.collect_batches(chunk_size=_PARQUET_BATCH_ROWS):
            # A header that was repeated in a CSV file survives its conversion, and makes every column text.
            is_header = cells[names[-1]].cast(pl.String).str.strip_chars().eq_missing(names[-1].strip())
            yield cells.filter(~is_header), cells.filter(~is_header) if keep_cells else None

    return _build_source(str(path), names, read_blocks())


def _build_source(name: str, header: Sequence[str], blocks: Blocks) -> Source:
    column_indices = find_column_indices(header)
    batches, present_columns, row_count = [], set(column_indices) & {LABEL_COLUMN}, 0
    for cells, raw_cells in blocks:
        batch = _build_batch(cells, column_indices, raw_cells, header)
        empty_columns = column_indices.keys() - present_columns
        present_columns |= {
            column for column in empty_columns if not np.isnan(batch.table[:, COLUMN_INDEX[column]]).all()
        }
        batches += [batch] if len(batch.table) else []
        previous_row_count, row_count = row_count, row_count + len(batch.table)
        if row_count // _PROGRESS_INTERVAL_ROWS > previous_row_count // _PROGRESS_INTERVAL_ROWS:
            log.info("%s: %d rows so far", name, row_count)
    if not batches:
        raise FlowwardenError(f"{name} contains no flow rows")
    feature_schema = detect_feature_schema(header, make_column_getter(batches[0].table))
    derivations = _get_derivations(present_columns) if feature_schema == FEATURE_SCHEMA else {}
    for batch in batches:
        for column, derive in derivations.items():
            batch.table[:, COLUMN_INDEX[column]] = derive(batch.table)
    return Source(name, batches, frozenset(present_columns | derivations.keys()), feature_schema)


def _build_batch(
    cells: pl.DataFrame, column_indices: dict[str, int], raw_cells: pl.DataFrame | None, header: Sequence[str]
) -> Batch:
    def select_column(column: str) -> pl.Expr:
        return pl.nth(column_indices[column]) if column in column_indices else pl.repeat(None, pl.len())

    numbers = cells.select(
        select_column(column).cast(pl.Float64).cast(pl.Float32).alias(column) for column in COLUMNS
    )
    table = numbers.to_numpy(writable=True)
    np.copyto(table, np.nan, where=~np.isfinite(table))
    labels = cells.select(
        select_column(LABEL_COLUMN).cast(pl.String).str.strip_chars().fill_null("")
    ).to_series()
    if raw_cells is not None:
        raw_cells.columns = _deduplicate_names(header)
    if not (is_non_empty := ~np.isnan(table).all(axis=1)).all():
        table, labels = np.asfortranarray(table[is_non_empty]), labels.filter(is_non_empty)
        raw_cells = None if raw_cells is None else raw_cells.filter(is_non_empty)
    return Batch(table, labels.cast(pl.Categorical), raw_cells)


def _deduplicate_names(names: Sequence[str]) -> list[str]:
    return [f"{name}.{i}" if name in names[:i] else name for i, name in enumerate(names)]


def _get_derivations(present_columns: set[str]) -> dict[str, Callable[[Values], Values]]:
    """The 2017 files lack the protocol, and in some copies the rounding of flow rates leaks the label."""
    derivations: dict[str, Callable[[Values], Values]] = {}
    if "Protocol" not in present_columns and {"Init Fwd Win Byts", "Dst Port"} <= present_columns:
        derivations["Protocol"] = _infer_protocol
    for rate, total_prefix in (("Flow Byts/s", "TotLen"), ("Flow Pkts/s", "Tot")):
        if {"Flow Duration", f"{total_prefix} Fwd Pkts", f"{total_prefix} Bwd Pkts"} <= present_columns:
            derivations[rate] = _make_rate_function(total_prefix)
    return derivations


def _infer_protocol(table: Values) -> Values:
    columns = make_column_getter(table)
    return np.select([columns("Init Fwd Win Byts") >= 0, columns("Dst Port") > 0], [TCP, UDP], 0)


def _make_rate_function(total_prefix: str) -> Callable[[Values], Values]:
    def compute_rate(table: Values) -> Values:
        columns = make_column_getter(table)
        total, duration = (
            columns(f"{total_prefix} Fwd Pkts") + columns(f"{total_prefix} Bwd Pkts"),
            columns("Flow Duration"),
        )
        return np.where(duration <= 0, 0, total.astype(float) * 1e6 / np.maximum(duration, 1))

    return compute_rate
