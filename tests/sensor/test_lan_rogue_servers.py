"""Rogue DHCP servers, DHCPv6 servers and routers, and the benign traffic that resembles them."""

import pytest

from flowwarden.schema.families import Severity
from protocol_packets import (
    DESTINATION_OPTIONS_HEADER,
    FIRST_FRAGMENT_HEADER,
    REQUEST,
    build_dhcp_request,
    build_router_advertisement,
    pack_address,
    set_macs,
)
from sensor.lan_attacks import (
    ATTACKER,
    GATEWAY,
    HIGH_PREFERENCE,
    MANAGED,
    SERVER,
    VICTIM,
    add_vlan_tag,
    build_advertisement,
    build_dhcp6_reply,
    build_forwarded_packets,
    build_lease,
    build_offer,
    build_ordinary_traffic,
    build_rogue_dhcp,
    build_rogue_dhcp6,
    build_rogue_router,
    create_forged_mac,
    create_host,
    repeat_frames,
)
from sensor.lan_runner import find_attackers, find_incidents

HOUR = 3600
ROGUE_DHCP = [("Rogue DHCP server", ATTACKER.mac)]
ROGUE_DHCP6 = [("Rogue DHCPv6 server", ATTACKER.mac)]
ROGUE_ROUTER = [("Rogue router advertisement", ATTACKER.mac)]
ROUTER_KILL = "Forged withdrawal of a router"
OTHER_GATEWAY, OTHER_CLIENT = create_host(1, 60), create_host(21, 60)
ADVERTISEMENTS = repeat_frames([build_advertisement(GATEWAY)], 200, 30)
DHCP_OPTIONS_OFFSET = 14 + 20 + 8 + 240


def test_the_summary_compares_both_offers():
    (incident,) = find_incidents(build_rogue_dhcp())
    assert incident[:4] == (*ROGUE_DHCP[0], ATTACKER.address, Severity.HIGH)
    assert f"the router {ATTACKER.address}" in incident.summary
    assert (
        f"while {GATEWAY.mac} ({GATEWAY.address}) hands out the router {GATEWAY.address}" in incident.summary
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"router": GATEWAY.address},
        {"router": GATEWAY.address, "dns_server": GATEWAY.address, "options": [(121, b"\1\0" + bytes(4))]},
        {"relay": "192.168.50.99"},
    ],
    ids=["router", "DNS server", "routes", "forged relay"],
)
@pytest.mark.parametrize("time", [0, 2], ids=["first", "second"])
def test_the_rogue_is_blamed_whichever_answers_first(options, time):
    packets = [*build_lease(1, GATEWAY, VICTIM), (time, build_offer(ATTACKER, **options))]
    assert find_attackers(repeat_frames(build_forwarded_packets(), 0, 1, -1) + packets) == ROGUE_DHCP


def test_a_home_router_that_serves_another_subnet():
    offer = build_offer(OTHER_GATEWAY, OTHER_CLIENT._replace(mac=VICTIM.mac))
    packets = [*build_lease(0, GATEWAY, VICTIM), (1, offer)]
    assert find_attackers(packets) == [("Rogue DHCP server", OTHER_GATEWAY.mac)]


def test_a_rogue_that_answers_for_days_is_one_incident():
    assert (
        find_attackers([each for hour in range(0, 72, 6) for each in build_rogue_dhcp(hour * HOUR)])
        == ROGUE_DHCP
    )


def test_the_known_server_survives_a_restart():
    state, attack = {}, [(0, build_offer(ATTACKER))]
    assert find_incidents(build_lease(0, GATEWAY, VICTIM), state) == find_incidents(attack) == []
    assert find_attackers(attack, state) == ROGUE_DHCP


def test_a_damaged_state_is_learned_again():
    state = {}
    find_incidents(build_lease(0, GATEWAY, VICTIM), state)
    damaged = {name: value[:-3] for name, value in state.items()}
    assert damaged
    assert find_attackers(build_rogue_dhcp(), damaged) == ROGUE_DHCP


def test_a_rogue_that_replaces_nothing_is_reported_again_after_a_restart():
    state = {}
    assert (
        find_attackers(build_rogue_dhcp6(), state)
        == find_attackers(build_rogue_dhcp6(), state)
        == ROGUE_DHCP6
    )


