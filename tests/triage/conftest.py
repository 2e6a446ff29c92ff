import shlex

import pytest

from flowwarden.cli import COMMANDS
from flowwarden.cli.dispatch import dispatch_command
from flowwarden.outputs.eve import encode_record
from flowwarden.storage.database import open_database
from flowwarden.storage.incident_store import save_incidents
from flowwarden.triage.incident_filter import ALL_STATUSES, IncidentFilter
from flowwarden.triage.incidents import list_incidents
from triage.snapshots import build_snapshot


@pytest.fixture
def state_dir(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def connection(state_dir):
    with open_database(state_dir, create=True) as connection:
        yield connection


@pytest.fixture
def save_incident(connection, state_dir):
    """Write an incident to the log and the store, as the daemon does."""

    def save_snapshot(number, *, is_stored=True, **fields):
        snapshot = build_snapshot(number, **fields)
        with (state_dir / "eve.json").open("a") as log:
            log.write(encode_record(snapshot.alert))
        save_incidents(connection, [snapshot] * is_stored)
        return snapshot

    return save_snapshot


@pytest.fixture
def get_statuses(connection):
    def map_numbers_to_statuses():
        page = list_incidents(connection, IncidentFilter(statuses=ALL_STATUSES))
        return {incident.flow_id >> 20: incident.status for incident in page.incidents}

    return map_numbers_to_statuses


@pytest.fixture
def run_command(state_dir, capsys):
    """Return the standard output or, with `is_error`, the error message."""

    def run_and_capture(command, *arguments, is_error=False):
        arguments = [*shlex.split(command), *map(str, arguments), "--state-dir", str(state_dir)]
        try:
            status = dispatch_command("flowwarden", "flowwarden.cli", COMMANDS, arguments)
        except SystemExit as error:
            status = error.code
        output, error_output = capsys.readouterr()
        assert bool(status) == is_error, error_output
        return error_output if is_error else output

    return run_and_capture
