import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The directory of third-party data beside the checkout."""
    if not (SHARED_DIRECTORY / "data").is_dir():
        pytest.skip("no third-party data beside the checkout")
    return SHARED_DIRECTORY


@pytest.fixture(scope="session")
def flowwarden():
    """Run the sensor's command line, and return the finished process."""

    def run_command(*arguments, **options):
        command = [sys.executable, "-m", "flowwarden", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)

    return run_command