def test_a_replaced_server_is_reported_once_and_then_learned():
    state = {}
    find_incidents(build_lease(0, GATEWAY, VICTIM), state)
    assert find_attackers(build_lease(0, SERVER, VICTIM), state) == [("Rogue DHCP server", SERVER.mac)]
    leases = [packet for hour in range(0, 36, 6) for packet in build_lease(hour * HOUR, SERVER, VICTIM)]
    assert find_incidents(leases, state) == []
    assert (
        find_incidents(build_lease(0, GATEWAY, create_host(21)) + build_lease(60, SERVER, VICTIM), state)
        == []
    )


def test_a_clients_request_names_a_server_whose_replies_are_invisible():
    def build_choice(time, server):
        return [
            (time, build_dhcp_request(VICTIM.mac, REQUEST, address=VICTIM.address, server=server.address))
        ]

    state = {}
    assert find_incidents(build_choice(0, GATEWAY) + build_choice(HOUR, SERVER), state) == []
    (incident,) = find_incidents(build_choice(0, SERVER) + build_choice(9, ATTACKER), state)
    assert incident[:3] == ("Rogue DHCP server", None, ATTACKER.address)


@pytest.mark.parametrize(
    "packets",
    [
        build_rogue_dhcp6(),
        [*ADVERTISEMENTS, (9, build_dhcp6_reply(ATTACKER, dns_server="2001:db8::53"))],
        [*ADVERTISEMENTS, (9, build_dhcp6_reply(ATTACKER)[:62])],
        [
            (0, build_advertisement(GATEWAY, flags=MANAGED)),
            (1, build_dhcp6_reply(GATEWAY, dns_server="2001:db8:1::1")),
            (9, build_dhcp6_reply(ATTACKER, dns_server="2001:db8::53")),
        ],
        [*build_ordinary_traffic(60), (30, build_dhcp6_reply(ATTACKER, dns_server=ATTACKER.link_local))],
    ],
    ids=["link-local lease", "no managed flag", "truncated", "second server", "IPv4 network"],
)
def test_rogue_dhcp6_servers(packets):
    assert find_attackers(packets) == ROGUE_DHCP6


@pytest.mark.parametrize(
    "frame",
    [
        build_advertisement(ATTACKER, ["2001:db8:bad::/64"]),
        build_advertisement(ATTACKER, []),
        build_advertisement(ATTACKER, flags=HIGH_PREFERENCE),
        build_advertisement(ATTACKER, lifetime=0, dns_server=ATTACKER.link_local),
        build_advertisement(ATTACKER, lifetime=0, routes=["2000::/3"]),
        build_advertisement(ATTACKER._replace(link_local=GATEWAY.link_local)),
    ],
    ids=["prefix", "no prefix", "preference", "DNS server", "wide route", "the router's address"],
)
def test_rogue_routers(frame):
    assert find_attackers(ADVERTISEMENTS + repeat_frames([frame], 50, 100, 10)) == ROGUE_ROUTER


@pytest.mark.parametrize(
    "header", [FIRST_FRAGMENT_HEADER, DESTINATION_OPTIONS_HEADER], ids=["fragment", "options"]
)
def test_a_hidden_advertisement_needs_no_history(header):
    assert find_attackers([(0, build_advertisement(ATTACKER, extension_header=header))]) == ROGUE_ROUTER


def test_a_rogue_router_that_was_seen_first_is_blamed():
    assert find_attackers([*build_rogue_router()[1:], (20, build_advertisement(GATEWAY))]) == ROGUE_ROUTER


@pytest.mark.parametrize(("router", "expected"), [(ATTACKER, ROGUE_ROUTER), (GATEWAY, [])])
def test_the_first_router_of_an_ipv4_network_must_be_the_gateway(router, expected):
    state = {}
    find_incidents(repeat_frames(build_forwarded_packets(), 200, 25), state)
    assert find_attackers([*build_ordinary_traffic(60), (30, build_advertisement(router))], state) == expected


def test_an_advertisement_flood_is_one_incident():
    flood = [
        (9 + index / 100, build_router_advertisement(create_forged_mac(index), f"fe80::{index + 1:x}", []))
        for index in range(3000)
    ]
    assert [each.title for each in find_incidents(ADVERTISEMENTS + flood)] == ["Rogue router advertisement"]


def test_a_replaced_router_is_reported_once_across_restarts():
    state, frame = {}, build_advertisement(SERVER, ["2001:db8:2::/64"])
    find_incidents(ADVERTISEMENTS, state)
    assert find_attackers(repeat_frames([frame], 200, 5), state) == [
        ("Rogue router advertisement", SERVER.mac)
    ]
    assert find_incidents(repeat_frames([frame], 600, 200), state) == []


