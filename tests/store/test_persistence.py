import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from flowwarden.common.errors import FlowwardenError
from flowwarden.common.time_units import SECOND_US
from flowwarden.storage import coverage, profile_store
from flowwarden.storage.database import open_database, write_transaction
from flowwarden.storage.files import get_damaged_path, get_database_path
from flowwarden.triage import devices
from stored_sensor import SERVER_ADDRESS, StoredSensor, build_scan, get_address, get_mac


@pytest.fixture
def daemon(tmp_path):
    """It has stored the hosts 10 and 11."""
    daemon = StoredSensor(tmp_path)
    daemon.add_hosts(10, 11)
    daemon.run_ticks(2)
    yield daemon
    daemon.stop()


def run_action(state_dir, action, *arguments):
    with open_database(state_dir, writable=True) as connection:
        return action(connection, *arguments)


def load_hosts(state_dir):
    """Return the stored devices but the gateway, by host number."""
    stored = [summary.device for summary in run_action(state_dir, devices.list_devices)]
    return {number: device for device in stored for number in range(256) if get_mac(number) in device.macs}


def count_incidents(state_dir):
    return run_action(
        state_dir, lambda connection: connection.execute("SELECT count(*) FROM incidents").fetchone()[0]
    )


def learn_hosts(state_dir, *host_numbers):
    daemon = StoredSensor(state_dir)
    for _ in range(3):
        daemon.add_hosts(*host_numbers)
        daemon.run_ticks(seconds=25)
    daemon.stop()


def test_a_new_device_and_a_new_incident_are_written_in_the_same_tick(daemon, tmp_path):
    daemon.add_hosts(12)
    daemon.add_packets(build_scan(daemon.seconds, 10))
    daemon.run_ticks()
    assert load_hosts(tmp_path).keys() == {10, 11, 12}
    assert count_incidents(tmp_path) == 1
    daemon.run_ticks(6)
    assert [dict(counts) for counts in daemon.store.status.incident_counts.values()] == [{"scan": 1}]


def test_routine_traffic_is_written_only_at_intervals(daemon, tmp_path):
    daemon.run_ticks(40, seconds=20)
    with open_database(tmp_path) as connection:
        versions = set()
        for _ in range(60):
            daemon.add_hosts(10, 11)
            daemon.run_ticks(seconds=10)
            versions.add(connection.execute("PRAGMA data_version").fetchone())
    assert 2 <= len(versions) <= 3
    assert load_hosts(tmp_path)[10].last_seen_us > daemon.wall_time_us - 400 * SECOND_US


def test_the_site_state_survives_a_restart(tmp_path):
    first = StoredSensor(tmp_path)
    first.add_hosts(10, 11)
    first.sensor.site.detector_state["test"] = b"value"
    first.run_ticks(3, seconds=20)
    first.stop()
    hosts = load_hosts(tmp_path)
    second = StoredSensor(tmp_path, seconds=100)
    assert second.sensor.site.detector_state["test"] == b"value"
    second.add_hosts(11, 10)
    second.run_ticks(3, seconds=20)
    second.stop()
    assert {number: device.id for number, device in load_hosts(tmp_path).items()} == {
        number: device.id for number, device in hosts.items()
    }
    peers = run_action(tmp_path, devices.get_device_details, get_mac(10)).peers
    assert [peer.connection_count for peer in peers if SERVER_ADDRESS[:10] in peer.name] == [2]


@pytest.mark.parametrize("is_running", [True, False])
def test_commands_reach_the_sensor_and_are_not_overwritten(tmp_path, is_running):
    learn_hosts(tmp_path, 10, 11, 12, 13, 14)
    relearned_id = load_hosts(tmp_path)[14].id
    assert run_action(tmp_path, profile_store.load_profile, relearned_id)
    if is_running:
        daemon = StoredSensor(tmp_path, seconds=200)
        daemon.run_ticks()
        daemon.add_hosts(10, 11, 12, 13, 14)  # the next write has all of them, in their previous state
        daemon.sensor.advance_time(daemon.wall_time_us + 60 * SECOND_US)
        daemon.seconds += 60
    run_action(tmp_path, devices.rename_device, get_mac(10), "camera")
    run_action(tmp_path, devices.merge_devices, get_mac(11), get_address(12))
    run_action(tmp_path, devices.forget_device, get_mac(13))
    run_action(tmp_path, devices.relearn_device, get_mac(14))

    def check_store():
        hosts = load_hosts(tmp_path)
        assert hosts.keys() == {10, 11, 12, 14}
        assert (hosts[10].name, hosts[11].id) == ("camera", hosts[12].id)
        assert not run_action(tmp_path, devices.get_device_details, relearned_id).peers

    check_store()
    if not is_running:
        daemon = StoredSensor(tmp_path, seconds=200)
    for _ in range(2):
        daemon.run_ticks()
        check_store()
    in_memory = {device.name or min(device.macs, default=None): device for device in daemon.list_devices()}
    assert in_memory["camera"].macs == [get_mac(10)]
    assert get_mac(12) in in_memory[get_mac(11)].macs
    assert get_mac(13) not in in_memory
    daemon.stop()
    check_store()


