"""ARP and neighbour discovery spoofing, address denial, and the benign traffic that resembles them."""

import random

import pytest

from flowwarden.schema.families import Severity
from protocol_packets import (
    build_arp_reply,
    build_arp_request,
    build_neighbor_advertisement,
    build_neighbor_solicitation,
)
from sensor.lan_attacks import (
    ATTACKER,
    GATEWAY,
    SERVER,
    VICTIM,
    add_vlan_tag,
    build_address_denial,
    build_advertisement,
    build_announcement,
    build_arp_poisoning,
    build_broadcast_reply,
    build_forwarded_packets,
    build_lease,
    build_ordinary_traffic,
    build_reply,
    build_request,
    build_resolution,
    build_solicitation,
    build_solicited_advertisement,
    create_forged_mac,
    create_host,
    repeat_frames,
)
from sensor.lan_runner import find_attackers, find_incidents

ARP_SPOOFER = [("ARP spoofing", ATTACKER.mac)]
ND_SPOOFER = [("Neighbour discovery spoofing", ATTACKER.mac)]
DENIAL = "Denial of duplicate address detection"
OTHER = create_host(40)
CLIENTS = [create_host(number) for number in range(100, 108)]
ATTACKER_REQUEST = (25, build_request(ATTACKER, VICTIM))
POISON = build_reply(ATTACKER.mac, GATEWAY, VICTIM)


def test_the_summary_names_both_macs_and_the_gateway():
    (incident,) = find_incidents(
        [*build_ordinary_traffic(120), ATTACKER_REQUEST, *repeat_frames([POISON], 2, 30, 30)]
    )
    assert incident[:4] == ("ARP spoofing", ATTACKER.mac, ATTACKER.address, Severity.HIGH)
    assert incident.summary == (
        f"{ATTACKER.mac} now claims the gateway's address {GATEWAY.address}, "
        f"which {GATEWAY.mac} still answers for."
    )


@pytest.mark.parametrize(
    ("frame", "interval"),
    [
        (POISON, 0.01),
        (POISON, 60),
        (build_announcement(ATTACKER.mac, GATEWAY), 2),
        (build_broadcast_reply(ATTACKER.mac, GATEWAY), 10),
        (build_arp_request(ATTACKER.mac, GATEWAY.address, VICTIM.address, destination_mac=VICTIM.mac), 2),
        (build_arp_request(ATTACKER.mac, GATEWAY.address, VICTIM.address), 2),
        (build_reply(ATTACKER.mac, VICTIM, GATEWAY), 2),
        (build_announcement(ATTACKER.mac, VICTIM), 2),
    ],
    ids=[
        "fast",
        "slow",
        "announcements",
        "broadcast replies",
        "unicast requests",
        "broadcast requests",
        "replies for a client",
        "announcements for a client",
    ],
)
def test_poisoning_one_end(frame, interval):
    attack = repeat_frames([frame], interval, min(int(240 / interval), 400), 30)
    assert find_attackers([*build_ordinary_traffic(300), ATTACKER_REQUEST, *attack]) == ARP_SPOOFER


def test_poisoning_both_ends_needs_no_other_traffic():
    assert find_attackers(build_arp_poisoning()[1:]) == ARP_SPOOFER


def test_poisoning_one_end_while_the_owner_is_invisible():
    packets = [(0, build_request(VICTIM, SERVER)), *repeat_frames([POISON], 2, 12, 1)]
    (incident,) = find_incidents(packets)
    assert (incident.mac, incident.source) == (ATTACKER.mac, "0.0.0.0")


def test_broadcast_poisoning_while_the_owner_is_invisible():
    attack = repeat_frames([build_broadcast_reply(ATTACKER.mac, GATEWAY)], 2, 12, 30)
    assert find_attackers([ATTACKER_REQUEST, *attack]) == ARP_SPOOFER


def test_a_racing_spoofer_needs_no_address_of_its_own():
    frames = [*build_resolution(VICTIM, GATEWAY), POISON]
    assert find_attackers(build_lease(0, GATEWAY, VICTIM) + repeat_frames(frames, 0.5, 10, 1)) == ARP_SPOOFER


def test_a_spoofer_that_races_the_gateways_replies():
    frames = [*build_resolution(VICTIM, GATEWAY), POISON]
    packets = [*build_ordinary_traffic(40), ATTACKER_REQUEST, *repeat_frames(frames, 45, 6, 40)]
    assert find_attackers(packets) == ARP_SPOOFER


@pytest.mark.parametrize(
    "frame", [POISON, build_announcement(ATTACKER.mac, GATEWAY)], ids=["reply", "announcement"]
)
def test_a_spoofer_that_was_seen_first_is_blamed_and_not_the_defending_owner(frame):
    defence = repeat_frames([build_announcement(GATEWAY.mac, GATEWAY)], 2, 40, 10.01)
    packets = [
        *repeat_frames([frame], 2, 50),
        ATTACKER_REQUEST,
        *defence,
        *build_ordinary_traffic(80, start=11),
    ]
    assert find_attackers(packets) == ARP_SPOOFER


