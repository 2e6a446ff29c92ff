"""DHCP starvation, address sweeps, their look-alikes, and floods of forged keys."""

import pytest

from protocol_packets import (
    REQUEST,
    V6_SOLICIT,
    build_arp_request,
    build_dhcp_request,
    build_dhcpv6,
    build_neighbor_solicitation,
    build_udp_frame,
)
from sensor.lan_attacks import (
    ATTACKER,
    ATTACKS,
    GATEWAY,
    SERVER,
    VICTIM,
    build_advertisement,
    build_arp_poisoning,
    build_arp_sweep,
    build_forwarded_packets,
    build_lease,
    build_neighbor_sweep,
    build_request,
    build_resolution,
    build_starvation,
    create_forged_mac,
    create_host,
    repeat_frames,
)
from sensor.lan_runner import find_attackers, find_incidents

HOSTS = [create_host(number) for number in range(100, 250)]
STARVATION = "DHCP starvation"


def test_each_attack_is_one_incident_when_all_happen_at_once():
    incidents = find_incidents([packet for build_attack in ATTACKS.values() for packet in build_attack()])
    assert sorted(incident.title for incident in incidents) == sorted(ATTACKS)


@pytest.mark.parametrize("source_mac", [None, ATTACKER.mac], ids=["forged frames", "real frames"])
@pytest.mark.parametrize("interval", [0.001, 4])
def test_starvation_blames_the_requester(source_mac, interval):
    packets = build_starvation(200, interval, source_mac) + repeat_frames(
        [build_request(ATTACKER, GATEWAY)], 30, 30
    )
    assert [each[:3] for each in find_incidents(packets)] == [(STARVATION, source_mac, "0.0.0.0")]


@pytest.mark.parametrize("field", ["client_id", "address"])
def test_starvation_with_one_hardware_address(field):
    packets = [(0, build_request(ATTACKER, GATEWAY))]
    for index, host in enumerate(HOSTS):
        value = host.address if field == "address" else host.mac.encode()
        packets.append((index / 10, build_dhcp_request(ATTACKER.mac, REQUEST, **{field: value})))
    assert find_attackers(packets) == [(STARVATION, ATTACKER.mac)]


def test_a_starved_servers_address_checks_are_no_sweep_but_hide_none():
    checks = build_arp_sweep(SERVER, 0.05, 0.001)
    incidents = find_attackers(build_starvation(600) + checks + build_arp_sweep(start=10))
    assert sorted(incidents) == [("ARP sweep", ATTACKER.mac), (STARVATION, None)]


@pytest.mark.parametrize("interval", [0.004, 5])
def test_an_arp_sweep_is_one_incident(interval):
    (incident,) = find_incidents(build_arp_sweep(interval=interval))
    assert incident[:3] == ("ARP sweep", ATTACKER.mac, ATTACKER.address)


def test_a_sweep_of_a_small_subnet_is_found_where_replies_are_visible():
    packets = build_arp_sweep()[:64]
    assert find_incidents(packets) == []
    packets += repeat_frames(build_resolution(ATTACKER, GATEWAY), 0, 1, 0.1)
    assert find_attackers(packets) == [("ARP sweep", ATTACKER.mac)]


def test_a_sweep_from_the_unspecified_address():
    packets = [
        (time / 100, build_arp_request(ATTACKER.mac, "0.0.0.0", host.address))
        for time, host in enumerate(HOSTS)
    ]
    assert find_attackers(packets) == [("ARP sweep", ATTACKER.mac)]


def test_a_flood_of_forged_keys_hides_no_attack():
    flood = [
        (
            index / 2000,
            build_arp_request(create_forged_mac(index), f"10.0.{index >> 8}.{index & 255}", "10.1.0.1"),
        )
        for index in range(60000)
    ]
    attackers = find_attackers(flood + build_arp_poisoning(10) + build_arp_sweep(start=15))
    assert sorted(attackers) == [("ARP spoofing", ATTACKER.mac), ("ARP sweep", ATTACKER.mac)]


def build_power_cut(get_mac=lambda host: host.mac):
    packets = []
    for index, host in enumerate(HOSTS):
        packets += build_lease(index / 50, GATEWAY, host)
        packets.append((index / 50 + 5, build_request(host._replace(mac=get_mac(host)), GATEWAY)))
    return packets


def build_relayed_clients():
    packets = []
    for index, host in enumerate(HOSTS):
        for time, frame in build_lease(index / 10, SERVER, host)[::2]:
            message = frame[42:66] + bytes([192, 168, 50, 1]) + frame[70:]
            endpoints = (GATEWAY.address, 67), (SERVER.address, 67)
            packets.append((time, build_udp_frame(GATEWAY.mac, SERVER.mac, *endpoints, message)))
    return packets


def build_ipv6_startups():
    frames = [build_neighbor_solicitation(host.mac, "::", host.link_local) for host in HOSTS]
    frames += [build_dhcpv6(V6_SOLICIT, host.mac, host.link_local, host.mac) for host in HOSTS]
    return repeat_frames(frames, 0, 1)


def build_cable_modem_traffic():
    return [
        (
            index / 20,
            build_arp_request(SERVER.mac, f"100.{64 + index % 3}.0.9", f"100.{64 + index % 3}.{index}.7"),
        )
        for index in range(250)
    ]


def build_monitor():
    """It asks for all its hosts before the first one answers, and a fifth of them are off."""
    resolutions = [build_resolution(SERVER, host) for host in HOSTS]
    frames = [request for request, _ in resolutions] + [reply for _, reply in resolutions[30:]]
    return repeat_frames(frames, 300, 5)


ROUTED_PACKET = build_udp_frame(SERVER.mac, VICTIM.mac, ("192.168.7.7", 9), (VICTIM.address, 9), b"x")
LOOKALIKES = {
    "power cut": build_power_cut,
    "power cut behind an extender": lambda: build_power_cut(lambda host: SERVER.mac),
    "power cut with IPv6": build_ipv6_startups,
    "DHCP server down": lambda: repeat_frames([build_dhcp_request(host.mac) for host in HOSTS], 4, 10),
    "relayed clients": build_relayed_clients,
    "cable modem": build_cable_modem_traffic,
    "monitor": build_monitor,
    "monitor on a switch port": lambda: [
        *repeat_frames([build_request(host, GATEWAY) for host in HOSTS], 0, 1),
        *repeat_frames([build_request(SERVER, host) for host in HOSTS], 60, 5, 10),
    ],
    "gateway": lambda: (
        repeat_frames(build_forwarded_packets(SERVER), 0, 1) + build_arp_sweep(SERVER, start=1)
    ),
    "router between subnets": lambda: [(0.1, ROUTED_PACKET), *build_arp_sweep(SERVER)],
    "router that DHCP names": lambda: (
        build_lease(0, GATEWAY, VICTIM, router=SERVER.address) + build_arp_sweep(SERVER, start=60)
    ),
    "router on a switch port": lambda: build_arp_sweep(GATEWAY),
    "IPv6 router": lambda: [(0, build_advertisement(SERVER)), *build_neighbor_sweep(SERVER)],
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_lookalikes_raise_no_alert(name):
    assert find_incidents(LOOKALIKES[name]()) == []
