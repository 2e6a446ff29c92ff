import msgspec
import pytest

from flowwarden.common.errors import FlowwardenError
from flowwarden.common.time_units import HOUR_US
from flowwarden.storage.device_store import save_devices
from flowwarden.storage.incident_changes import read_changes
from flowwarden.storage.incident_store import load_accepted_behaviours, prune_incidents, record_device_merge
from flowwarden.triage import mutes
from flowwarden.triage.actions import label_incident
from flowwarden.triage.guides import Identity
from flowwarden.triage.incidents import find_incident
from flowwarden.triage.mutes import list_mutes, mute_incident, remove_mutes
from sensor_runner import analyze_packets
from traffic import IPV4, build_port_scan
from triage.snapshots import NOW_US, build_device, get_id

MAC = "02:00:00:00:00:01"
LOCAL_TARGET = {"device_id": "a", "target_device": "nas", "target_device_id": "b", "targets": ["10.0.0.9"]}
VARIANTS = {
    Identity.NONE: {},
    Identity.SOURCE: {"sources": ["10.0.0.6"]},
    Identity.DESTINATION: {"targets": ["192.0.2.2"]},
    Identity.SERVICE: {"port": 23},
    Identity.SIGNATURE: {"offset": 34},
}


def move_clock(connection, hours):
    connection.execute("UPDATE mutes SET expires_us = expires_us - ?", (hours * HOUR_US,))


@pytest.mark.parametrize("ignored", VARIANTS)
def test_a_mute_widens_only_as_asked(connection, save_incident, get_statuses, ignored):
    for number, fields in enumerate(VARIANTS.values(), 1):
        save_incident(number, **fields)
    mute_incident(connection, get_id(1), ignored=ignored)
    for number, fields in enumerate(VARIANTS.values(), 6):
        save_incident(number, **fields)
        save_incident(number, **fields)  # an update is not another hit
    expected = ["muted" if part in (Identity.NONE, ignored) else "new" for part in VARIANTS] * 2
    assert get_statuses() == dict(enumerate(expected, 1))
    assert list_mutes(connection)[0].mute.hit_count == expected.count("muted")
    remove_mutes(connection, "m1")
    assert set(get_statuses().values()) == {"new"}


@pytest.mark.parametrize(
    ("original", "repeat", "is_muted"),
    [
        ({"device_id": "a"}, {"sources": ["10.0.0.99"]}, True),
        ({"device_id": "a"}, {"device_id": "b"}, False),
        ({"device_id": "a"}, {"device_role": "target"}, False),
        ({"domain": "a.example"}, {"targets": ["192.0.2.99"]}, True),
        ({"domain": "a.example"}, {"domain": "b.example"}, False),
        (LOCAL_TARGET, {"targets": ["10.0.0.99"], "domain": "nas.lan"}, True),
        (LOCAL_TARGET, {"target_device_id": "c"}, False),
        (LOCAL_TARGET | {"summary": "A tunnel.", "domain": "a.example"}, {"domain": "b.example"}, False),
        ({"severity": 3}, {"severity": 2}, True),
        ({"severity": 3}, {"severity": 1}, False),
        ({"severity": 1}, {"severity": 2}, True),
        ({"mac": MAC}, {"mac": "02:00:00:00:00:02"}, False),
        ({"offset": 1}, {"port": 999}, True),
        ({"offset": 1}, {"targets": ["192.0.2.1", "192.0.2.2"]}, False),
        ({"offset": 1, "targets": ["192.0.2.1", "192.0.2.2"]}, {"targets": ["192.0.2.9"]}, True),
        ({"offset": 2}, {"targets": ["192.0.2.9"]}, True),
        ({"offset": 2}, {"port": 445}, False),
        ({"sources": ["10.0.0.5", "10.0.0.6"]}, {"sources": ["10.0.0.7"]}, False),
    ],
)
def test_what_counts_as_a_repeat(connection, save_incident, get_statuses, original, repeat, is_muted):
    save_incident(1, **original)
    mute_incident(connection, get_id(1))
    save_incident(2, **original | repeat)
    assert get_statuses() == {1: "muted", 2: "muted" if is_muted else "new"}


def test_after_expiry_only_new_activity_needs_attention(connection, save_incident, get_statuses):
    save_incident(1)
    save_incident(2)
    mute_incident(connection, get_id(1), duration_us=HOUR_US)
    assert get_statuses() == {1: "muted", 2: "muted"}
    move_clock(connection, 2)
    save_incident(2)
    save_incident(3)
    expected = {1: "acknowledged", 2: "new", 3: "new"}
    assert get_statuses() == expected and list_mutes(connection)[0].is_expired
    move_clock(connection, 7 * 24)
    prune_incidents(connection, NOW_US)
    assert get_statuses() == expected and list_mutes(connection) == []


def test_overlapping_mutes_take_over_from_each_other(connection, save_incident, get_statuses):
    save_incident(1)
    mute_incident(connection, get_id(1), duration_us=HOUR_US)
    mute_incident(connection, get_id(1), duration_us=9 * HOUR_US, ignored=Identity.SOURCE)
    mute_incident(connection, get_id(1), ignored=Identity.SERVICE)
    move_clock(connection, 2)
    remove_mutes(connection, "m3")
    assert find_incident(connection, get_id(1)).mute_id == 2
    assert [mute.id for mute in remove_mutes(connection, get_id(1))] == ["m2"]
    assert get_statuses() == {1: "new"}