def test_restoring_the_cache_does_not_blame_the_owner():
    restoration = build_reply(GATEWAY.mac, GATEWAY, VICTIM, source_mac=ATTACKER.mac)
    assert find_attackers(build_arp_poisoning() + repeat_frames([restoration], 1, 12, 61)) == ARP_SPOOFER


def test_poisoning_a_whole_subnet_for_an_hour_is_one_incident():
    frames = [
        build_reply(ATTACKER.mac, *pair) for host in CLIENTS for pair in ((GATEWAY, host), (host, GATEWAY))
    ]
    assert find_attackers(build_ordinary_traffic(3600) + repeat_frames(frames, 10, 350, 30)) == ARP_SPOOFER


def test_a_spoofer_that_changes_its_mac_is_one_incident():
    attack = [(30 + index, build_reply(create_forged_mac(index), GATEWAY, VICTIM)) for index in range(60)]
    assert [each.title for each in find_incidents(build_ordinary_traffic(120) + attack)] == ["ARP spoofing"]


def test_a_forged_virtual_mac_is_not_trusted():
    attack = repeat_frames([build_reply("00:00:5e:00:01:07", GATEWAY, VICTIM)], 2, 20, 30)
    assert find_attackers(build_ordinary_traffic(120) + attack) == [("ARP spoofing", "00:00:5e:00:01:07")]


def test_the_gateways_mac_survives_a_restart():
    state, attack = {}, repeat_frames([build_announcement(ATTACKER.mac, GATEWAY)], 2, 15)
    assert find_incidents(build_ordinary_traffic(700), state) == find_incidents(attack) == []
    (incident,) = find_incidents(attack, state)
    assert incident.mac == ATTACKER.mac
    assert incident.summary.endswith(f"which belongs to {GATEWAY.mac}.")


def test_a_replaced_gateway_is_learned():
    state, replacement = {}, GATEWAY._replace(mac=OTHER.mac)
    announcements = repeat_frames([build_announcement(replacement.mac, GATEWAY)], 5, 200, 800)
    packets = build_ordinary_traffic(700) + build_ordinary_traffic(1500, replacement, 800) + announcements
    assert find_incidents(packets, state) == []
    (incident,) = find_incidents([(0, build_request(VICTIM, SERVER)), *repeat_frames([POISON], 2, 5)], state)
    assert incident.summary.endswith(f"which belongs to {replacement.mac}.")


def build_ipv6_traffic():
    frames = [
        build_advertisement(GATEWAY),
        build_solicitation(GATEWAY, VICTIM),
        build_solicitation(VICTIM, GATEWAY),
    ]
    return [*repeat_frames(frames, 20, 10), (1, build_solicitation(ATTACKER, GATEWAY))]


@pytest.mark.parametrize("destination_mac", [None, VICTIM.mac], ids=["multicast", "unicast"])
def test_unsolicited_neighbor_advertisements(destination_mac):
    frame = build_neighbor_advertisement(ATTACKER.mac, GATEWAY.link_local, destination_mac=destination_mac)
    assert find_attackers(build_ipv6_traffic() + repeat_frames([frame], 3, 30, 30)) == ND_SPOOFER


@pytest.mark.parametrize("is_override", [True, False], ids=["parasite", "proxy or anycast"])
def test_a_second_answer_to_each_solicitation_is_spoofing_only_with_override(is_override):
    frames = [
        build_solicitation(GATEWAY, VICTIM),
        build_solicited_advertisement(VICTIM.mac, VICTIM, GATEWAY),
        build_solicited_advertisement(ATTACKER.mac, VICTIM, GATEWAY, is_override=is_override),
    ]
    attackers = find_attackers(build_ipv6_traffic() + repeat_frames(frames, 15, 10, 30))
    assert attackers == (ND_SPOOFER if is_override else [])


def test_address_denial():
    assert find_attackers(build_address_denial()) == [(DENIAL, ATTACKER.mac)]


def test_address_denial_with_changing_macs_is_one_incident():
    (incident,) = find_incidents(build_address_denial(create_forged_mac))
    assert incident.title == DENIAL
    assert VICTIM.mac in incident.summary


def test_denying_one_arp_probe_of_each_host():
    packets = []
    for time, host in enumerate(CLIENTS):
        packets.append((time, build_arp_request(host.mac, "0.0.0.0", host.address)))
        packets.append((time + 0.01, build_arp_reply(ATTACKER.mac, host.address, host.mac, "0.0.0.0")))
    assert find_attackers(packets) == [(DENIAL, ATTACKER.mac)]


