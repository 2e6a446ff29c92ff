"""Which traffic is one device, and which is two."""

import pytest

from packets import build_pcap, sort_by_time
from protocol_packets import (
    V6_SOLICIT,
    build_arp_reply,
    build_arp_request,
    build_dhcpv6,
    build_mdns_response,
    build_neighbor_advertisement,
    build_neighbor_solicitation,
    build_router_advertisement,
)
from sensor.inventory_attacks import (
    GATEWAY,
    HOUR,
    ROUTER_MAC,
    build_client,
    build_host,
    build_lease,
    build_router,
    build_traffic,
)
from site_runner import InventoryRunner

LAPTOP, PRINTER, EXTENDER, ATTACKER = (f"00:1b:63:00:00:0{index}" for index in range(1, 5))
RANDOM_MACS = ["e6:00:00:00:00:11", "da:00:00:00:00:22"]
FIRST, SECOND, THIRD = "192.168.90.10", "192.168.90.11", "192.168.90.12"


@pytest.fixture(params=[1, 300], ids=["live batches", "file batches"])
def runner(request):
    return InventoryRunner(request.param).feed_packets(build_router(-600))


def test_a_device_has_its_mac_address_name_and_times(runner):
    (device,) = runner.feed_packets(build_client(LAPTOP, FIRST, 0, 611, host_name="Laptop")).list_hosts()
    assert (device.macs, device.addresses, device.host_names) == ([LAPTOP], [FIRST], ["Laptop"])
    assert device.last_seen_us - device.first_seen_us == 611 * 10**6


def test_a_lease_alone_shows_a_device(runner):
    runner.feed_packets(build_lease(LAPTOP, FIRST, 0, host_name="laptop"))
    assert runner.find_device(FIRST).display_name == "laptop"


def test_names_come_from_mdns_and_dhcpv6_but_not_from_a_proxy(runner):
    packets = build_host(LAPTOP, FIRST, 0) + build_host(PRINTER, SECOND, 0)
    packets += [
        (5, build_mdns_response(LAPTOP, FIRST, "0a1b2c3d-0000-4000-8000-0123456789ab.local")),
        (400, build_mdns_response(LAPTOP, FIRST, "studio.local")),
        (401, build_mdns_response(LAPTOP, FIRST, "sleeper.local", [THIRD])),
        (402, build_dhcpv6(V6_SOLICIT, PRINTER, "fe80::2", PRINTER, host_name="inkjet")),
    ]
    assert [device.host_names for device in runner.feed_packets(packets).list_hosts()] == [
        ["studio"],
        ["inkjet"],
    ]


@pytest.mark.parametrize("build_move", [build_client, build_host], ids=["lease", "static"])
@pytest.mark.parametrize("restarts", [False, True])
def test_the_id_survives_new_addresses(runner, build_move, restarts):
    device_id = runner.feed_packets(build_move(LAPTOP, FIRST, 0, 590)).find_device(FIRST).id
    runner = runner.restart() if restarts else runner
    runner.feed_packets(build_move(LAPTOP, SECOND, 600, 1190) + build_move(LAPTOP, FIRST, 1200, 1800))
    assert [(device.id, set(device.addresses)) for device in runner.list_hosts()] == [
        (device_id, {FIRST, SECOND})
    ]


@pytest.mark.parametrize("restarts", [False, True])
def test_an_address_follows_its_lease_to_another_device(runner, restarts):
    laptop_id = runner.feed_packets(build_client(LAPTOP, FIRST, 0, 100)).find_device(FIRST).id
    runner = runner.restart() if restarts else runner
    runner.feed_packets(build_client(PRINTER, FIRST, 130, 200) + build_client(LAPTOP, SECOND, 600, 700))
    assert runner.find_device(FIRST).macs == [PRINTER]
    assert (runner.find_device(SECOND).id, runner.find_device(SECOND).addresses) == (laptop_id, [SECOND])


@pytest.mark.parametrize(
    "prefix_frame",
    [
        build_router_advertisement(ROUTER_MAC, "fe80::1", ["2001:db8:1::/64"]),
        build_neighbor_solicitation(LAPTOP, "2001:db8:1::100", "fe80::1"),
    ],
    ids=["advertisement", "solicitation"],
)
def test_the_id_survives_rotating_global_addresses(runner, prefix_frame):
    packets = [(0, prefix_frame), *build_host(LAPTOP, FIRST, 0)]
    for hour in range(1, 41):
        packets += build_traffic(LAPTOP, f"2001:db8:1::{hour}", hour * HOUR)
    packets += build_traffic(ROUTER_MAC, "2001:db8:2::9", 50)
    (device,) = runner.feed_packets(packets).list_hosts()
    assert runner.find_device("2001:db8:1::40").id == runner.find_device(FIRST).id == device.id
    assert len(device.addresses) == 17
    assert runner.find_device("2001:db8:1::1") is runner.find_device("2001:db8:2::9") is None
    runner = runner.restart().feed_packets(build_traffic(LAPTOP, "2001:db8:1::99", 50 * HOUR))
    assert runner.find_device("2001:db8:1::99").id == device.id


