"""The labels file (`labels.tsv`), which assigns attacks to captures."""

import logging
import os
from collections.abc import Mapping
from functools import cache
from ipaddress import ip_address
from itertools import combinations
from pathlib import Path

from flowwarden.common.errors import FlowwardenError
from flowwarden_trainer.data.captures import Attack, Capture
from flowwarden_trainer.data.delimited import find_header, read_cells
from flowwarden_trainer.data.labels import BENIGN, resolve_label

LABELS_FILE_NAME = "labels.tsv"
_COLUMNS = ("file", "family", "attacker", "victim", "kind")

type LabelRows = dict[Path, list[Attack | None]]
"""The rows of a labels file, by resolved capture path. None is a benign row."""

log = logging.getLogger(__name__)


def find_labels_file(capture_path: Path) -> Path | None:
    """Return the nearest `labels.tsv` above `capture_path`, or else above its symlink target."""
    directories = (*Path(os.path.abspath(capture_path)).parents, *capture_path.resolve().parents)  # noqa: PTH100
    return next(filter(Path.is_file, (directory / LABELS_FILE_NAME for directory in directories)), None)


def label_captures(
    labels_files: Mapping[Path, Path | None], custom_labels: Mapping[str, str]
) -> dict[Path, Capture]:
    """`labels_files` maps each capture path to its labels file. A capture without one is benign."""
    read_rows = cache(lambda labels_file: _read_label_rows(labels_file, custom_labels))
    captures = {}
    for path, labels_file in labels_files.items():
        if labels_file is None:
            log.info(
                "%s has no %s beside or above it, so it counts as benign traffic", path, LABELS_FILE_NAME
            )
        attacks = _get_attacks(path, read_rows(labels_file), labels_file) if labels_file else ()
        captures[path] = Capture(path, attacks)
    return captures


def _get_attacks(path: Path, label_rows: LabelRows, labels_file: Path) -> tuple[Attack, ...]:
    if not (rows := label_rows.get(path.resolve())):
        relative_path = path.resolve().relative_to(labels_file.parent.resolve(), walk_up=True)
        raise FlowwardenError(
            f"{labels_file} has no row for {path}; add one whose file is {relative_path} (relative to the "
            "labels file) and whose family is benign or an attack family"
        )
    attacks = tuple(dict.fromkeys(filter(None, rows)))
    if attacks and None in rows:
        raise FlowwardenError(
            f"{labels_file} labels {path} as both benign and {attacks[0].family}; remove one of the rows"
        )
    for first, second in combinations(attacks, 2):
        if (
            first.family != second.family
            and _is_overlapping(first.attackers, second.attackers)
            and _is_overlapping(first.victims, second.victims)
        ):
            raise FlowwardenError(
                f"{labels_file} labels the same flows of {path} as both {first.family} and {second.family}; "
                "give the rows different attackers or victims, or remove one"
            )
    return attacks


def _is_overlapping(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    return not first or not second or not set(first).isdisjoint(second)


def _read_label_rows(labels_file: Path, custom_labels: Mapping[str, str]) -> LabelRows:
    name = str(labels_file)
    with labels_file.open("rb") as stream:
        header = find_header(stream, name, lambda names: {"file", "family"} <= set(map(str.lower, names)))
        if header is None:
            raise FlowwardenError(
                f"{name} must be UTF-8 text with a header of the columns file, family, attacker and victim"
            )
        records = [record for _, cells in read_cells(stream, header, name) for record in cells.iter_rows()]
    columns = [column.lower() for column in header.names]
    if duplicates := [column for column in _COLUMNS if columns.count(column) > 1]:
        raise FlowwardenError(f"{name} has the column {duplicates[0]} twice; remove one")
    label_rows: LabelRows = {}
    for record in records:
        row = {column: (cell or "").strip() for column, cell in zip(columns, record, strict=True)}
        if not row["file"] and row["family"]:
            raise FlowwardenError(f"{name} has a row with the family {row['family']!r} and no file; add it")
        if row["file"].lower() in ("", "file"):  # an empty row or a repeated header
            continue
        # Only the first of several families is used. `-` is benign, unless the `kind` column has a label.
        label = row["family"].split(",")[0].strip(" -") or row.get("kind", BENIGN * (row["family"] == "-"))
        family, attack = resolve_label(label, name, custom_labels).family, None
        if family != BENIGN:
            attack = Attack(family, *(_parse_addresses(row, role, name) for role in ("attacker", "victim")))
        path = (labels_file.parent / row["file"].replace("\\", "/")).resolve()
        label_rows.setdefault(path, []).append(attack)
    return label_rows


def _parse_addresses(row: dict[str, str], column: str, file_name: str) -> tuple[str, ...]:
    text = row.get(column, "")
    try:
        return () if text == "*" else tuple(str(ip_address(part.strip())) for part in text.split(","))
    except ValueError as error:
        raise FlowwardenError(
            f"{file_name}: the {column} of {row['file']} is {text!r}; give an IP address, or * for any"
        ) from error
