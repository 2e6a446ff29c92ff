"""Apply import-linter's contracts to Cython's imports, which it cannot see."""

import re
import tomllib
from fnmatch import fnmatchcase
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
CONTRACTS = {
    contract["type"]: contract
    for contract in tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
}
LAYER_INDEXES = {
    package.strip(): index
    for index, layer in enumerate(CONTRACTS["layers"]["layers"])
    for package in layer.split("|")
}
IMPORT_STATEMENT = re.compile(r"^ *(?:from +(\S+) +)?c?import +(\([^)]*\)|.*)", re.MULTILINE)
CIMPORTS_PREFIX = "cython.cimports."


def list_cimports(path, source):
    """Return the full name of each sensor module or member that `source`, at `path`, cimports."""
    names = []
    for module, members in IMPORT_STATEMENT.findall(re.sub(r"#.*", "", source)):
        module = resolve_name(module, ".".join(path.parent.parts))
        for member in re.findall(r"([\w.*]+)(?: +as +\w+)?", members):
            name = f"{module}.{member}" if module else member
            if path.suffix == ".pxd" or name.startswith(CIMPORTS_PREFIX):
                names.append(name.removeprefix(CIMPORTS_PREFIX))
    return [name for name in names if name.startswith("flowwarden.")]


def is_allowed(importer, imported):
    importer_parts, imported_parts = importer.split("."), imported.split(".")
    if importer_parts[1] != imported_parts[1]:
        return LAYER_INDEXES[importer_parts[1]] < LAYER_INDEXES[imported_parts[1]]
    independence = CONTRACTS["independence"]
    is_independent = any(fnmatchcase(imported, pattern) for pattern in independence["modules"])
    if not is_independent or importer_parts[2] == imported_parts[2]:
        return True
    return any(
        fnmatchcase(f"{importer} -> {imported}", pattern) for pattern in independence["ignored_imports"]
    )


def find_violations(path, source):
    importer = ".".join(path.with_suffix("").parts)
    return [name for name in list_cimports(path, source) if not is_allowed(importer, name)]


@pytest.mark.parametrize("suffix", [".py", ".pxd"])
def test_cimports_follow_the_contracts(suffix):
    paths = (ROOT / "agent/flowwarden").rglob(f"*{suffix}")
    sources = {path.relative_to(ROOT / "agent"): path.read_text() for path in paths}
    assert any(list_cimports(path, source) for path, source in sources.items())
    assert [(path, name) for path, source in sources.items() for name in find_violations(path, source)] == []


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("decode/ip_layer.py", "from cython.cimports.flowwarden.flows.table import (\n    FlowTable,\n)"),
        ("decode/ip_layer.py", "from cython.cimports.flowwarden import flows"),
        ("decode/ip_layer.py", "import cython.cimports.flowwarden.flows.table as table"),
        ("schema/records.pxd", "from flowwarden.containers.hash_index cimport HashIndex"),
        ("schema/records.pxd", "cimport cython, flowwarden.containers.hash_index"),
        ("schema/records.pxd", "from ..containers cimport hash_index"),
        ("capture/wall_clock.pxd", "from flowwarden.flows.batch_buffer cimport BatchBuffer"),
        ("flows/table.py", "from cython.cimports.flowwarden.capture.wall_clock import WallClock"),
        ("detectors/flood.py", "from cython.cimports.flowwarden.detectors.port_scan import PortScanDetector"),
        ("detectors/core/probe_tracker.pxd", "from flowwarden.detectors.flood cimport FloodDetector"),
    ],
)
def test_an_import_from_a_higher_layer_a_sibling_or_another_detector_is_a_violation(path, source):
    assert len(find_violations(Path("flowwarden", path), source)) == 1
