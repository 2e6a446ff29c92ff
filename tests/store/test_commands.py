import csv
import json
import subprocess
import sys

import pytest

from flowwarden.common.errors import FlowwardenError
from flowwarden.schema.devices import Device
from flowwarden.storage import device_store
from flowwarden.storage.database import open_database
from flowwarden.triage import devices
from namespaces import read_records
from packets import build_pcap, sort_by_time
from stored_sensor import StoredSensor, build_activity, build_scan, get_mac

HOSTILE_NAME = "\x1b[2Jtv\n=1+1"


@pytest.fixture
def state_dir(tmp_path):
    rows = [
        ("a1", 1, "00:11:32:00:00:01", "192.168.1.5", "phone"),
        ("b2", 2, "02:00:00:00:00:02", "192.168.1.5", "Phone"),
        ("c3", 3, "02:00:00:00:00:03", "fd00::3", HOSTILE_NAME),
    ]
    with open_database(tmp_path, create=True) as connection:
        for device_id, time_us, mac, address, name in rows:
            times = {"first_seen_us": time_us, "last_seen_us": time_us}
            device = Device(id=device_id, macs=[mac], addresses=[address], host_names=[name], **times)
            device_store.save_devices(connection, [device])
    return tmp_path


def write_capture(path, packets):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(build_pcap(sort_by_time(packets)))
    return path


def read_devices(flowwarden, state_dir, *arguments):
    process = flowwarden("devices", *arguments, "--json", "--state-dir", state_dir, check=True)
    return [json.loads(line) for line in process.stdout.splitlines()]


@pytest.mark.parametrize(
    ("selector", "expected_id"),
    [
        ("A1", "a1"),
        ("00-11-32-00-00-01", "a1"),
        ("0011.3200.0001", "a1"),
        ("192.168.1.5", "b2"),
        ("FD00:0::3", "c3"),
    ],
)
def test_a_device_is_selected_in_any_notation(state_dir, selector, expected_id):
    with open_database(state_dir) as connection:
        assert devices.find_device(connection, selector).id == expected_id


@pytest.mark.parametrize(
    ("action", "arguments", "message"),
    [
        (devices.forget_device, ["phone"], "2 devices match"),
        (devices.forget_device, [""], "no device"),
        (devices.forget_device, ["' OR 1 --\udcff"], "no device"),
        (devices.merge_devices, ["a1", "00:11:32:00:00:01"], "same device"),
        (devices.rename_device, ["a1", "two\nlines"], "printable"),
        (devices.rename_device, ["a1", "x" * 65], "at most 64"),
    ],
)
def test_an_invalid_action_changes_nothing(state_dir, action, arguments, message):
    with open_database(state_dir, writable=True) as connection:
        with pytest.raises(FlowwardenError, match=message):
            action(connection, *arguments)
        assert connection.total_changes == 0


def test_each_action_shows_at_once(state_dir, flowwarden):
    for arguments in (
        ("rename", "a1", "Küche"),
        ("merge", "küche", "b2"),
        ("relearn", "b2"),
        ("forget", "c3"),
    ):
        flowwarden("devices", *arguments, "--state-dir", state_dir, check=True)
    [device] = read_devices(flowwarden, state_dir)
    assert (device["id"], device["name"], len(device["macs"]), device["is_learning"]) == (
        "a1",
        "Küche",
        2,
        True,
    )
    assert "Synology" in device["vendor"]


@pytest.mark.parametrize("arguments", [["list"], ["show", "c3"], ["relearn", "c3"]])
def test_names_from_the_wire_stay_text_and_numpy_is_not_imported(state_dir, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "flowwarden", "devices", *arguments]
    process = subprocess.run([*command, "--state-dir", state_dir], capture_output=True, text=True, check=True)
    assert r"\x1b[2Jtv\n=1+1" in process.stdout
    assert "numpy" not in process.stderr


def test_saved_captures_continue_and_are_not_saved_twice(tmp_path, flowwarden):
    state_dir, directory = tmp_path / "state", tmp_path / "captures"
    first = write_capture(directory / "1.pcap", build_activity(0, 10) + build_scan(1, 10))
    flowwarden("analyze", first, "--save", state_dir, check=True)
    alerts = read_records(state_dir / "eve.json")
    process = flowwarden("analyze", first, "--save", state_dir, check=True)
    assert "not saved again" in process.stderr
    assert "Found: 1 scan" in process.stdout
    assert read_records(state_dir / "eve.json") == alerts

    write_capture(directory / "2.pcap", build_activity(99, 11) + build_scan(100, 10, range(100, 160)))
    flowwarden("analyze", directory, "--save", state_dir, check=True)
    all_alerts = read_records(state_dir / "eve.json")
    assert len(all_alerts) > len(alerts)
    assert {alert["flow_id"] for alert in all_alerts} == {alerts[0]["flow_id"]}
    assert [alert["alert"]["context"]["update"] for alert in all_alerts] == list(range(len(all_alerts)))
    assert {get_mac(10), get_mac(11)} <= {
        mac for each in read_devices(flowwarden, state_dir) for mac in each["macs"]
    }


def test_readable_captures_are_saved_despite_an_error(tmp_path, flowwarden):
    path = write_capture(tmp_path / "1.pcap", build_activity(0, 10))
    process = flowwarden("analyze", path, tmp_path / "missing.pcap", "--save", tmp_path / "state")
    assert (process.returncode, "missing.pcap" in process.stderr) == (1, True)
    assert read_devices(flowwarden, tmp_path / "state", "show", get_mac(10))[0]["peers"]


def test_saving_into_the_directory_of_a_running_sensor_is_refused(tmp_path, flowwarden):
    daemon = StoredSensor(tmp_path)
    process = flowwarden("demo", "--save", tmp_path)
    daemon.stop()
    assert (process.returncode, process.stdout) == (1, "")
    assert "a running sensor" in process.stderr


def test_a_new_device_is_no_attack_and_nothing_is_stored_without_save(tmp_path, flowwarden):
    packets = [packet for minute in range(0, 440, 5) for packet in build_activity(minute * 60, 10)]
    packets += [packet for minute in range(420, 440) for packet in build_activity(minute * 60 + 7, 11)]
    path = write_capture(tmp_path / "1.pcap", packets)
    process = flowwarden("analyze", path, "--state-dir", tmp_path, check=True, cwd=tmp_path)
    assert "No attacks found.\nNew devices: 1." in process.stdout
    assert list(tmp_path.iterdir()) == [path]


def test_each_device_of_a_real_home_is_listed_once(shared, tmp_path, flowwarden):
    path = shared / "data/captures/days/home-then-outage_madea.pcap.gz"
    with path.with_name("devices.tsv").open() as file:
        macs = [row[1] for row in csv.reader(file, delimiter="\t") if row[0] == path.name]
    flowwarden("analyze", path, "--save", tmp_path, check=True)
    listed = read_devices(flowwarden, tmp_path)
    matches = [[device for device in listed if mac in device["macs"]] for mac in macs]
    assert [len(each) for each in matches] == [1] * 13
    assert len({each[0]["id"] for each in matches}) == 13
    assert [bool(each[0]["vendor"]) for each in matches] == [not int(mac[:2], 16) & 2 for mac in macs]
    contexts = [
        json.loads(line)["alert"]["context"] for line in (tmp_path / "eve.json").read_text().splitlines()
    ]
    assert not any("domain" in context for context in contexts if context["detector"] == "inventory")
