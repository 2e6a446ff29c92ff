"""Paths of the data files that are installed with the package."""

from pathlib import Path

# In a checkout, the entries of this directory are links to the repository's top-level directories.
_DATA_DIRECTORY = Path(__file__).parents[1] / "data"

DEFAULT_BUNDLE = _DATA_DIRECTORY / "default_bundle"
PROFILES = _DATA_DIRECTORY / "profiles"
SYSTEMD_FILES = _DATA_DIRECTORY / "systemd"
LOGROTATE_FILES = _DATA_DIRECTORY / "logrotate"
DEMO_CAPTURE = _DATA_DIRECTORY / "demo.pcap.gz"
