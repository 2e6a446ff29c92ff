"""Rogue router advertisements: new routers, fragmented advertisements, and forged withdrawals."""

from ipaddress import IPv6Address
from typing import Any

import cython
from cython.cimports.flowwarden.detectors.lan.authority_detector import AuthorityDetector
from cython.cimports.flowwarden.detectors.lan.base import convert_address
from cython.cimports.flowwarden.detectors.lan.record_table import RecordTable, create_key
from cython.cimports.flowwarden.detectors.lan.records import (
    MINUTE_US,
    RouterState,
    are_adjacent_macs,
    extend_streak,
    is_link_local,
    is_recent,
    is_unspecified,
    is_virtual_mac,
)
from cython.cimports.flowwarden.schema.protocol_events import Mac, RouterEvent
from cython.cimports.flowwarden.schema.records import SECOND_US, Address

from flowwarden.common.addresses import format_mac
from flowwarden.detectors.lan.authorities import Authority, Offer, describe_offer
from flowwarden.detectors.lan.signatures import ROGUE_ROUTER, ROUTER_KILL
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Endpoints, Finding
from flowwarden.schema.protocols import ICMP6

# A Thread border router's widest route is fc00::/7.
MAX_WIDE_ROUTE_LENGTH = cython.declare(cython.int, 6)
PREFERENCE_MASK = cython.declare(cython.int, 0x18)
HIGH_PREFERENCE = cython.declare(cython.int, 0x08)
# A real router withdraws itself once, when it shuts down or loses its uplink.
MIN_CONTRADICTIONS = cython.declare(cython.int, 3)
MAX_CONTRADICTION_DELAY_US = cython.declare(cython.longlong, 5 * SECOND_US)
MAX_ADVERTISEMENT_INTERVAL_US = cython.declare(cython.longlong, 30 * MINUTE_US)
_PREFERRED, _DNS_SERVER = "high preference", "the DNS server"
_ALL_NODES = IPv6Address("ff02::1")
_TYPE_AND_CODE = 134 << 8


