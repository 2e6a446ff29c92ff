"""Rogue DHCP servers: a new server hands out another router, DNS server or routes."""

from ipaddress import IPv4Address, ip_address, ip_network
from socket import inet_ntoa
from typing import Any

import cython
from cython.cimports.flowwarden.detectors.lan.authority_detector import AuthorityDetector
from cython.cimports.flowwarden.detectors.lan.base import convert_address
from cython.cimports.flowwarden.detectors.lan.record_table import RecordTable, create_key
from cython.cimports.flowwarden.detectors.lan.records import (
    DHCP_ACK,
    DHCP_OFFER,
    DHCP_REQUEST,
    MINUTE_US,
    DhcpReply,
    is_recent,
    is_unspecified,
)
from cython.cimports.flowwarden.schema.protocol_events import DhcpEvent, Mac
from cython.cimports.flowwarden.schema.records import SECOND_US, Address, is_same_address

from flowwarden.detectors.lan.authorities import (
    REPLACEMENT_DELAY_US,
    STATIC_ROUTES,
    Authority,
    Offer,
    describe_offer,
)
from flowwarden.detectors.lan.signatures import ROGUE_DHCP
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Endpoints
from flowwarden.schema.protocols import UDP

CLIENT_TIMEOUT_US = cython.declare(cython.longlong, 5 * MINUTE_US)
TRANSACTION_TIMEOUT_US = cython.declare(cython.longlong, 10 * SECOND_US)
_ROUTER = "the router"
_BROADCAST = IPv4Address("255.255.255.255")