def test_muting_again_renews_the_mute(connection, save_incident):
    save_incident(1)
    mute_incident(connection, get_id(1), duration_us=HOUR_US, reason="backup")
    mute_incident(connection, get_id(1))
    assert [(each.reason, each.mute.expires_us, each.mute.hit_count) for each in list_mutes(connection)] == [
        ("backup", None, 1)
    ]


def test_mutes_and_incidents_follow_merges(connection, save_incident, get_statuses):
    save_devices(connection, [build_device("c", "10.0.0.5", name="camera")])
    save_incident(1, device_id="a")
    mute_incident(connection, get_id(1))
    record_device_merge(connection, "b", "a")
    record_device_merge(connection, "c", "b")
    save_incident(2, device_id="a")  # the daemon has not yet applied the merge
    save_incident(3, device_id="c")
    assert set(get_statuses().values()) == {"muted"} and "from camera" in list_mutes(connection)[0].scope
    for number in (1, 2):
        incident = find_incident(connection, get_id(number))
        assert incident.device_id == "c" and incident.summary.startswith("camera (10.0.0.5)")


def test_a_local_target_follows_renames_and_merges(connection, save_incident, get_statuses, run_command):
    save_devices(connection, [build_device("c", "10.0.0.77", name="backup")])
    save_incident(1, **LOCAL_TARGET)
    save_incident(2, targets=["10.0.0.77"])  # another host had that address then
    assert find_incident(connection, get_id(1)).summary.endswith("(SSH) of nas (10.0.0.9).")
    mute_incident(connection, get_id(1))
    record_device_merge(connection, "c", "b")
    save_incident(3, **LOCAL_TARGET | {"target_device_id": "c", "targets": ["10.0.0.77"]})
    assert get_statuses() == {1: "muted", 2: "new", 3: "muted"}
    lines = run_command("incidents --muted --host backup").splitlines()
    assert sorted(line[:8] for line in lines) == [get_id(1), get_id(3)]
    assert all("of backup (10.0.0." in line for line in lines)


def test_an_incident_that_becomes_high_is_new_until_it_is_muted_again(
    connection, save_incident, get_statuses
):
    save_incident(1, severity=3)
    mute_incident(connection, get_id(1))
    save_incident(1, severity=1)
    assert get_statuses() == {1: "new"} and read_changes(connection, 0)[-1].kind == "worsened"
    mute_incident(connection, get_id(1))
    save_incident(2, severity=1)
    assert get_statuses() == {1: "muted", 2: "muted"} and len(list_mutes(connection)) == 1


def test_unack_works_after_a_mute_has_expired(connection, save_incident, get_statuses, run_command):
    save_incident(1)
    mute_incident(connection, get_id(1), duration_us=HOUR_US)
    move_clock(connection, 2)
    run_command("incidents unack", get_id(1))
    assert get_statuses() == {1: "new"}


def test_the_number_of_mutes_is_limited(connection, save_incident, monkeypatch):
    monkeypatch.setattr(mutes, "MAX_MUTES", 1)
    save_incident(1)
    mute_incident(connection, get_id(1))
    with pytest.raises(FlowwardenError, match="already 1 mutes"):
        mute_incident(connection, get_id(1), ignored=Identity.SOURCE)


@pytest.mark.parametrize("other_label", [None, "brute-force"])
def test_a_benign_label_silences_repeats_until_it_changes(
    connection, save_incident, get_statuses, other_label
):
    save_incident(1)
    for _ in range(2):
        label_incident(connection, get_id(1), "benign")
    save_incident(2)
    assert get_statuses() == {1: "acknowledged", 2: "muted"}
    assert len(load_accepted_behaviours(connection)) == 1
    label_incident(connection, get_id(1), other_label)
    assert get_statuses()[2] == "new" and load_accepted_behaviours(connection) == list_mutes(connection) == []


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {"sources": ["10.0.0.5"], "targets": ["192.0.2.1"], "ports": [22]}),
        (
            {"device_id": "a", "domain": "a.example"},
            {"source_devices": ["a"], "domains": ["a.example"], "ports": [22]},
        ),
        (
            {"device_id": "a", "device_role": "target", "offset": 1},
            {"sources": ["10.0.0.5"], "devices": ["a"]},
        ),
        (LOCAL_TARGET, {"source_devices": ["a"], "devices": ["b"], "ports": [22]}),
        ({"mac": MAC, "offset": 90}, {"macs": [MAC]}),
        ({"domain": "<b>"}, None),
        ({"offset": 2, "protocol": "ICMP", "port": None}, None),
        ({"sources": ["10.0.0.5", "10.0.0.6"]}, None),
    ],
)
def test_an_allowlist_entry_is_never_wider_than_the_behaviour(connection, save_incident, fields, expected):
    offset = save_incident(1, **fields).signature_offset
    label_incident(connection, get_id(1), "benign")
    entries = msgspec.to_builtins(load_accepted_behaviours(connection))
    assert entries == ([expected | {"signatures": [offset]}] if expected else [])


def test_the_sensor_stays_quiet_about_an_accepted_behaviour(connection, save_incident):
    packets = build_port_scan(IPV4)
    [(_, source, destination)] = analyze_packets(packets).incidents
    for number, (accepted_source, incident_count) in enumerate([("10.9.9.9", 1), (source, 0)], 1):
        save_incident(number, offset=1, sources=[accepted_source], targets=[destination])
        label_incident(connection, get_id(number), "benign")
        allowlist = msgspec.to_builtins(load_accepted_behaviours(connection))
        assert len(analyze_packets(packets, detection={"allowlist": allowlist}).incidents) == incident_count
