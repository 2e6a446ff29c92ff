"""Map each flow meter's column names to the canonical feature names."""

import re
from collections.abc import Sequence

from flowwarden.flows.cic_features import COLUMNS

LABEL_COLUMN = "Label"

_SYNONYMS = {
    "average": "avg",
    "backward": "bwd",
    "blk": "b",
    "bulk": "b",
    "bytes": "byts",
    "count": "cnt",
    "cwr": "cwe",
    "destination": "dst",
    "flags": "flag",
    "forward": "fwd",
    "length": "len",
    "of": "",
    "packet": "pkt",
    "packets": "pkt",
    "pkts": "pkt",
    "segment": "seg",
    "source": "src",
    "total": "tot",
    "totlen": "tot len",
    "variance": "var",
}


def _normalize_name(name: str) -> tuple[str, ...]:
    """Column names differ only in abbreviations, word order, letter case and punctuation."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return tuple(sorted(" ".join(_SYNONYMS.get(word, word) for word in words).split()))


_KNOWN_COLUMNS = {_normalize_name(column): column for column in (*COLUMNS, LABEL_COLUMN)} | {
    _normalize_name("Attack Type"): LABEL_COLUMN
}


def find_column_indices(header: Sequence[str]) -> dict[str, int]:
    """Return the column index of each feature and of the label. Of duplicates, the first is used."""
    indices: dict[str, int] = {}
    for index, name in enumerate(header):
        if column := _KNOWN_COLUMNS.get(_normalize_name(name)):
            indices.setdefault(column, index)
    return indices
