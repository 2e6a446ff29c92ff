import os
import sqlite3
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from flowwarden.common.time_units import HOUR_US, MINUTE_US
from flowwarden.schema.device_profiles import HourlyTraffic
from flowwarden.schema.devices import Device
from flowwarden.storage import coverage, device_store, migrations, profile_store
from flowwarden.storage.database import open_database, write_transaction
from flowwarden.storage.errors import StoreDamagedError, StoreError, StoreMissingError
from flowwarden.storage.files import get_database_path

DEVICE = Device(id="a1", first_seen_us=1, last_seen_us=2, host_names=["printer"])
SERVICE_ID, MEMBER_ID, OUTSIDER_ID = 61001, 61002, 61003


def create_store(state_dir):
    with open_database(state_dir, create=True) as connection:
        device_store.save_devices(connection, [DEVICE])


def read_schema(connection):
    return sorted(connection.execute("SELECT name, sql FROM sqlite_schema"))


@contextmanager
def switch_user(user_id, group_ids):
    previous_group_ids, previous_umask = os.getgroups(), os.umask(0o077)
    os.setgroups(group_ids)
    os.setegid(user_id)
    os.seteuid(user_id)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(previous_group_ids)
        os.umask(previous_umask)


def test_migrations_are_numbered_without_gaps():
    assert list(migrations.find_migrations()) == list(range(1, migrations.get_latest_version() + 1))


@pytest.mark.parametrize("version", range(1, migrations.get_latest_version()))
def test_each_earlier_schema_is_upgraded_with_its_rows(tmp_path, monkeypatch, version):
    earlier = {number: name for number, name in migrations.find_migrations().items() if number <= version}
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "find_migrations", lambda: earlier)
        create_store(tmp_path / "old")
    with open_database(tmp_path / "old") as old, open_database(tmp_path / "new", create=True) as new:
        assert read_schema(old) == read_schema(new)
        assert device_store.load_devices(old) == [DEVICE]


def test_a_failed_migration_changes_nothing(tmp_path, monkeypatch):
    create_store(tmp_path)
    extended = migrations.find_migrations() | {99: "v99_faulty"}
    module = SimpleNamespace(STATEMENTS=("DROP TABLE device_times", "not SQL"))
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "find_migrations", lambda: extended)
        patch.setitem(sys.modules, f"{migrations.__name__}.v99_faulty", module)
        with pytest.raises(sqlite3.OperationalError), open_database(tmp_path):
            pass
    with open_database(tmp_path) as connection:
        assert device_store.load_devices(connection) == [DEVICE]


def test_a_newer_schema_is_refused_and_left_unchanged(tmp_path):
    with open_database(tmp_path, create=True) as connection:
        connection.execute("PRAGMA user_version = 99")
    content = get_database_path(tmp_path).read_bytes()
    with pytest.raises(StoreError, match="schema version 99"), open_database(tmp_path, create=True):
        pass
    assert get_database_path(tmp_path).read_bytes() == content


def test_a_missing_store_is_not_created_by_a_command(tmp_path):
    with pytest.raises(StoreMissingError), open_database(tmp_path, writable=True):
        pass
    assert not list(tmp_path.iterdir())


def test_other_files_are_never_migrated(tmp_path):
    path, other_path = get_database_path(tmp_path), tmp_path / "other.db"
    path.parent.mkdir()
    with closing(sqlite3.connect(other_path)) as connection:
        connection.execute("CREATE TABLE other (value)")
    path.symlink_to(other_path)
    with pytest.raises(StoreError, match="not a regular file"), open_database(tmp_path, create=True):
        pass
    other_path.replace(path)
    with pytest.raises(StoreDamagedError, match="not a Flowwarden"), open_database(tmp_path, create=True):
        pass


def test_a_path_may_have_uri_characters(tmp_path):
    create_store(state_dir := tmp_path / "a?mode=ro#%41 b")
    assert get_database_path(state_dir).stat().st_size


def test_concurrent_transactions_lose_no_update(tmp_path):
    def increment_time(_):
        with open_database(tmp_path, writable=True) as connection, write_transaction(connection):
            device = device_store.load_device(connection, DEVICE.id)
            device.last_seen_us += 1
            device_store.save_devices(connection, [device])

    create_store(tmp_path)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(increment_time, range(40)))
    with open_database(tmp_path) as connection:
        assert device_store.load_device(connection, DEVICE.id).last_seen_us == DEVICE.last_seen_us + 40


def test_a_store_outside_the_service_is_private(tmp_path):
    create_store(tmp_path)
    path = get_database_path(tmp_path)
    assert (path.parent.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to switch users")
@pytest.mark.parametrize("directory_mode", [0o2770, 0o770])
@pytest.mark.parametrize("creator_id", [0, SERVICE_ID])
def test_the_group_shares_all_files_whoever_opens_them_first(directory_mode, creator_id):
    migrations.list_statements(0)  # other users may be unable to import from the checkout
    with tempfile.TemporaryDirectory() as name:
        (state_dir := Path(name)).chmod(0o755)
        (directory := get_database_path(state_dir).parent).mkdir()
        os.chown(directory, 0, SERVICE_ID)
        directory.chmod(directory_mode)
        with switch_user(creator_id, [SERVICE_ID]):
            create_store(state_dir)
        for user_id in (0, MEMBER_ID, SERVICE_ID):
            with switch_user(user_id, [SERVICE_ID]), open_database(state_dir, writable=True) as connection:
                device_store.save_devices(connection, [DEVICE])
                stats = [path.stat() for path in directory.iterdir()]
                assert [(each.st_gid, each.st_mode & 0o777) for each in stats] == [(SERVICE_ID, 0o660)] * 3
        with (
            switch_user(OUTSIDER_ID, []),
            pytest.raises(StoreError, match="join the group"),
            open_database(state_dir),
        ):
            pass


def test_blind_intervals_include_failures_and_stopped_time(tmp_path):
    with open_database(tmp_path, create=True) as connection:
        for start, end, failure in [(1, 1, None), (1, 2, None), (2, 3, "link down"), (5, 6, None)]:
            coverage.save_interval(
                connection, coverage.CoverageInterval(start * HOUR_US, end * HOUR_US, failure)
            )

        def list_hours(since_us, until_us):
            intervals = coverage.list_blind_intervals(connection, since_us, until_us)
            return [
                (start_us / HOUR_US, end_us / HOUR_US, failure) for start_us, end_us, failure in intervals
            ]

        expected = [(2, 3, "link down"), (3, 5, coverage.STOPPED)]
        assert list_hours(0, 6 * HOUR_US + 4 * MINUTE_US) == expected
        assert list_hours(0, 7 * HOUR_US) == [*expected, (6, 7, coverage.STOPPED)]
        assert list_hours(2.5 * HOUR_US, 4 * HOUR_US) == [(2.5, 3, "link down"), (3, 4, coverage.STOPPED)]


def test_traffic_is_kept_for_31_days(tmp_path):
    hours = [HourlyTraffic(start_us=hour * HOUR_US, sent_bytes=1, received_bytes=2) for hour in range(1000)]
    with open_database(tmp_path, create=True) as connection, write_transaction(connection):
        device_store.save_devices(connection, [DEVICE])
        profile_store.save_usage(connection, DEVICE.id, 0, hours)
        profile_store.prune_traffic(connection)
        assert profile_store.load_traffic(connection, DEVICE.id) == hours[-31 * 24 :]
        assert profile_store.sum_traffic(connection, 990 * HOUR_US, 995 * HOUR_US) == {DEVICE.id: (5, 10)}
