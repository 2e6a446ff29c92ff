"""Commands work, or fail with one line, whatever the state and encoding of the standard streams."""

import os
import subprocess
import sys

import pytest

from flowwarden.common.resources import DEMO_CAPTURE


def run_in_shell(command, **options):
    arguments = ["sh", "-c", f'"$0" -m flowwarden {command}', sys.executable, DEMO_CAPTURE]
    return subprocess.run(arguments, capture_output=True, timeout=120, **options)


@pytest.mark.parametrize(
    ("command", "expected_error"),
    [
        ("analyze - <&-", "standard input: Bad file descriptor"),
        ("demo >&-", "standard output: Bad file descriptor"),
        ('flows "$1" >&-', "standard output: Bad file descriptor"),
        ("--help >&-", "standard output: Bad file descriptor"),
        ("settings >/dev/full", "standard output: No space left on device"),
    ],
)
def test_an_unusable_stream_is_reported(command, expected_error):
    result = run_in_shell(command, env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert (result.returncode, result.stderr.decode()) == (1, f"flowwarden: {expected_error}\n")


def test_unused_streams_may_be_closed(tmp_path):
    assert run_in_shell('flows "$1" -o flows.csv <&- >&- 2>&-', cwd=tmp_path).returncode == 0
    assert (tmp_path / "flows.csv").read_bytes() == run_in_shell('flows "$1"').stdout


def test_errors_do_not_go_to_stdout_when_stderr_is_closed():
    result = run_in_shell("analyze missing 2>&-")
    assert (result.returncode, result.stdout) == (1, b"")


@pytest.mark.parametrize("encoding", ["latin-1", "ascii"])
def test_bars_are_ascii_where_the_encoding_has_no_blocks(encoding):
    result = run_in_shell("demo", env=os.environ | {"PYTHONIOENCODING": encoding})
    assert (result.returncode, result.stderr) == (0, b"")
    assert b"#" * 10 in result.stdout and b"\\" not in result.stdout


def test_a_double_dash_may_precede_the_command():
    result = run_in_shell("-- demo --json")
    assert result.returncode == 0 and result.stdout.startswith(b'{"timestamp"')