@pytest.mark.parametrize("identity", [{"host_name": "Kitchen-Tablet"}, {"client_id": b"\x00serial-7"}])
@pytest.mark.parametrize("address", [FIRST, SECOND])
@pytest.mark.parametrize("start", [310, 2 * HOUR])
def test_the_id_survives_a_randomized_mac(runner, identity, address, start):
    device_id = (
        runner.feed_packets(build_client(RANDOM_MACS[0], FIRST, 0, 300, **identity)).find_device(FIRST).id
    )
    runner.feed_packets(build_client(RANDOM_MACS[1], address, start, start + 300, **identity))
    assert [(device.id, device.macs) for device in runner.list_hosts()] == [(device_id, RANDOM_MACS[::-1])]
    assert runner.find_device(address).id == device_id
    assert [kept_id for kept_id, _ in runner.inventory.take_merges()] == [device_id]


@pytest.mark.parametrize(
    ("macs", "name", "first_end"),
    [
        (RANDOM_MACS, "Kitchen-Tablet", 2000),
        (RANDOM_MACS, "iPhone", 2000),
        (RANDOM_MACS, "android", 100),
        ([LAPTOP, PRINTER], "smart-plug", 100),
    ],
    ids=["active together", "iPhones", "a factory name", "burned-in MACs"],
)
def test_namesakes_stay_two(runner, macs, name, first_end):
    packets = build_client(macs[0], FIRST, 0, first_end, host_name=name)
    runner.feed_packets(packets + build_client(macs[1], SECOND, 900, 2000, host_name=name))
    assert [device.macs for device in runner.list_hosts()] == [[mac] for mac in macs]


def test_a_wrong_merge_is_undone_when_both_macs_are_active(runner):
    packets = build_client(RANDOM_MACS[0], FIRST, 0, 100, host_name="tablet")
    device_id = runner.feed_packets(packets).find_device(FIRST).id
    runner.feed_packets(build_client(RANDOM_MACS[1], SECOND, 900, 1500, host_name="tablet"))
    assert len(runner.list_hosts()) == 1
    runner.feed_packets(
        build_host(RANDOM_MACS[0], FIRST, 1600, 3000) + build_host(RANDOM_MACS[1], SECOND, 1610, 3000)
    )
    assert [(each.macs, each.addresses) for each in runner.list_hosts()] == [
        ([RANDOM_MACS[0]], [FIRST]),
        ([RANDOM_MACS[1]], [SECOND]),
    ]
    assert runner.find_device(FIRST).id == device_id


def test_a_router_is_one_device_and_the_hosts_behind_it_are_not(runner):
    packets = build_host(ROUTER_MAC, "10.1.0.1", 0, 900) + build_traffic(ROUTER_MAC, GATEWAY, 0, 900)
    packets += [(0, build_router_advertisement(ROUTER_MAC, "fe80::1"))]
    for address in ("10.2.0.5", "10.2.0.6"):
        packets += [(1, build_arp_reply(ROUTER_MAC, address, LAPTOP, FIRST))]  # proxy ARP
        packets += build_traffic(ROUTER_MAC, address, 2, 900)
    packets += [(1, build_arp_reply(ROUTER_MAC, "10.2.0.7", LAPTOP, FIRST))]
    hosts = runner.feed_packets(packets).list_hosts()
    assert [(each.addresses, each.macs, each.via_mac) for each in hosts] == [
        (["10.2.0.5"], [], ROUTER_MAC),
        (["10.2.0.6"], [], ROUTER_MAC),
    ]
    assert set(runner.find_device(GATEWAY).addresses) == {GATEWAY, "10.1.0.1", "fe80::1"}


def test_a_routed_host_that_is_seen_before_its_router_keeps_its_id():
    runner = InventoryRunner().feed_packets(build_traffic(ROUTER_MAC, "10.2.0.5", 0))
    host_id = runner.find_device("10.2.0.5").id
    packets = [each for index in range(4) for each in build_traffic(ROUTER_MAC, f"198.51.{index}.1", 5)]
    runner.feed_packets(packets + build_router(10))
    assert [(device.id, device.macs) for device in runner.list_hosts()] == [(host_id, [])]
    assert runner.find_device(GATEWAY).macs == [ROUTER_MAC]


