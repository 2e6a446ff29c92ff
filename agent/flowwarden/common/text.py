"""Format values and escape untrusted text for display."""

import sys

_UNIT_SCALES = {
    "µs": [(60e6, "min"), (1e6, "s"), (1e3, "ms")],
    "ms": [(60e3, "min"), (1e3, "s")],
    "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")],
    "bytes/s": [(1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s")],
}
_ASCII_SUBSTITUTES = {"█": "#", "░": "-", "µ": "u"}


def escape_control_characters(text: str) -> str:
    """Prevent terminal escape sequences and forged log lines."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape_csv_formula(cell: str) -> str:
    """Prevent a spreadsheet from evaluating `cell` as a formula."""
    cell = escape_control_characters(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def replace_unencodable(error: UnicodeError) -> tuple[str, int]:
    """Codec error handler: write an ASCII substitute for a character, or else its backslash escape."""
    if not isinstance(error, UnicodeEncodeError):
        raise error
    characters = error.object[error.start : error.end]
    return "".join(_ASCII_SUBSTITUTES.get(char, ascii(char)[1:-1]) for char in characters), error.end


def format_quantity(value: float, unit: str) -> str:
    """Scale `value` to a suitable unit, such as `1.5 s` for 1500000 µs."""
    factor, unit = next((scale for scale in _UNIT_SCALES.get(unit, []) if abs(value) >= scale[0]), (1, unit))
    value /= factor
    return (f"{value:,.0f} {unit}" if abs(value) >= 100 else f"{value:.3g} {unit}").rstrip()


def format_count(count: int, noun: str) -> str:
    """Return text such as `1 hit` or `1,200 hits`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def print_warning(message: str) -> None:
    print(f"flowwarden: warning: {escape_control_characters(message)}", file=sys.stderr)