def build_startup(time, host):
    """Three probes and two announcements, as in RFC 5227."""
    probes = repeat_frames([build_arp_request(host.mac, "0.0.0.0", host.address)], 1, 3, time)
    return probes + repeat_frames([build_announcement(host.mac, host)], 2, 2, time + 4)


def build_probes_for_a_used_address():
    frames = [
        build_arp_request(OTHER.mac, "0.0.0.0", VICTIM.address),
        build_arp_reply(VICTIM.mac, VICTIM.address, OTHER.mac, "0.0.0.0"),
    ]
    return build_ordinary_traffic(300) + repeat_frames(frames, 2, 100, 5)


def build_new_leases():
    packets = build_ordinary_traffic(60)
    for index, client in enumerate(CLIENTS):
        time, successor = 60 + 40 * index, VICTIM._replace(mac=client.mac)
        packets += [(time - 1, build_request(client, GATEWAY)), *build_lease(time, GATEWAY, successor)]
        packets += [
            *build_startup(time + 1, successor),
            (time + 8, build_broadcast_reply(client.mac, VICTIM)),
        ]
        packets += repeat_frames(build_resolution(successor, GATEWAY), 5, 6, time + 9)
    return packets


def build_virtual_router_failovers(virtual_mac):
    packets = []
    for index in range(8):
        master = (SERVER, OTHER)[index % 2]
        announcement = build_arp_request(virtual_mac, GATEWAY.address, GATEWAY.address, source_mac=master.mac)
        reply = build_reply(virtual_mac, GATEWAY, VICTIM, source_mac=master.mac)
        frames = [*build_forwarded_packets(master), build_request(master, VICTIM), announcement]
        packets += repeat_frames([*frames, build_request(VICTIM, GATEWAY), reply], 3, 10, 30 * index)
    return packets


def build_keepalived_failovers():
    """Each new master announces its real MAC 5 times, and again after 5 seconds."""
    packets = build_lease(0, SERVER, VICTIM, router=GATEWAY.address)
    for index in range(10):
        master, time = (SERVER, OTHER)[index % 2], 1 + 60 * index
        virtual = GATEWAY._replace(mac=master.mac)
        packets += repeat_frames([build_announcement(master.mac, GATEWAY)] * 5, 5, 2, time)
        packets += repeat_frames(
            [build_request(master, VICTIM), *build_resolution(VICTIM, virtual)], 5, 12, time
        )
    return packets


def build_glbp():
    packets = build_lease(0, SERVER, VICTIM, router=GATEWAY.address)
    for index in range(200):
        client, forwarder = CLIENTS[index % 7], f"00:07:b4:00:01:0{1 + index % 4}"
        reply = build_reply(forwarder, GATEWAY, client, source_mac=SERVER.mac)
        packets += repeat_frames(
            [build_request(SERVER, client), build_request(client, GATEWAY), reply], 0, 1, index
        )
    return packets


def build_proxy_arp():
    """The router answers in both directions for hosts on isolated ports."""
    frames = [build_request(GATEWAY, VICTIM)]
    for host in CLIENTS:
        frames += [build_request(VICTIM, host), build_reply(GATEWAY.mac, host, VICTIM)]
        frames += [build_request(host, VICTIM), build_reply(GATEWAY.mac, VICTIM, host)]
    return build_ordinary_traffic(600) + repeat_frames(frames, 30, 20, 1)


def build_extender(get_mac):
    """Clients roam between the access point and the extender every minute."""
    packets = build_ordinary_traffic(600) + repeat_frames([build_request(OTHER, GATEWAY)], 30, 20)
    for minute in range(10):
        for client in CLIENTS:
            host = client._replace(mac=get_mac(client)) if minute % 2 else client
            packets += build_startup(60 * minute, host)
            packets += repeat_frames(build_resolution(GATEWAY, host), 10, 5, 60 * minute + 10)
    return packets


def build_sleep_proxy():
    packets = repeat_frames([build_request(SERVER, GATEWAY)], 60, 60)
    for time in range(0, 3600, 600):
        packets += build_startup(time, VICTIM) + repeat_frames(
            build_resolution(VICTIM, GATEWAY), 10, 4, time + 7
        )
        takeover = [
            build_announcement(SERVER.mac, VICTIM),
            build_neighbor_advertisement(SERVER.mac, VICTIM.link_local),
        ]
        packets += [(time + 40 + delay, frame) for delay in (0, 1, 3, 7, 15, 31, 63) for frame in takeover]
        packets.append((time + 5, build_solicitation(VICTIM, GATEWAY)))
        answers = [build_request(GATEWAY, VICTIM), build_reply(SERVER.mac, VICTIM, GATEWAY)]
        packets += repeat_frames(answers, 30, 18, time + 60)
    return packets


