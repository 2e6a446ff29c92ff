import re
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest


@pytest.fixture(scope="session")
def demo_state_dir(flowwarden, tmp_path_factory):
    state_dir = tmp_path_factory.mktemp("demo")
    flowwarden("demo", "--save", state_dir, check=True)
    return state_dir


@pytest.fixture
def state_dir(demo_state_dir, tmp_path):
    return shutil.copytree(demo_state_dir, tmp_path / "state")


@pytest.fixture
def start_server():
    """A function that starts `flowwarden web`, and returns the login links that it prints."""
    with ExitStack() as stack:

        def start_process(*arguments, command_prefix=()):
            command = [*command_prefix, sys.executable, "-m", "flowwarden", "web", "--port", "0", *arguments]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            links = []
            for line in process.stdout:
                links += re.findall(r"https?://\S+", line)
                if line.startswith("Serving"):
                    return links
            pytest.fail("the server did not start")

        yield start_process
