"""Rogue DHCPv6 servers: a host that is no router answers solicitations, as mitm6 does to take over DNS."""

from ipaddress import IPv6Address
from typing import Any

import cython
from cython.cimports.flowwarden.detectors.lan.authority_detector import AuthorityDetector
from cython.cimports.flowwarden.detectors.lan.base import convert_address
from cython.cimports.flowwarden.detectors.lan.record_table import RecordTable, create_key
from cython.cimports.flowwarden.detectors.lan.records import (
    DHCP6_ADVERTISE,
    DHCP6_REPLY,
    DHCP6_TRUNCATED,
    AdvertisedLink,
    is_link_local,
    is_unspecified,
)
from cython.cimports.flowwarden.schema.protocol_events import DhcpEvent, RouterEvent

from flowwarden.common.addresses import format_mac
from flowwarden.detectors.lan.authorities import describe_offer
from flowwarden.detectors.lan.signatures import ROGUE_DHCP6
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Endpoints
from flowwarden.schema.protocols import UDP

MANAGED_OR_OTHER_FLAGS = cython.declare(cython.int, 0xC0)


@cython.final
@cython.cclass
class RogueDhcp6Detector(AuthorityDetector):
    signatures = (ROGUE_DHCP6,)
    name = "rogue_dhcp6"
    links: RecordTable

    def __init__(self, table_capacity: int, probes: Any) -> None:
        super().__init__(table_capacity, probes)
        self.links = self.create_table(256, cython.sizeof(AdvertisedLink))

    @cython.cfunc
    def process_router(self, event: cython.pointer[RouterEvent]) -> cython.void:
        if event.hop_limit != 255 or not (event.router_lifetime or event.prefix_count):
            return  # mitm6 advertises only the flags, to make hosts solicit
        self.roles.record_activity(event.source_mac, event.time).advertisement_time = event.time
        key = create_key(cython.NULL, cython.NULL, 0, event.vlan_id)
        link = cython.cast(cython.pointer[AdvertisedLink], self.links.get_or_insert(key, event.time))
        link.router_mac = link.router_mac or event.source_mac
        link.expects_server |= event.flags & MANAGED_OR_OTHER_FLAGS != 0

    @cython.cfunc
    def process_dhcp(self, event: cython.pointer[DhcpEvent]) -> cython.void:
        if not (
            event.ip_version == 6
            and event.is_from_server
            and event.message_type in (DHCP6_TRUNCATED, DHCP6_ADVERTISE, DHCP6_REPLY)
            and event.source_mac
            and is_unspecified(cython.address(event.relay))
        ):
            return
        dns_server, lease = cython.address(event.dns_server), cython.address(event.client_address)
        mac, now = event.source_mac, event.time
        if not self.throttle.admit_event(create_key(dns_server, cython.NULL, mac, event.vlan_id), now):
            return
        offer = {} if is_unspecified(dns_server) else {"the DNS server": str(convert_address(dns_server))}
        source = convert_address(cython.address(event.source))
        server = self.authorities.record_offer(event.vlan_id, mac, str(source), offer, now)
        if server.is_trusted:
            return
        peers = self.authorities.list_trusted(event.vlan_id)
        is_harmless = any(peer.makes_offer(offer) for peer in peers) or (not offer and is_unspecified(lease))
        if is_harmless and event.message_type != DHCP6_TRUNCATED and not is_link_local(lease):
            return
        if not (reason := self.find_objection(event, peers)):
            if not server.is_reported:
                self.authorities.trust_authority(server)
                return
            reason = "it is new on this link"
        action = f"hands out {describe_offer(offer)}" if offer else "answers clients"
        destination: IPv6Address = convert_address(cython.address(event.destination))
        self.report_authority(
            server,
            Endpoints(source, destination, 547, 546, UDP),
            f"The DHCPv6 server {server.format_name()} {action}, but {reason}.",
            Severity.HIGH if offer else Severity.MEDIUM,
            now,
        )

    @cython.cfunc
    def find_objection(self, event: cython.pointer[DhcpEvent], peers: list[Any]) -> str | None:
        mac, now = event.source_mac, event.time
        if is_link_local(cython.address(event.client_address)):
            return "it leases link-local addresses, which no real server does"
        if self.roles.is_gateway(mac, now) or self.roles.record_activity(mac, now).advertisement_time:
            return None
        if peers:
            return f"{peers[0].format_name()} is the known server"
        key = create_key(cython.NULL, cython.NULL, 0, event.vlan_id)
        link = cython.cast(cython.pointer[AdvertisedLink], self.links.find_record(key))
        if link and not link.expects_server:
            return f"the router {format_mac(link.router_mac)} does not tell hosts to use DHCPv6"
        if link:
            return None
        if not self.authorities.is_learning:
            return "this link has had neither an IPv6 router nor a DHCPv6 server"
        may_name_itself = event.message_type == DHCP6_TRUNCATED or is_link_local(
            cython.address(event.dns_server)
        )
        if may_name_itself and not event.vlan_id and self.roles.is_other_gateway_known(mac, now):
            return f"the gateway is {format_mac(self.roles.gateway_mac)}"
        return None