@cython.final
@cython.cclass
class RogueRouterDetector(AuthorityDetector):
    signatures = (ROGUE_ROUTER, ROUTER_KILL)
    name = "rogue_router"
    routers: RecordTable

    def __init__(self, table_capacity: int, probes: Any) -> None:
        super().__init__(table_capacity, probes)
        self.routers = self.create_table(table_capacity, cython.sizeof(RouterState))

    @cython.cfunc
    def process_router(self, event: cython.pointer[RouterEvent]) -> cython.void:
        if event.hop_limit != 255 or not is_link_local(cython.address(event.source)) or not event.source_mac:
            return  # hosts ignore it (RFC 4861, section 6.1.2)
        if not event.is_fragmented and self.check_withdrawal(event):
            return
        has_wide_route: cython.bint = event.min_route_length <= MAX_WIDE_ROUTE_LENGTH
        dns_server = cython.address(event.dns_server)
        if not (event.router_lifetime or has_wide_route or event.is_fragmented) and is_unspecified(
            dns_server
        ):
            return
        context = Address(high=event.claimed_mac, low=event.is_fragmented)
        key = create_key(dns_server, cython.address(context), event.source_mac, event.vlan_id)
        if self.throttle.admit_event(key, event.time):
            self.check_advertisement(event)

    @cython.cfunc
    def check_withdrawal(self, event: cython.pointer[RouterEvent]) -> cython.bint:
        """Return whether the advertisement has a lifetime of 0, and is forged."""
        source, mac, now = cython.address(event.source), event.source_mac, event.time
        key = create_key(source, cython.NULL, 0, event.vlan_id)
        router = cython.cast(cython.pointer[RouterState], self.routers.get_or_insert(key, now))
        if event.router_lifetime:
            router.offer_time, router.mac, router.is_withdrawn = now, mac, False
            return False
        if not is_recent(router.offer_time, now, MAX_ADVERTISEMENT_INTERVAL_US):
            return False
        is_other_mac: cython.bint = not are_adjacent_macs(router.mac, mac)
        if not is_other_mac:
            if router.is_withdrawn or now - router.offer_time > MAX_CONTRADICTION_DELAY_US:
                return False
            router.is_withdrawn = True
            extend_streak(cython.address(router.contradictions), now, MAX_ADVERTISEMENT_INTERVAL_US)
            if router.contradictions.count < MIN_CONTRADICTIONS:
                return False
        if not self.throttle.admit_event(key, now):
            return True
        address = convert_address(source)
        if not is_other_mac:
            summary = (
                f"{router.contradictions.count} advertisements of the router {address} were each withdrawn "
                f"within seconds, in frames that have its own MAC {format_mac(mac)}."
            )
        elif (sender := self.authorities.find_by_mac(event.vlan_id, mac)) and sender.is_trusted:
            return False  # redundant routers share an address
        else:
            summary = (
                f"{format_mac(mac)} tells hosts to stop using the router {address}, "
                f"which is {format_mac(router.mac)}."
            )
        self.add_finding(
            Finding(
                signature=ROUTER_KILL,
                endpoints=Endpoints(IPv6Address(0), address, _TYPE_AND_CODE, 0, ICMP6),
                first_seen_us=self.throttle.first_time,
                last_seen_us=now,
                event_count=self.throttle.event_count,
                packet_count=self.throttle.event_count,
                payload_bytes=0,
                summary=summary,
                source_mac=mac if is_other_mac else 0,
                group_key=f"VLAN {event.vlan_id}",
            )
        )
        return True

    @cython.cfunc
    def check_advertisement(self, event: cython.pointer[RouterEvent]) -> cython.void:
        mac: Mac = event.source_mac
        offer, now, address = create_offer(event), event.time, convert_address(cython.address(event.source))
        peers = self.authorities.list_trusted(event.vlan_id)
        router = self.authorities.record_offer(event.vlan_id, mac, str(address), offer, now)
        if event.is_fragmented or (event.has_extension_header and not router.is_trusted):
            if router.is_trusted:  # its MAC is forged, and must stay trusted
                router = self.authorities.record_offer(event.vlan_id, 0, "::", offer, now)
            method = "in fragments" if event.is_fragmented else "behind an extension header"
            summary = (
                f"{format_mac(mac)} ({address}) hides a router advertisement {method}, as no router does."
            )
            self.report_authority(router, create_endpoints(router), summary, Severity.HIGH, now)
        elif not router.is_trusted:
            self.check_new_router(router, offer, peers, event.claimed_mac, now)

    def check_new_router(
        self, router: Authority, offer: Offer, peers: list[Authority], claimed_mac: int, now_us: int
    ) -> None:
        if not router.is_reported:
            has_virtual_mac = is_virtual_mac(claimed_mac) and claimed_mac != router.mac
            if has_virtual_mac and any(
                peer.address == router.address and offer in peer.offers for peer in peers
            ):
                return  # the other router of a redundant pair has taken over
            if self.is_expected(router, offer, peers, now_us):
                self.authorities.trust_authority(router)
                return
            if (
                not peers
                and self.roles.gateway_mac
                and not self.roles.is_active(self.roles.gateway_mac, now_us)
            ):
                return  # it may be the gateway's replacement, which has yet to forward packets
        rival = peers[0] if peers else None
        # Which router was seen first says little while both are new.
        if (
            rival
            and not (router.is_reported or rival.is_established(now_us))
            and self.rate_suspicion(rival, now_us) > self.rate_suspicion(router, now_us)
        ):
            self.authorities.trust_authority(router)
            router, rival = rival, router
        offer = router.latest_offer
        context = f"{rival.format_name()} is the known router" if rival else "it is not the gateway"
        summary = f"{router.format_name()} advertises {describe_offer(offer)}, but {context}."
        # Hosts prefer IPv6 to IPv4, so a first router draws their traffic too.
        is_severe = (
            _PREFERRED in offer or _DNS_SERVER in offer or not rival or rival.address == router.address
        )
        severity = Severity.HIGH if is_severe else Severity.MEDIUM
        self.report_authority(router, create_endpoints(router), summary, severity, now_us)

    def is_expected(self, router: Authority, offer: Offer, peers: list[Authority], now_us: int) -> bool:
        is_gateway = self.roles.is_gateway(router.mac, now_us)
        if not peers:
            # IP packets do not show their VLAN, so the gateway of a tagged link is not known.
            is_usurper = not router.vlan_id and self.roles.is_other_gateway_known(router.mac, now_us)
            is_aggressive = _PREFERRED in offer or _DNS_SERVER in offer
            return is_gateway or (self.authorities.is_learning and not (is_usurper and is_aggressive))
        if not self.authorities.is_learning or any(peer.address == router.address for peer in peers):
            return False
        is_redundant = any(
            known in (offer, offer | {_PREFERRED: ""}) for peer in peers for known in peer.offers
        )
        # A mirror port that strips VLAN tags shows the gateways of several links.
        return is_redundant or (is_gateway and all(self.roles.is_gateway(peer.mac, now_us) for peer in peers))

    def rate_suspicion(self, router: Authority, now_us: int) -> int:
        return -1 if self.roles.is_gateway(router.mac, now_us) else int(_PREFERRED in router.latest_offer)


@cython.cfunc
def create_offer(event: cython.pointer[RouterEvent]) -> Any:
    offer = {"a default route": ""} if event.router_lifetime else {}
    if event.router_lifetime and event.flags & PREFERENCE_MASK == HIGH_PREFERENCE:
        offer[_PREFERRED] = ""
    if event.min_route_length <= MAX_WIDE_ROUTE_LENGTH:
        offer["a route of prefix length"] = str(event.min_route_length)
    if event.prefix_count:
        offer["the prefix"] = f"{convert_address(cython.address(event.prefix))}/{event.prefix_length}"
    if not is_unspecified(cython.address(event.dns_server)):
        offer[_DNS_SERVER] = str(convert_address(cython.address(event.dns_server)))
    return offer


def create_endpoints(router: Authority) -> Endpoints:
    return Endpoints(router.get_address(), _ALL_NODES, _TYPE_AND_CODE, 0, ICMP6)
