"""The files of a report."""

from pathlib import Path
from typing import Any

import msgspec

from flowwarden.common.atomic_write import write_atomically

JSON_REPORT, HTML_REPORT = "report.json", "report.html"


def list_report_paths(directory: Path) -> list[Path]:
    return [directory / JSON_REPORT, directory / HTML_REPORT]


def write_report(directory: Path, results: dict[str, Any], html: str) -> Path:
    """Return the path of the HTML report."""
    directory.mkdir(parents=True, exist_ok=True)
    write_atomically(directory / JSON_REPORT, msgspec.json.encode(results) + b"\n")
    write_atomically(directory / HTML_REPORT, html.encode())
    return directory / HTML_REPORT
