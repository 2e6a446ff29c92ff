"""Attacks on ARP, neighbour discovery and DHCP, as their tools send them, and the traffic around them."""

from functools import partial
from typing import NamedTuple

from protocol_packets import (
    BROADCAST_MAC,
    DHCP_ACK,
    DISCOVER,
    OFFER,
    REQUEST,
    V6_ADVERTISE,
    V6_SOLICIT,
    build_arp_reply,
    build_arp_request,
    build_dhcp_reply,
    build_dhcp_request,
    build_dhcpv6,
    build_neighbor_advertisement,
    build_neighbor_solicitation,
    build_router_advertisement,
    build_udp_frame,
)

HIGH_PREFERENCE, MANAGED = 0x08, 0x80


class Host(NamedTuple):
    mac: str
    address: str
    link_local: str


def create_host(number, subnet=50):
    """The MACs of different hosts are not adjacent."""
    mac = f"74:da:{subnet:02x}:{number >> 8:02x}:{number & 255:02x}:10"
    return Host(mac, f"192.168.{subnet + (number >> 8)}.{number & 255}", f"fe80::{subnet}:{number}")


GATEWAY, VICTIM, SERVER, ATTACKER = map(create_host, (1, 20, 30, 66))


def create_forged_mac(index):
    return 0x020000000000 | (index + 1) * 0x9E3779B1 % 2**40


def repeat_frames(frames, interval, count, start=0):
    return [
        (start + index * interval + offset / 1000, frame)
        for index in range(count)
        for offset, frame in enumerate(frames)
    ]


def add_vlan_tag(packets, vlan_id):
    return [(time, frame[:12] + b"\x81\x00" + vlan_id.to_bytes(2) + frame[12:]) for time, frame in packets]


def build_request(host, target):
    return build_arp_request(host.mac, host.address, target.address)


def build_reply(mac, claimed, recipient, **options):
    return build_arp_reply(mac, claimed.address, recipient.mac, recipient.address, **options)


def build_announcement(mac, claimed):
    return build_arp_request(mac, claimed.address, claimed.address)


def build_broadcast_reply(mac, claimed):
    return build_arp_reply(mac, claimed.address, BROADCAST_MAC, claimed.address)


def build_resolution(requester, owner):
    return [build_request(requester, owner), build_reply(owner.mac, owner, requester)]


def build_solicited_advertisement(mac, claimed, requester, **options):
    return build_neighbor_advertisement(
        mac,
        claimed.link_local,
        requester.link_local,
        destination_mac=requester.mac,
        is_solicited=True,
        **options,
    )


def build_solicitation(host, target):
    return build_neighbor_solicitation(host.mac, host.link_local, target.link_local)


def build_forwarded_packets(router=GATEWAY, client=VICTIM):
    """Packets from the Internet, which show that `router` is a gateway."""
    return [
        build_udp_frame(router.mac, client.mac, (f"{network}.7.7.7", 443), (client.address, 50000), b"x")
        for network in range(20, 28)
    ]


def build_ordinary_traffic(seconds, gateway=GATEWAY, start=0):
    frames = [*build_forwarded_packets(gateway), *build_resolution(VICTIM, gateway)]
    return repeat_frames([*frames, *build_resolution(gateway, VICTIM)], 20, seconds // 20, start)


def build_lease(time, server, client, **options):
    """Discover, offer, request and acknowledgement."""
    reply = partial(build_dhcp_reply, server.mac, server.address, client.mac, client.address, **options)
    request = build_dhcp_request(client.mac, REQUEST, address=client.address, server=server.address)
    return repeat_frames([build_dhcp_request(client.mac), reply(OFFER), request, reply(DHCP_ACK)], 0, 1, time)


def build_offer(server, client=VICTIM, **options):
    return build_dhcp_reply(server.mac, server.address, client.mac, client.address, OFFER, **options)


def build_advertisement(router, prefixes=("2001:db8:1::/64",), **options):
    return build_router_advertisement(router.mac, router.link_local, prefixes, **options)


def build_dhcp6_reply(server, client=VICTIM, **options):
    return build_dhcpv6(V6_ADVERTISE, server.mac, server.link_local, client.mac, client.link_local, **options)


def build_arp_poisoning(start=30):
    frames = [build_reply(ATTACKER.mac, GATEWAY, VICTIM), build_reply(ATTACKER.mac, VICTIM, GATEWAY)]
    return [(start - 1, build_request(ATTACKER, GATEWAY)), *repeat_frames(frames, 2, 15, start)]


def build_address_denial(get_mac=lambda index: ATTACKER.mac):
    packets = []
    for index in range(6):
        address = f"2001:db8:1::{index + 1}:1"
        packets.append((index, build_neighbor_solicitation(VICTIM.mac, "::", address)))
        packets.append((index + 0.02, build_neighbor_advertisement(get_mac(index), address)))
    return packets


def build_rogue_dhcp(time=0):
    return [*build_lease(time, GATEWAY, VICTIM), (time + 0.5, build_offer(ATTACKER))]


def build_rogue_dhcp6():
    reply = build_dhcp6_reply(ATTACKER, address="fe80::1234:1", dns_server=ATTACKER.link_local)
    return repeat_frames([reply], 1, 2)


def build_rogue_router():
    rogue = build_advertisement(ATTACKER, ["2001:db8:bad::/64"], flags=HIGH_PREFERENCE)
    return [(0, build_advertisement(GATEWAY)), *repeat_frames([rogue], 5, 10, 10)]


def build_starvation(count=200, interval=0.05, source_mac=None):
    return [
        (index * interval, build_dhcp_request(create_forged_mac(index), DISCOVER, source_mac=source_mac))
        for index in range(count)
    ]


def build_dhcp6_starvation():
    return [
        (index / 100, build_dhcpv6(V6_SOLICIT, ATTACKER.mac, ATTACKER.link_local, create_forged_mac(index)))
        for index in range(200)
    ]


def build_arp_sweep(host=ATTACKER, interval=0.004, start=0):
    """Like nmap, it asks twice for each address."""
    prefix = host.address.rpartition(".")[0]
    frames = [build_arp_request(host.mac, host.address, f"{prefix}.{number}") for number in range(256)]
    return [(start + index * interval, frame) for index, frame in enumerate(frames * 2)]


def build_neighbor_sweep(host=ATTACKER):
    return [
        (index / 100, build_neighbor_solicitation(host.mac, host.link_local, f"2001:db8:1::{index + 1:x}"))
        for index in range(256)
    ]


def _isolate_attack(build_attack, vlan_id):
    return add_vlan_tag(build_attack(), vlan_id)


ATTACKS = {
    name: partial(_isolate_attack, build_attack, vlan_id)
    for vlan_id, (name, build_attack) in enumerate(
        {
            "ARP spoofing": build_arp_poisoning,
            "Denial of duplicate address detection": build_address_denial,
            "Rogue DHCP server": build_rogue_dhcp,
            "Rogue DHCPv6 server": build_rogue_dhcp6,
            "Rogue router advertisement": build_rogue_router,
            "DHCP starvation": build_starvation,
            "DHCPv6 starvation": build_dhcp6_starvation,
            "ARP sweep": partial(build_arp_sweep, create_host(67, 51)),
            "Neighbour discovery sweep": partial(build_neighbor_sweep, create_host(68, 51)),
        }.items(),
        50,
    )
}
"""By signature title. Each has a VLAN of its own."""
