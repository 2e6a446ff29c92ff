"""The inventory's limits, and what it offers to the store and the baselines."""

from ipaddress import ip_address

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from flowwarden.common.mac_vendors import find_vendor
from flowwarden.flows.packet_clock import PacketClock
from flowwarden.site.inventory.identity import IdentityResolver
from packets import START_SECONDS
from protocol_packets import build_arp_reply, build_arp_request, build_mdns_response
from sensor.inventory_attacks import (
    GATEWAY,
    HOUR,
    ROUTER_MAC,
    build_client,
    build_host,
    build_router,
    build_traffic,
)
from site_runner import InventoryRunner

LAPTOP, PRINTER = "00:1b:63:00:00:01", "00:1b:63:00:00:02"
FIRST, SECOND = "192.168.90.10", "192.168.90.11"
DAY = 24 * HOUR


def build_two_hosts(start, end):
    return build_host(LAPTOP, FIRST, start, end) + build_host(PRINTER, SECOND, start, end)


def build_forged_macs(time, count, interval=0.0, first_index=0):
    return [
        (
            time + index * interval,
            build_arp_request(0x0A << 40 | number, str(ip_address("10.0.0.1") + number), GATEWAY),
        )
        for index, number in enumerate(range(first_index, first_index + count))
    ]


def test_a_vendor_is_known_unless_the_mac_is_random():
    assert "Apple" in find_vendor(["e6:1b:63:00:00:01", LAPTOP])
    assert find_vendor(["02:60:8c:00:00:01"]) is find_vendor([]) is None


def test_the_same_capture_gives_the_same_ids():
    packets = build_router(0) + build_two_hosts(1, 100) + build_traffic(ROUTER_MAC, "10.2.0.5", 5)
    first, second = (
        InventoryRunner(seconds).feed_packets(packets).inventory.list_devices() for seconds in (1, 300)
    )
    assert first == second and len({device.id for device in first}) == 4


def test_routine_events_are_not_reviewed(monkeypatch):
    runner = InventoryRunner().feed_packets(
        build_router(0) + build_client(LAPTOP, FIRST, 0, 100, host_name="laptop")
    )
    monkeypatch.delattr(IdentityResolver, "review_sighting")
    runner.feed_packets(build_router(HOUR) + build_client(LAPTOP, FIRST, HOUR, 2 * HOUR, host_name="laptop"))
    device = runner.find_device(FIRST)
    assert device.last_seen_us - device.first_seen_us > 1.9 * HOUR * 10**6


def test_a_flood_of_forged_macs_adds_no_device_and_hides_no_real_one():
    runner = InventoryRunner(capacity=256).feed_packets(build_host(LAPTOP, FIRST, 0))
    runner.feed_packets(build_forged_macs(10, 4000, 0.005) + build_client(PRINTER, SECOND, 20))
    assert [device.macs for device in runner.list_hosts()] == [[LAPTOP], [PRINTER]]
    counters = runner.inventory.get_counters()
    assert counters["bindings_evicted"] > 2000 and counters["bindings_deferred"] >= 4000


def test_persistent_forged_macs_displace_only_each_other():
    runner = InventoryRunner(capacity=64).feed_packets(build_two_hosts(0, 2 * HOUR))
    for wave in range(2):
        start, first_index = (3 + wave) * HOUR, 100 * wave
        runner.feed_packets(
            build_forged_macs(start, 100, 0, first_index) + build_forged_macs(start + 60, 100, 0, first_index)
        )
    counters = runner.inventory.get_counters()
    assert (counters["devices"], counters["devices_evicted"]) == (2 + 16, 16) and counters[
        "devices_refused"
    ] >= 84
    assert (runner.find_device(FIRST).macs, runner.find_device(SECOND).macs) == ([LAPTOP], [PRINTER])


def test_devices_expire_unless_the_owner_named_them():
    runner = InventoryRunner().feed_packets(
        build_two_hosts(0, 2 * HOUR) + build_host("00:1b:63:00:00:03", "10.0.0.3", 0)
    )
    runner.inventory.rename_device(runner.find_device(SECOND).id, "office printer")
    for day, expected_count in ((29, 3), (31, 2), (179, 2), (182, 1)):
        assert len(runner.feed_packets(build_router(day * DAY)).list_hosts()) == expected_count
    assert runner.find_device(SECOND).name == "office printer"
    assert len(runner.inventory.take_changes()[1]) == 2


def test_a_long_shutdown_expires_no_device_that_returns():
    runner = InventoryRunner().feed_packets(build_two_hosts(0, 100))
    first_seen_us = runner.find_device(FIRST).first_seen_us
    runner = runner.restart().feed_packets(
        build_router(400 * DAY) + build_host(LAPTOP, FIRST, 400 * DAY + HOUR)
    )
    runner.feed_packets(build_router(404 * DAY))
    assert [device.first_seen_us for device in runner.list_hosts()] == [first_seen_us]


def test_a_clock_step_expires_no_device_that_returns():
    clock, packets = PacketClock(), build_two_hosts(0, 100)
    runner = InventoryRunner(get_wall_time=clock.get_wall_time).feed_packets(packets + build_router(4 * DAY))
    clock.advance_time((START_SECONDS + 5 * DAY) * 10**6)
    clock.record_step(400 * DAY * 10**6)
    assert len(runner.feed_packets(build_router(6 * DAY) + build_router(8 * DAY)).list_hosts()) == 2
    runner.feed_packets(build_host(LAPTOP, FIRST, 8 * DAY + HOUR) + build_router(10 * DAY))
    assert [device.macs for device in runner.list_hosts()] == [[LAPTOP]]