def test_router_kill_from_another_mac():
    frame = set_macs(build_advertisement(GATEWAY, lifetime=0), ATTACKER.mac)
    assert find_attackers([*ADVERTISEMENTS, (50, frame)]) == [(ROUTER_KILL, ATTACKER.mac)]


def test_router_kill_with_the_routers_mac_does_not_blame_the_router():
    kills = repeat_frames([build_advertisement(GATEWAY, lifetime=0)], 200, 30, 0.01)
    assert [each[:3] for each in find_incidents(ADVERTISEMENTS + kills)] == [(ROUTER_KILL, None, "::")]


def build_pxe_offer():
    frame = build_offer(SERVER, VICTIM._replace(address="0.0.0.0"))
    options = b"\x35\x01\x02\x36\x04" + pack_address(SERVER.address) + b"\x3c\x09PXEClient\xff"
    return frame[:DHCP_OPTIONS_OFFSET] + options.ljust(len(frame) - DHCP_OPTIONS_OFFSET, b"\0")


def build_relayed_offers():
    """Two central servers answer through each router of a redundant pair."""
    options = {"router": GATEWAY.address, "dns_server": "10.0.0.53"}
    frames = [
        build_offer(relay._replace(address=server), relay=relay.address, **options)
        for relay in (create_host(2), create_host(3))
        for server in ("10.0.0.67", "10.9.0.67")
    ]
    requests = [
        (hour * HOUR + 1, build_dhcp_request(VICTIM.mac, REQUEST, server=f"10.{9 * (hour > 25)}.0.67"))
        for hour in range(30)
    ]
    return repeat_frames(frames, HOUR, 30) + requests


def build_link(gateway, client, prefix):
    packets = repeat_frames(
        [*build_forwarded_packets(gateway, client), build_advertisement(gateway, [prefix])], 200, 40
    )
    return packets + [packet for hour in range(3) for packet in build_lease(hour * HOUR + 5, gateway, client)]


LINKS = (
    build_link(GATEWAY, VICTIM, "2001:db8:1::/64"),
    build_link(OTHER_GATEWAY, OTHER_CLIENT, "2001:db8:2::/64"),
)
LOOKALIKES = {
    "redundant servers": [
        packet
        for hour in range(30)
        for server in (GATEWAY, SERVER)[: 1 + (hour > 2)]
        for packet in build_lease(hour * HOUR, server, VICTIM, router=GATEWAY.address, dns_server="10.0.0.53")
    ],
    "relays": build_relayed_offers(),
    "PXE": [*build_lease(0, GATEWAY, VICTIM), (0.5, build_pxe_offer())],
    "changed settings": build_lease(0, GATEWAY, VICTIM)
    + build_lease(2 * HOUR, GATEWAY, VICTIM, dns_server="9.9.9.9"),
    "VLANs": add_vlan_tag(LINKS[0], 10) + add_vlan_tag(LINKS[1], 20),
    "VLANs without their tags": LINKS[0] + LINKS[1],
    "Thread border router": ADVERTISEMENTS
    + repeat_frames(
        [build_advertisement(SERVER, ["fd00:1::/64"], lifetime=0, flags=2, routes=["fd11::/64", "fc00::/7"])],
        180,
        10,
        5000,
    ),
    "redundant routers": ADVERTISEMENTS + repeat_frames([build_advertisement(SERVER)], 200, 30, 90),
    "shutdown": ADVERTISEMENTS + repeat_frames([build_advertisement(GATEWAY, lifetime=0)], 1, 3, 5801),
    "flapping uplink": ADVERTISEMENTS
    + repeat_frames([build_advertisement(GATEWAY, lifetime=0)], 200, 30, 100),
    "the router's DHCPv6": [
        *ADVERTISEMENTS,
        (5000, build_dhcp6_reply(GATEWAY, dns_server=GATEWAY.link_local)),
    ],
    "managed DHCPv6": [
        (0, build_advertisement(GATEWAY, flags=MANAGED)),
        *repeat_frames(
            [build_dhcp6_reply(each, dns_server="2001:db8::53") for each in (SERVER, create_host(31))],
            600,
            9,
            5,
        ),
    ],
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_lookalikes_raise_no_alert_before_or_after_a_restart(name):
    state = {}
    assert find_incidents(LOOKALIKES[name], state) == find_incidents(LOOKALIKES[name], state) == []