def test_ticks_go_on_while_a_command_holds_the_lock(daemon, tmp_path):
    with open_database(tmp_path, writable=True) as connection, write_transaction(connection):
        for host_number in (12, 13, 14):
            daemon.add_hosts(host_number)
            daemon.run_ticks(wait=False)
        assert load_hosts(tmp_path).keys() == {10, 11}
        assert not daemon.store.warnings  # so no tick has waited for the lock's timeout
    daemon.store.wait_for_writer()
    daemon.run_ticks()
    assert load_hosts(tmp_path).keys() == {10, 11, 12, 13, 14}


def overwrite_header(path):
    with path.open("r+b") as file:
        file.write(b"not a database at all")


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:10000])


def overwrite_unread_table(path):
    with closing(sqlite3.connect(path)) as connection:
        (page,) = connection.execute(
            "SELECT rootpage FROM sqlite_schema WHERE name = 'saved_captures'"
        ).fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)


def overwrite_value(path):
    path.write_bytes(path.read_bytes().replace(b'"macs"', b"\xff" * 6))


@pytest.mark.parametrize(
    "damage_file", [overwrite_header, truncate_file, overwrite_unread_table, overwrite_value]
)
def test_a_damaged_file_is_moved_and_reported(tmp_path, damage_file):
    learn_hosts(tmp_path, 10)
    damage_file(get_database_path(tmp_path))
    content = get_database_path(tmp_path).read_bytes()
    daemon = StoredSensor(tmp_path, seconds=200)
    daemon.add_hosts(11)
    daemon.run_ticks(3)
    assert 11 in load_hosts(tmp_path)
    assert get_damaged_path(tmp_path).read_bytes() == content
    assert ["damaged.db" in warning for warning in daemon.store.warnings] == [True]
    get_damaged_path(tmp_path).unlink()
    daemon.run_ticks(2)
    assert daemon.store.get_counters()["store_healthy"]
    daemon.stop()


def test_random_damage_never_stops_the_sensor(tmp_path):
    learn_hosts(tmp_path / "original", 10, 11)
    content, generator = get_database_path(tmp_path / "original").read_bytes(), random.Random(1)
    used_offsets = [offset for offset, value in enumerate(content) if value]
    for index in range(20):
        damaged, path = bytearray(content), get_database_path(tmp_path / str(index))
        for offset in generator.sample(used_offsets, 3):
            damaged[offset] = generator.randrange(256)
        path.parent.mkdir(parents=True)
        path.write_bytes(damaged)
        daemon = StoredSensor(tmp_path / str(index), seconds=200)
        daemon.add_packets(build_scan(daemon.seconds, 10))
        daemon.run_ticks(3)
        daemon.stop()
        assert {alert.family for alert in daemon.alerts} == {"scan"}
        assert daemon.store.warnings or count_incidents(tmp_path / str(index)) == 1


def test_a_deleted_store_is_filled_again(daemon, tmp_path):
    shutil.rmtree(get_database_path(tmp_path).parent)
    daemon.run_ticks(2)
    assert load_hosts(tmp_path).keys() == {10, 11}


def test_a_store_that_was_unreadable_at_the_start_keeps_its_devices(tmp_path):
    learn_hosts(tmp_path, 10)
    with closing(sqlite3.connect(get_database_path(tmp_path))) as connection:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        connection.execute("PRAGMA user_version = 99")
        daemon = StoredSensor(tmp_path, seconds=200)
        connection.execute(f"PRAGMA user_version = {version}")
    daemon.add_packets(build_scan(daemon.seconds, 11))
    daemon.run_ticks(2)
    assert "schema version 99" in daemon.store.warnings[0]
    daemon.stop()
    assert (load_hosts(tmp_path).keys(), count_incidents(tmp_path)) == ({10}, 1)


@pytest.mark.usefixtures("daemon")
def test_a_second_sensor_is_refused(tmp_path):
    with pytest.raises(FlowwardenError, match="is using"):
        StoredSensor(tmp_path)


def test_failures_and_stopped_time_are_recorded(tmp_path):
    first = StoredSensor(tmp_path)
    start_us = first.wall_time_us
    for first.failures in ([], ["link down"], []):
        first.run_ticks(3, seconds=10)
    first.stop()
    second = StoredSensor(tmp_path, seconds=1000)
    second.run_ticks()
    second.stop()
    intervals = run_action(tmp_path, coverage.list_blind_intervals, 0, second.wall_time_us)
    assert [
        ((start - start_us) / 1e6, (end - start_us) / 1e6, failure) for start, end, failure in intervals
    ] == [
        (40, 70, "link down"),
        (90, 1001, coverage.STOPPED),
    ]
