import json
from types import SimpleNamespace

import pytest

from flowwarden.detectors.inventory.new_device import NewDeviceDetector
from flowwarden.outputs.eve import encode_record
from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.settings.schema import Settings
from protocol_packets import build_mdns_response
from sensor.inventory_attacks import HOUR, ROUTER_MAC, build_client, build_host, build_router, build_traffic
from sensor_runner import load_default_bundle, write_temporary_capture
from site_runner import split_batches

TABLET, ADDRESS = "00:1b:63:00:00:01", "192.168.90.10"


def run_sensor(packets, start, end, previous=None):
    """Return the records and the sensor. It continues from what `previous` would have stored."""
    sensor = Sensor(SensorConfig(load_default_bundle(), Settings()), detector_classes=[NewDeviceDetector])
    if previous:
        sensor.site.inventory.restore_devices(previous.site.inventory.list_devices())
        sensor.site.detector_state.update(previous.site.detector_state)
    with write_temporary_capture(packets + build_router(start, end, interval=120)) as path:
        return [json.loads(encode_record(alert)) for alert in replay_captures([path], sensor)], sensor


def test_a_new_device_raises_one_record_with_its_name():
    packets = build_client("00:1b:63:00:00:02", "192.168.90.11", 6 * HOUR - 60, 8 * HOUR)
    packets += build_host(TABLET, ADDRESS, 6 * HOUR + 60, 8 * HOUR)
    packets += [(6 * HOUR + 100, build_mdns_response(TABLET, ADDRESS, "tablet.local"))]
    (record,), sensor = run_sensor(packets, 0, 9 * HOUR)
    assert (record["src_ip"], record["ether"]["src_mac"], record["alert"]["severity"]) == (ADDRESS, TABLET, 4)
    assert record["alert"]["metadata"]["family"] == ["inventory"]
    assert record["alert"]["context"]["device"] == "tablet"
    assert f'calls itself \\"tablet\\", joined the network with the address {ADDRESS}' in json.dumps(record)
    assert run_sensor(build_client(TABLET, "192.168.90.77", 20 * HOUR), 20 * HOUR, 21 * HOUR, sensor)[0] == []


@pytest.mark.parametrize(("join_hour", "expected_count"), [(51, 0), (53, 1)])
def test_only_observed_time_counts_across_a_restart(join_hour, expected_count):
    _, sensor = run_sensor([], 0, 4 * HOUR)
    records, _ = run_sensor(build_client(TABLET, ADDRESS, join_hour * HOUR), 50 * HOUR, 54 * HOUR, sensor)
    assert len(records) == expected_count


def test_a_clock_step_does_not_end_the_learning_period():
    packets = build_router(-400 * 24 * HOUR) + build_client(TABLET, ADDRESS, 60)
    assert run_sensor(packets, 0, HOUR)[0] == []


def test_a_record_that_is_not_due_survives_a_crash():
    sensor = Sensor(SensorConfig(load_default_bundle(), Settings()), detector_classes=[])
    detector = NewDeviceDetector(0, None)
    detector.configure(SimpleNamespace(site=sensor.site))
    for batch in split_batches(build_router(0, 7 * HOUR, 120) + build_client(TABLET, ADDRESS, 7 * HOUR)):
        sensor.site.process_batch(batch)
        assert detector.process_batch(batch) == []
    assert [record["src_ip"] for record in run_sensor([], 8 * HOUR, 9 * HOUR, sensor)[0]] == [ADDRESS]


def test_a_known_device_under_a_random_mac_is_not_new():
    packets = build_client("e6:00:00:00:00:11", ADDRESS, 0, 7 * HOUR, host_name="kitchen-tablet")
    packets += build_client("da:00:00:00:00:22", "192.168.90.11", 7 * HOUR + 5, host_name="kitchen-tablet")
    assert run_sensor(packets, 0, 8 * HOUR)[0] == []


def test_a_host_beyond_the_router_is_new_once_it_is_seen_again():
    packets = build_traffic(ROUTER_MAC, "10.9.0.1", 7 * HOUR)
    packets += build_traffic(ROUTER_MAC, "10.9.0.2", 7 * HOUR, 8 * HOUR, interval=HOUR)
    assert [record["src_ip"] for record in run_sensor(packets, 0, 9 * HOUR)[0]] == ["10.9.0.2"]


@pytest.mark.parametrize("interval", [0, 5])
def test_forged_macs_raise_few_records(interval):
    packets = []
    for index in range(400):
        packets += build_host(
            0x0A << 40 | index, f"10.1.{index // 200}.{index % 200 + 2}", 7 * HOUR + index * interval
        )
    records, _ = run_sensor(packets, 0, 8 * HOUR)
    assert 1 <= len(records) <= 15
    assert "FLOWWARDEN Many new devices" in {record["alert"]["signature"] for record in records}