def build_bond(second_mac):
    """In balance-alb mode, each broadcast request is followed by replies that reassign the peers."""
    frames = [build_request(SERVER, GATEWAY)]
    frames += [
        build_reply((SERVER.mac, second_mac)[index % 2], SERVER, peer) for index, peer in enumerate(CLIENTS)
    ]
    return repeat_frames(frames, 4, 100)


def build_two_ports():
    """Linux answers for both of its addresses on both ports."""
    frames = [build_request(SERVER, GATEWAY), build_request(OTHER, GATEWAY)]
    for host in (SERVER, OTHER):
        frames += [
            build_request(VICTIM, host),
            *(build_reply(port.mac, host, VICTIM) for port in (SERVER, OTHER)),
        ]
    return repeat_frames(frames, 10, 60)


def build_address_conflict():
    """Both hosts use the address, and defend it every 10 seconds."""
    twin = VICTIM._replace(mac=OTHER.mac)
    frames = [build_announcement(host.mac, VICTIM) for host in (VICTIM, twin)]
    frames += [*build_resolution(twin, GATEWAY), *build_resolution(GATEWAY, twin)]
    return build_ordinary_traffic(600) + repeat_frames(frames, 10, 50, 30)


def build_new_card():
    frame = build_neighbor_advertisement(OTHER.mac, VICTIM.link_local)
    return repeat_frames([build_solicitation(VICTIM, GATEWAY)], 10, 6) + repeat_frames([frame], 1, 3, 51)


def build_cloned_host():
    """It has the same interface identifier in 5 prefixes, and retries."""
    frames = []
    for address in ("fe80::7", *(f"2001:db8:{prefix}::7" for prefix in range(4))):
        frames += [build_neighbor_solicitation(OTHER.mac, "::", address)]
        frames += [build_neighbor_advertisement(VICTIM.mac, address)]
    return repeat_frames(frames, 30, 10)


def build_slaac():
    packets = repeat_frames([build_advertisement(GATEWAY)], 10, 10)
    for index in range(80):
        host, address = CLIENTS[index % 8], f"2001:db8:1::{index + 1}:1"
        packets.append((index, build_neighbor_solicitation(host.mac, "::", address)))
        packets.append((index + 1, build_neighbor_advertisement(host.mac, address)))
    return packets


def build_vlans_with_one_subnet():
    twin = GATEWAY._replace(mac=OTHER.mac)
    return [
        packet
        for vlan_id, gateway in ((10, GATEWAY), (20, twin))
        for packet in add_vlan_tag(
            build_ordinary_traffic(300, gateway)
            + repeat_frames([build_announcement(gateway.mac, gateway)], 2, 150),
            vlan_id,
        )
    ]


LOOKALIKES = {
    "probes": build_probes_for_a_used_address,
    "new lease": build_new_leases,
    "VRRP": lambda: build_virtual_router_failovers("00:00:5e:00:01:01"),
    "HSRP": lambda: build_virtual_router_failovers("00:00:0c:07:ac:01"),
    "keepalived": build_keepalived_failovers,
    "GLBP": build_glbp,
    "proxy ARP": build_proxy_arp,
    "extender with one MAC": lambda: build_extender(lambda client: OTHER.mac),
    "extender with mapped MACs": lambda: build_extender(lambda client: "02:0f:b5" + client.mac[8:]),
    "sleep proxy": build_sleep_proxy,
    "bond on one card": lambda: build_bond(SERVER.mac[:-1] + "1"),
    "bond on two cards": lambda: build_bond(OTHER.mac),
    "two ports on one subnet": build_two_ports,
    "address conflict": build_address_conflict,
    "Wi-Fi keep-alives": lambda: [
        *build_ordinary_traffic(600),
        *repeat_frames([build_reply(SERVER.mac, SERVER, GATEWAY)], 10, 60),
    ],
    "replies without their requests": lambda: repeat_frames(
        [build_reply(SERVER.mac, SERVER, GATEWAY)], 1, 60
    ),
    "factory default address": lambda: [
        packet
        for number in range(30)
        for packet in build_startup(number, SERVER._replace(mac=create_host(number).mac))
    ],
    "new card": build_new_card,
    "true duplicate": build_cloned_host,
    "SLAAC": build_slaac,
    "VLANs with one subnet": build_vlans_with_one_subnet,
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_lookalikes_raise_no_alert(name):
    assert find_incidents(LOOKALIKES[name]()) == []


@pytest.mark.parametrize("name", LOOKALIKES)
def test_lookalikes_raise_no_alert_on_a_mirror_port_that_drops_and_duplicates(name):
    rng = random.Random(1)
    packets = [(time + copy / 10**4, frame) for time, frame in LOOKALIKES[name]() for copy in range(2)]
    assert find_incidents([packet for packet in packets if rng.random() > 0.25]) == []