@cython.final
@cython.cclass
class RogueDhcpDetector(AuthorityDetector):
    signatures = (ROGUE_DHCP,)
    name = "rogue_dhcp"
    replies: RecordTable
    """The latest one to each client."""
    visible_servers: RecordTable
    """The server ids in replies. One relay's MAC can stand for several."""

    def __init__(self, table_capacity: int, probes: Any) -> None:
        super().__init__(table_capacity, probes)
        self.replies = self.create_table(table_capacity, cython.sizeof(DhcpReply))
        self.visible_servers = self.create_table(256, 1)

    @cython.cfunc
    def process_dhcp(self, event: cython.pointer[DhcpEvent]) -> cython.void:
        if event.ip_version != 4:
            return
        server_id, relay = cython.address(event.server_id), cython.address(event.relay)
        key = create_key(server_id, cython.NULL, 0, event.vlan_id)
        if event.message_type == DHCP_REQUEST and is_unspecified(relay):
            is_visible = self.visible_servers.find_record(key) != cython.NULL
            if not (is_visible or is_unspecified(server_id)) and self.throttle.admit_event(key, event.time):
                server, lease = (
                    format_address(server_id),
                    format_address(cython.address(event.client_address)),
                )
                self.check_chosen_server(event.vlan_id, server, lease, event.time)
        # A reply on its way to a relay is for another link.
        is_to_relay = not is_unspecified(relay) and is_same_address(relay, cython.address(event.destination))
        if event.message_type in (DHCP_OFFER, DHCP_ACK) and event.source_mac and not is_to_relay:
            self.visible_servers.get_or_insert(key, event.time)
            self.process_reply(event)

    @cython.cfunc
    def process_reply(self, event: cython.pointer[DhcpEvent]) -> cython.void:
        router, dns_server = cython.address(event.router), cython.address(event.dns_server)
        lease, now = cython.address(event.client_address), event.time
        if is_unspecified(lease) and is_unspecified(router) and is_unspecified(dns_server):
            return  # a PXE helper
        key = create_key(cython.NULL, cython.NULL, event.client_mac, event.vlan_id)
        reply = cython.cast(cython.pointer[DhcpReply], self.replies.get_or_insert(key, now))
        has_rival = reply.server_mac != event.source_mac and is_recent(reply.time, now, CLIENT_TIMEOUT_US)
        rival_mac: Mac = reply.server_mac if has_rival else 0
        is_race: cython.bint = (
            has_rival
            and reply.transaction_id == event.transaction_id
            and now - reply.time < TRANSACTION_TIMEOUT_US
        )
        reply.time, reply.server_mac, reply.transaction_id = now, event.source_mac, event.transaction_id
        context = Address(high=rival_mac, low=dns_server.low << 2 | is_race << 1 | event.has_static_routes)
        key = create_key(router, cython.address(context), event.source_mac, event.vlan_id)
        if not self.throttle.admit_event(key, now):
            return
        leased_address = format_address(lease)
        settings = {_ROUTER: format_address(router), "the DNS server": format_address(dns_server)}
        offer = {name: value for name, value in settings.items() if value}
        if event.has_static_routes:
            offer[STATIC_ROUTES] = ""
        if leased_address and _ROUTER not in offer:
            offer["addresses in"] = str(ip_network((leased_address, 24), strict=False))
        address = format_address(cython.address(event.server_id)) or str(
            convert_address(cython.address(event.source))
        )
        server = self.authorities.record_offer(event.vlan_id, event.source_mac, address, offer, now)
        server.leased_address = leased_address or server.leased_address
        self.check_server(server, offer, rival_mac, bool(is_race), now)

    def check_server(
        self, server: Authority, offer: Offer, rival_mac: int, is_race: bool, now_us: int
    ) -> None:
        """`rival_mac` has just answered the same client, and in the same transaction if `is_race`."""
        peers = [peer for peer in self.authorities.list_trusted(server.vlan_id) if peer is not server]
        if any(peer.makes_offer(offer) for peer in peers):
            return
        rival = next((peer for peer in peers if peer.mac and peer.mac == rival_mac), None)
        if server.is_trusted:
            if rival and is_race:
                self.report_rogue(server, rival, Severity.HIGH, now_us)
            return
        # A mirror port may strip VLAN tags, so servers of different subnets need not share a link.
        if rival := rival or next((peer for peer in peers if peer.mac and share_subnet(server, peer)), None):
            self.report_rogue(server, rival, Severity.HIGH, now_us)
        elif server.is_reported or any(
            peer.is_established(now_us) and (not peer.mac or self.roles.is_active(peer.mac, now_us))
            for peer in peers
        ):
            self.report_rogue(server, peers[0] if peers else None, Severity.MEDIUM, now_us)
        elif not any(peer.is_established(now_us) for peer in peers):
            self.authorities.trust_authority(server)

    def check_chosen_server(
        self, vlan_id: int, address: str, leased_address: str | None, now_us: int
    ) -> None:
        """On an ordinary switch port, a client's broadcast request is all that shows a server."""
        known_servers = self.authorities.list_by_address(vlan_id, address)
        for server in known_servers:
            server.last_seen_us = now_us if server.is_trusted else server.last_seen_us
        if any(server.mac or server.is_trusted for server in known_servers):
            return
        peers = self.authorities.list_trusted(vlan_id)
        server = self.authorities.record_offer(vlan_id, 0, address, {}, now_us)
        server.leased_address = leased_address
        # A redundant server looks the same, so it gets a whole lease period to appear.
        is_settled = any(
            peer.is_restored or now_us - peer.first_seen_us > REPLACEMENT_DELAY_US for peer in peers
        )
        is_foreign = any(now_us - peer.last_seen_us < CLIENT_TIMEOUT_US for peer in peers) and not any(
            may_share_network(server, peer) for peer in peers
        )
        if server.is_trusted:
            return
        if not (server.is_reported or is_settled or is_foreign):
            self.authorities.trust_authority(server)
            return
        summary = f"A client chose the new DHCP server {address}" + (
            f" instead of {peers[0].format_name()}." if peers else "."
        )
        self.report_authority(server, create_endpoints(server), summary, Severity.MEDIUM, now_us)

    def report_rogue(
        self, server: Authority, rival: Authority | None, severity: Severity, now_us: int
    ) -> None:
        if rival and not server.is_reported and self.is_rival_rogue(server, rival, now_us):
            if not server.is_trusted:
                self.authorities.trust_authority(server)
            server, rival = rival, server
        summary = f"The DHCP server {server.format_name()} hands out {describe_offer(server.latest_offer)}"
        if rival:
            expected = describe_offer(rival.latest_offer)
            summary += f", while {rival.format_name()} " + (
                f"hands out {expected}" if expected else "is the known server"
            )
        self.report_authority(server, create_endpoints(server), f"{summary}.", severity, now_us)

    def is_rival_rogue(self, server: Authority, rival: Authority, now_us: int) -> bool:
        """Which server was seen first says little while both are new."""
        if rival.is_established(now_us) != server.is_established(now_us) and server.is_trusted:
            return server.is_established(now_us)
        if rival.is_established(now_us) and not server.is_trusted:
            return False
        server_rank = self.rate_suspicion(server, rival, now_us), server.first_seen_us
        return (self.rate_suspicion(rival, server, now_us), rival.first_seen_us) > server_rank

    def rate_suspicion(self, server: Authority, other: Authority, now_us: int) -> int:
        offer = server.latest_offer
        if self.roles.is_gateway(server.mac, now_us) or other.latest_offer.get(_ROUTER) == server.address:
            return -1
        is_conventional = server.address.endswith((".1", ".254"))
        return int((offer.get(_ROUTER) == server.address and not is_conventional) or STATIC_ROUTES in offer)


@cython.cfunc
def format_address(address: cython.pointer[Address]) -> Any:
    ipv4_address: int = address.low & 0xFFFFFFFF
    return inet_ntoa(ipv4_address.to_bytes(4)) if ipv4_address else None


def create_endpoints(server: Authority) -> Endpoints:
    client = ip_address(server.leased_address) if server.leased_address else _BROADCAST
    return Endpoints(server.get_address(), client, 67, 68, UDP)


def share_subnet(first: Authority, second: Authority, prefix_length: int = 24) -> bool:
    if not (first.leased_address and second.leased_address):
        return False
    octet_count = prefix_length // 8
    return first.leased_address.split(".")[:octet_count] == second.leased_address.split(".")[:octet_count]


def may_share_network(first: Authority, second: Authority) -> bool:
    if not (first.leased_address and second.leased_address):
        return True
    return share_subnet(first, second, 24 if first.leased_address.startswith("192.168.") else 16)
