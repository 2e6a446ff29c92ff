"""Find the registered domain of a name, such as `example.co.uk` for `www.example.co.uk`.

The rules are those that `publicsuffixlist` ships. They are held as hashes, so that a lookup makes no Python
object, and are loaded at the first lookup.
"""

from pathlib import Path

import cython
import numpy as np
from cython.cimports.flowwarden.schema.records import BytePointer, Int64View

DOT = cython.declare(cython.int, 46)
HASH_MULTIPLIER = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)
# A cell of the table is a suffix's hash, whose low bits are replaced by the kinds of rule that it has.
EXACT = cython.declare(cython.int, 1)
WILDCARD = cython.declare(cython.int, 2)
EXCEPTION = cython.declare(cython.int, 4)
TOP_LEVEL = cython.declare(cython.int, 8)
RULE_BITS = cython.declare(cython.longlong, 15)
MAX_RULE_LABELS = cython.declare(cython.int, 8)

cells = cython.declare(Int64View)
cell_count = cython.declare(cython.int, 0)


def get_registered_domain(name: str) -> str | None:
    """Return None if `name` is a public suffix or a single label."""
    encoded: bytes = name.lower().removesuffix(".").encode()
    offset = find_registered_offset(encoded, len(encoded))
    return encoded[offset:].decode() if offset >= 0 else None


def hash_domain(name: str) -> int:
    """Return what `hash_name` returns for the same name."""
    encoded: bytes = name.encode()
    return hash_name(encoded, len(encoded))


@cython.cfunc
@cython.exceptval(-2, check=False)
def find_registered_offset(name: BytePointer, length: cython.int) -> cython.int:
    if not cell_count:
        load_rules()
    state: cython.ulonglong = 0
    offset: cython.int = -1
    label_count: cython.int = 0
    suffix_label_count: cython.int = 1
    position: cython.int
    for position in range(length - 1, -1, -1):
        state = mix_byte(state, name[position])
        if position and name[position - 1] != DOT:
            continue
        label_count += 1
        rules: cython.longlong = cells[find_cell(state)] & RULE_BITS
        if rules & EXCEPTION:
            return position
        if rules & (EXACT | WILDCARD):
            suffix_label_count, offset = label_count + (1 if rules & WILDCARD else 0), -1
        elif label_count == suffix_label_count + 1:
            offset = position
        if label_count > MAX_RULE_LABELS:
            break
    return offset


@cython.cfunc
@cython.exceptval(-1, check=False)
def has_public_top_level(name: BytePointer, length: cython.int) -> cython.bint:
    if not cell_count:
        load_rules()
    return bool(cells[find_cell(hash_last_label(name, length))] & TOP_LEVEL)


@cython.cfunc
@cython.exceptval(check=False)
def hash_last_label(name: BytePointer, length: cython.int) -> cython.ulonglong:
    offset: cython.int = length
    while offset and name[offset - 1] != DOT:
        offset -= 1
    return hash_name(name + offset, length - offset)


@cython.cfunc
@cython.exceptval(check=False)
def hash_name(name: BytePointer, length: cython.int) -> cython.ulonglong:
    state: cython.ulonglong = 0
    position: cython.int
    for position in range(length - 1, -1, -1):
        state = mix_byte(state, name[position])
    return state | 1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def mix_byte(state: cython.ulonglong, byte: cython.int) -> cython.ulonglong:
    return (state ^ state >> 32 ^ byte) * HASH_MULTIPLIER


@cython.cfunc
@cython.exceptval(-1, check=False)
def find_cell(name_hash: cython.ulonglong) -> cython.int:
    """Return the index of the cell for `name_hash`, or of the empty cell where it belongs."""
    index: cython.int = (name_hash >> 40) & (cell_count - 1)
    while cells[index] and (cells[index] ^ cython.cast(cython.longlong, name_hash)) & ~RULE_BITS:
        index = (index + 1) & (cell_count - 1)
    return index


def load_rules() -> None:
    from publicsuffixlist import PSLFILE

    global cells, cell_count
    content = Path(PSLFILE).read_bytes()
    cell_count = (
        1 << content.count(b"\n").bit_length()
    )  # more cells than lines, a third of which are no rules
    cells = np.zeros(cell_count, np.longlong)
    for line in content.splitlines():
        if not line or line.startswith(b"//"):
            continue
        suffix: bytes = line.lstrip(b"!*.").rstrip()
        suffix = suffix if suffix.isascii() else _encode_labels(suffix.decode())
        rule: cython.int = (
            EXCEPTION if line.startswith(b"!") else WILDCARD if line.startswith(b"*") else EXACT
        )
        add_rule(hash_name(suffix, len(suffix)), rule)
        add_rule(hash_last_label(suffix, len(suffix)), TOP_LEVEL)


def _encode_labels(suffix: str) -> bytes:
    """The list is already normalized, and the `idna` codec is slow."""
    labels = suffix.split(".")
    return b".".join(
        [each.encode() if each.isascii() else b"xn--" + each.encode("punycode") for each in labels]
    )


@cython.cfunc
def add_rule(name_hash: cython.ulonglong, rule: cython.int) -> cython.void:
    cells[find_cell(name_hash)] |= cython.cast(cython.longlong, name_hash) & ~RULE_BITS | rule