@pytest.mark.parametrize("dhcp_macs", [(LAPTOP, PRINTER), (EXTENDER, EXTENDER), None], ids=str)
def test_hosts_behind_an_extender_are_told_apart(runner, dhcp_macs):
    packets = []
    for index, (address, name) in enumerate([(FIRST, "laptop"), (SECOND, "printer")]):
        packets += build_host(EXTENDER, address, 1 + 400 * index, 2000)
        if dhcp_macs:
            packets += build_lease(
                dhcp_macs[index], address, 400 * index, host_name=name, source_mac=EXTENDER
            )
    hosts = runner.feed_packets(packets).list_hosts()
    assert [device.addresses for device in hosts] == [[FIRST], [SECOND]]
    assert [device.host_names for device in hosts] == ([["laptop"], ["printer"]] if dhcp_macs else [[], []])
    runner = runner.restart()
    runner.feed_packets(build_host(EXTENDER, FIRST, 3000, 4000) + build_host(EXTENDER, SECOND, 3000, 4000))
    assert [device.id for device in runner.list_hosts()] == [device.id for device in hosts]


def test_a_device_keeps_its_id_behind_an_extender(runner):
    device_id = runner.feed_packets(build_client(LAPTOP, FIRST, 0, 100)).find_device(FIRST).id
    runner.feed_packets(build_client(LAPTOP, SECOND, 600, 1100, source_mac=EXTENDER))
    runner.feed_packets(build_client(LAPTOP, THIRD, 1200, 1300, source_mac=EXTENDER))
    assert [(device.id, device.via_mac) for device in runner.list_hosts()] == [(device_id, EXTENDER)]
    assert runner.find_device(THIRD).id == device_id


def test_a_link_without_macs_has_a_device_for_each_local_address():
    packets = [
        each for address in (FIRST, SECOND, "203.0.113.9") for each in build_traffic(LAPTOP, address, 0)
    ]
    capture = build_pcap([(time, frame[14:]) for time, frame in sort_by_time(packets)], link=101)
    hosts = InventoryRunner().feed_packets(capture).list_hosts()
    assert [(device.addresses, device.macs) for device in hosts] == [([FIRST], []), ([SECOND], [])]


@pytest.mark.parametrize("victim_end", [3000, 10], ids=["mirror port", "switch port"])
def test_a_spoofer_takes_no_address_and_becomes_no_router(runner, victim_end):
    packets = build_client(LAPTOP, FIRST, 0, victim_end, host_name="laptop") + build_host(ATTACKER, THIRD, 5)
    packets += build_traffic(LAPTOP, "fe80::1:1", 0, victim_end)
    for time in range(100, 3000, 100):
        packets += [
            (time, build_arp_reply(ATTACKER, GATEWAY, LAPTOP, FIRST)),
            (time, build_arp_request(ATTACKER, FIRST, GATEWAY)),
            (time, build_neighbor_advertisement(ATTACKER, "fe80::1:1")),
            (time, build_mdns_response(ATTACKER, FIRST, "renamed.local")),
        ]
        packets += build_traffic(ATTACKER, FIRST, time) + build_traffic(
            ATTACKER, f"198.51.{time // 100}.1", time
        )
    hosts = runner.feed_packets(packets).list_hosts()
    assert [(device.macs, set(device.addresses), device.host_names) for device in hosts] == [
        ([LAPTOP], {FIRST, "fe80::1:1"}, ["laptop"]),
        ([ATTACKER], {THIRD}, []),
    ]
    assert runner.find_device(GATEWAY).macs == [ROUTER_MAC]


def test_a_silent_device_gets_its_address_back_from_a_forged_lease(runner):
    runner.feed_packets(build_client(LAPTOP, FIRST, 0) + build_client(ATTACKER, FIRST, 900, 1100))
    runner.feed_packets(build_host(LAPTOP, FIRST, 1200, 1500) + build_host(ATTACKER, FIRST, 1210, 2000))
    assert runner.find_device(FIRST).macs == [LAPTOP]


def test_a_starver_renames_and_joins_no_device(runner):
    packets = build_client(RANDOM_MACS[0], FIRST, 0, host_name="tablet") + build_host(
        ATTACKER, THIRD, 0, 3000
    )
    for address in (FIRST, SECOND, THIRD):
        packets += build_lease(RANDOM_MACS[0], address, 900, host_name="renamed", source_mac=ATTACKER)
    packets += build_lease(RANDOM_MACS[1], "192.168.90.99", 901, host_name="tablet")
    for index in range(100, 140):
        packets += build_lease(0x0A_00_00_00_00_00 + index, f"192.168.90.{index}", 902 + index)
    runner.feed_packets(packets)
    tablet = runner.find_device(FIRST)
    assert (tablet.macs, tablet.addresses, tablet.host_names) == ([RANDOM_MACS[0]], [FIRST], ["tablet"])
    assert runner.find_device(THIRD).host_names == []
    assert len(runner.list_hosts()) <= 6


def test_macs_that_only_deny_duplicate_address_detection_are_no_devices(runner):
    packets = [
        (index, build_neighbor_advertisement(0x02_03_00_00_00_00 + index, f"fd00::{index}"))
        for index in range(1, 30)
    ]
    assert runner.feed_packets(packets).list_hosts() == []
