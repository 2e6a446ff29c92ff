import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.schema.incident_ids import FULL_ID_LENGTH, format_incident_id, parse_id_prefix
from flowwarden.storage import incident_changes
from flowwarden.storage.database import open_database, write_transaction
from flowwarden.storage.incident_changes import get_cursor, read_changes
from flowwarden.storage.incident_store import count_unacknowledged, load_open_incidents, prune_incidents
from flowwarden.triage.actions import acknowledge_incidents, label_incident
from flowwarden.triage.incidents import IncidentNotFoundError, find_incident
from flowwarden.triage.mutes import mute_incident
from triage.snapshots import NOW_US, get_id


def list_changes(connection, after_sequence=0):
    return [
        (each.incident_id >> 20, each.kind, each.severity)
        for each in read_changes(connection, after_sequence)
    ]


def test_only_open_incidents_are_loaded_and_they_are_unchanged(connection, save_incident):
    snapshot = save_incident(1, minutes_ago=29, confidence="0.5")
    save_incident(2, minutes_ago=31)
    assert load_open_incidents(connection, NOW_US) == [snapshot]


def test_an_acknowledgement_lasts_until_the_incident_worsens(connection, save_incident, get_statuses):
    save_incident(1, severity=3)
    label_incident(connection, get_id(1), "scan")
    save_incident(1, severity=3)
    assert get_statuses() == {1: "acknowledged"} and count_unacknowledged(connection) == {}
    save_incident(1, severity=2)
    assert get_statuses() == {1: "new"} and count_unacknowledged(connection) == {"medium": {"brute-force": 1}}
    assert find_incident(connection, get_id(1)).label == "scan"


def test_each_opening_and_worsening_is_one_change(connection, save_incident, state_dir):
    for number, severity in [(1, 3), (1, 3), (2, 2), (1, 1), (1, 2), (1, 1)]:
        save_incident(number, severity=severity)
    with open_database(state_dir) as reader:
        assert list_changes(reader) == [(1, "opened", 3), (2, "opened", 2), (1, "worsened", 1)]
        assert list_changes(reader, 2) == [(1, "worsened", 1)]


def test_a_rolled_back_incident_leaves_no_change(connection, save_incident):
    with pytest.raises(OSError), write_transaction(connection):
        save_incident(1)
        raise OSError
    assert get_cursor(connection).sequence == 0


def test_a_muted_incident_is_logged_only_once_the_mute_no_longer_matches(connection, save_incident):
    save_incident(1, severity=1)
    mute_incident(connection, get_id(1))
    save_incident(2)
    save_incident(2, severity=1)
    assert list_changes(connection) == []
    save_incident(2, severity=1, sources=("10.0.0.5", "10.0.0.6"))
    assert list_changes(connection) == [(2, "opened", 1)]


def test_the_changes_are_bounded(connection, save_incident, monkeypatch):
    monkeypatch.setattr(incident_changes, "MAX_CHANGES", 3)
    for number in range(1, 9):
        save_incident(number)
    assert [change.sequence for change in read_changes(connection, 0)] == [6, 7, 8]


def test_retention_drops_the_mildest_and_oldest_first(connection, save_incident, get_statuses):
    severities_and_ages = [(4, 900), (4, 60), (3, 999), (1, 999), (1, 60), (4, 0), (4, 999)]
    for number, (severity, minutes_ago) in enumerate(severities_and_ages, 1):
        save_incident(number, severity=severity, minutes_ago=minutes_ago)
    label_incident(connection, get_id(7), "scan")
    assert prune_incidents(connection, NOW_US) == 0
    for number in range(1, 8):
        assert prune_incidents(connection, NOW_US, max_count=7 - number) == 1
        assert set(get_statuses()) == set(range(number + 1, 8))
    for table in ("incident_snapshots", "incident_resume_states", "incident_addresses"):
        assert connection.execute(f"SELECT * FROM {table}").fetchall() == []


def test_the_addresses_of_an_incident_are_bounded(connection, save_incident):
    for update in range(20):
        save_incident(1, targets=[f"192.0.{update}.{host}" for host in range(64)])
    assert connection.execute("SELECT count(*) FROM incident_addresses").fetchone()[0] < 400


@given(st.integers(0, 2**51 - 1), st.integers(4, FULL_ID_LENGTH))
def test_every_prefix_covers_its_flow_id(flow_id, length):
    first, last = parse_id_prefix(format_incident_id(flow_id, length).upper())
    assert first <= flow_id <= last and last - first + 1 == 16 ** (FULL_ID_LENGTH - length)


def test_colliding_short_ids_are_lengthened(connection, save_incident):
    flow_ids = {"1234567890": 0x1234567890ABC, "123456789f": 0x123456789FABC, "1234abcd": 0x1234ABCD00000}
    for flow_id in flow_ids.values():
        save_incident(0, flow_id=flow_id)
    for short_id, flow_id in flow_ids.items():
        assert find_incident(connection, short_id).flow_id == flow_id
        assert find_incident(connection, str(flow_id)).id == short_id
    assert find_incident(connection, "1234a").id == "1234abcd"
    with pytest.raises(IncidentNotFoundError, match=r"(?s)ambiguous.*1234567890.*123456789f"):
        find_incident(connection, "12345678")


def test_one_wrong_id_acknowledges_nothing(connection, save_incident, get_statuses):
    save_incident(1)
    with pytest.raises(IncidentNotFoundError):
        acknowledge_incidents(connection, [get_id(1), get_id(2)])
    assert get_statuses() == {1: "new"}


def test_a_damaged_snapshot_is_reported(connection, save_incident, run_command):
    save_incident(1)
    connection.execute("UPDATE incident_snapshots SET record = x'00'")
    assert "is damaged" in run_command("incidents", is_error=True)
