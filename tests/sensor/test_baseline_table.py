"""What the baselines hold, how they are stored, and their limits."""

from ipaddress import ip_address

import msgspec
import pytest

from flowwarden.common.time_units import HOUR_US
from flowwarden.schema.protocols import TCP
from flowwarden.site.baselines import table
from packets import build_connection
from protocol_packets import set_macs
from sensor.baseline_attacks import CLOUD, DAY, HOUR, MINUTE, STATUS_REPORT, Home, Host, build_routine

SENT_BYTES = sum(size for size in STATUS_REPORT if size > 0)


def take_profiles(home):
    """By the last address of each device."""
    site = home.sensor.site
    addresses = {
        device.id: device.addresses[0] for device in site.inventory.list_devices() if device.addresses
    }
    return {addresses[each.device_id]: each for each in site.baselines.take_changed_profiles(10_000)}


def get_device_id(home, host):
    return home.sensor.site.inventory.find_device(ip_address(host.address)).id


def get_counters(home):
    return home.sensor.get_counters()["flowwarden"]


def test_a_profile_shows_peers_services_and_volumes():
    camera, viewer = Host("192.168.1.20"), Host("192.168.1.30")
    packets = build_routine(camera, 0, 4 * HOUR) + camera.build_session(0, 4 * HOUR, 60, ("192.0.2.9", 8883))
    for time, frame in build_connection(HOUR, (viewer.address, 40000), (camera.address, 554), (100, -5000)):
        is_request = frame[26:30] == ip_address(viewer.address).packed
        packets.append((time, set_macs(frame, *(viewer.mac, camera.mac)[:: 1 if is_request else -1])))
    profile = take_profiles(Home().analyze(packets))[camera.address]
    peers = {peer.name: (peer.connection_count, peer.sent_bytes) for peer in profile.peers}
    assert peers["maker.com"] == (48, 48 * SENT_BYTES)
    assert peers["192.0.2.9"] == (1, 240 * 31), "a long connection's records are cumulative"
    services = {(each.port, each.is_server) for each in profile.services if each.protocol == TCP}
    assert services == {(443, False), (8883, False), (554, True)}
    total_bytes = sum(sent for _, sent in peers.values()) + 5000
    assert sum(hour.sent_bytes for hour in profile.traffic) == pytest.approx(total_bytes, rel=0.001)
    assert profile.usual_hourly_sent_bytes == pytest.approx(12 * SENT_BYTES + 60 * 31, rel=0.1)
    assert profile.remaining_learning_us == pytest.approx(2 * HOUR_US, rel=0.05)
    assert not profile.has_varied_peers


def test_a_profile_keeps_its_size_and_marks_varied_peers():
    laptop, home = Host("192.168.1.30"), Home()
    early = take_profiles(home.analyze(laptop.build_browsing(0, 3 * HOUR)))[laptop.address]
    for day in range(3, 31, 3):
        home.analyze(laptop.build_browsing(day * DAY, day * DAY + HOUR))
    late = take_profiles(home)[laptop.address]
    assert early.has_varied_peers
    assert late.has_varied_peers
    assert len(late.baseline) == len(early.baseline) == 5753, (
        "a change of the layout needs a new STORED_FORMAT"
    )
    assert len(msgspec.msgpack.encode(late)) < 10_000


def test_only_changed_profiles_are_taken_and_the_oldest_first():
    hosts = [Host(f"192.168.1.{20 + index}") for index in range(3)]
    home = Home().analyze(
        [p for index, host in enumerate(hosts) for p in host.build_request(99 - index, CLOUD)]
    )
    baselines, ids = home.sensor.site.baselines, [get_device_id(home, host) for host in hosts]
    assert [profile.device_id for profile in baselines.take_changed_profiles(2)] == [ids[2], ids[1]]
    assert [profile.device_id for profile in baselines.take_changed_profiles(2)] == [ids[0]]
    assert baselines.take_changed_profiles(2) == []
    baselines.relearn_device(ids[0])
    home.sensor.site.inventory.forget_device(ids[1])
    baselines.forget_device("unknown")
    assert baselines.take_removed_ids() == sorted(ids[:2])
    assert get_counters(home)["devices_learning"] == 1


@pytest.mark.parametrize("is_older_kept", [False, True])
def test_a_merged_device_keeps_the_longer_baseline(is_older_kept):
    older, newer = Host("192.168.1.20"), Host("192.168.1.21")
    home = Home().analyze(build_routine(older, 0, 7 * HOUR) + build_routine(newer, 7 * HOUR, 8 * HOUR))
    kept_id, merged_id = [get_device_id(home, host) for host in (older, newer)][:: 1 if is_older_kept else -1]
    home.sensor.site.inventory.merge_devices(kept_id, merged_id)
    home.analyze(build_routine(newer, 8 * HOUR, 9 * HOUR))
    profiles = {each.device_id: each for each in home.sensor.site.baselines.take_changed_profiles(10)}
    assert merged_id not in profiles
    assert profiles[kept_id].remaining_learning_us == 0


def test_past_the_limit_the_least_active_devices_lose_their_baselines(monkeypatch):
    monkeypatch.setattr(table, "MAX_BASELINES", 8)
    busy = [Host(f"192.168.1.{20 + index}") for index in range(6)]
    packets = [packet for host in busy for packet in host.build_polling(1, 2 * HOUR, 5 * MINUTE, CLOUD)]
    for index in range(20):
        packets += Host(f"192.168.1.{100 + index}").build_request(HOUR + index * MINUTE, CLOUD)
    home = Home().analyze(packets)
    profiles = take_profiles(home)
    assert get_counters(home)["baselines_evicted"] == 18
    assert len(profiles) == 8
    assert all(profiles[host.address].peers[0].connection_count == 24 for host in busy)


@pytest.mark.parametrize("change", [lambda data: b"\x02" + data[1:], lambda data: data[:-1], lambda _: b""])
def test_a_baseline_of_another_format_is_learned_again(change):
    camera = Host("192.168.1.20")
    home = Home().analyze(camera.build_polling(1, 7 * HOUR, 30 * MINUTE, CLOUD))
    profile = take_profiles(home)[camera.address]
    assert profile.remaining_learning_us == 0
    baselines = home.restart().sensor.site.baselines
    baselines.restore_profiles([msgspec.structs.replace(profile, baseline=change(profile.baseline))])
    assert baselines.take_removed_ids() == [profile.device_id]
    home.analyze(build_routine(camera, 8 * HOUR, 9 * HOUR))
    assert take_profiles(home)[camera.address].remaining_learning_us > 5 * HOUR_US