def test_changes_are_taken_once_and_are_copies():
    runner = InventoryRunner().feed_packets(build_two_hosts(0, 0))
    changed, removed_ids = runner.inventory.take_changes()
    assert (changed, removed_ids) == (runner.inventory.list_devices(), [])
    changed[0].macs.clear()
    assert runner.find_device(FIRST).macs == [LAPTOP]
    runner.feed_packets([(30, build_arp_request(LAPTOP, FIRST, GATEWAY))])
    assert runner.inventory.take_changes() == runner.restart().inventory.take_changes() == ([], [])
    assert runner.inventory.take_changes(min_advance_us=0) == ([runner.find_device(FIRST)], [])


def test_the_owners_merge_is_permanent_and_frees_a_slot():
    runner = InventoryRunner().feed_packets(build_two_hosts(0, 100))
    inventory, merges = runner.inventory, []
    inventory.on_merge.append(lambda *ids: merges.append(ids))
    kept_id, merged_id = runner.find_device(FIRST).id, runner.find_device(SECOND).id
    merged_slot = inventory.find_slot_by_id(merged_id)
    generation = inventory.index.generations[merged_slot]
    inventory.rename_device(merged_id, "docked laptop")
    inventory.merge_devices(kept_id, merged_id)
    assert merges == [(kept_id, merged_id)] and inventory.index.generations[merged_slot] != generation
    assert inventory.take_changes() == ([runner.find_device(SECOND)], [merged_id])
    for each in (runner, runner.restart()):
        (device,) = each.feed_packets(build_two_hosts(200, 2000)).list_hosts()
        assert (device.id, device.name, set(device.macs)) == (kept_id, "docked laptop", {LAPTOP, PRINTER})


def test_a_forgotten_device_returns_without_its_past():
    runner = InventoryRunner().feed_packets(build_host(LAPTOP, FIRST, 0))
    device = runner.find_device(FIRST)
    runner.inventory.rename_device(device.id, "laptop")
    for device_id in (device.id, "unknown"):
        runner.inventory.forget_device(device_id)
    assert runner.find_device(FIRST) is None
    runner.feed_packets(build_host(LAPTOP, FIRST, HOUR))
    (returned,), removed_ids = runner.inventory.take_changes()
    assert (returned.name, returned.first_seen_us - device.first_seen_us, removed_ids) == (
        None,
        HOUR * 10**6,
        [],
    )


MACS = st.sampled_from([LAPTOP, PRINTER, ROUTER_MAC, "e6:00:00:00:00:11", "da:00:00:00:00:22"])
IPV4_ADDRESSES = st.sampled_from([GATEWAY, FIRST, SECOND, "192.168.90.12", "10.2.0.5", "169.254.1.1"])
NAMES = st.sampled_from([None, "tablet", "Tablet", "tv"])
ACTIONS = st.one_of(
    st.tuples(st.just("send"), MACS, IPV4_ADDRESSES | st.sampled_from(["fe80::1", "fd00::2"])),
    st.tuples(st.sampled_from(["announce", "answer"]), MACS, IPV4_ADDRESSES),
    st.tuples(st.sampled_from(["lease", "mdns"]), MACS, IPV4_ADDRESSES, NAMES, MACS | st.none()),
    st.tuples(st.sampled_from(["route", "merge", "forget", "restart"]), MACS, IPV4_ADDRESSES),
)


def build_action(time, kind, mac, address, name=None, source_mac=None):
    match kind:
        case "send":
            return build_traffic(mac, address, time)
        case "announce":
            return build_host(mac, address, time)
        case "lease":
            return build_client(mac, address, time, host_name=name, source_mac=source_mac or mac)
        case "mdns":
            return [(time, build_mdns_response(mac, address, f"{name}.local"))]
        case "route":
            return [each for index in range(4) for each in build_traffic(mac, f"198.51.{index}.1", time)]
    return [(time, build_arp_reply(mac, address, ROUTER_MAC, GATEWAY))]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([2, 61, 700]), ACTIONS), min_size=15, max_size=40))
def test_any_traffic_leaves_the_store_and_the_indexes_consistent(steps):
    runner, stored, time, packets = InventoryRunner(capacity=32), {}, 0, []
    for delay, action in [*steps, (2, ("restart", LAPTOP, FIRST))]:
        time += delay
        packets += build_action(time, *action)
        if action[0] not in ("merge", "forget", "restart"):
            continue
        inventory, packets = runner.feed_packets(packets).inventory, []
        ids = [device.id for device in inventory.list_devices()]
        if ids and action[0] == "merge":
            inventory.merge_devices(ids[0], ids[-1])
        elif ids and action[0] == "forget":
            inventory.forget_device(ids[0])
        changed, removed_ids = inventory.take_changes(min_advance_us=0)
        stored = {key: each for key, each in stored.items() if key not in removed_ids}
        stored |= {device.id: msgspec.structs.replace(device) for device in changed}
        assert stored == {device.id: device for device in inventory.list_devices()}
        macs = [mac for device in stored.values() for mac in device.macs]
        assert len(macs) == len(set(macs))
        for device in stored.values():
            assert {runner.find_device(address).id for address in device.addresses} <= {device.id}
        runner = runner.restart() if action[0] == "restart" else runner
