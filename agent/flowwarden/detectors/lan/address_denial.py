"""Denial of duplicate address detection: every address that a host probes for is claimed at once."""

from ipaddress import IPv4Address, IPv6Address
from typing import Any

import cython
from cython.cimports.flowwarden.detectors.lan.base import LanDetector, convert_address
from cython.cimports.flowwarden.detectors.lan.record_table import RecordTable, create_key, create_tag
from cython.cimports.flowwarden.detectors.lan.records import (
    MINUTE_US,
    DadHost,
    DadProbe,
    Sighting,
    are_adjacent_macs,
    get_claimed_address,
    is_arp,
    is_derived_from_mac,
    is_recent,
    is_request,
    is_unicast_mac,
    is_unspecified,
    is_valid,
)
from cython.cimports.flowwarden.detectors.lan.throttle import Throttle
from cython.cimports.flowwarden.schema.protocol_events import AddressEvent, Mac, NeighborEvent
from cython.cimports.flowwarden.schema.records import SECOND_US, Address, FlowKey

from flowwarden.common.addresses import format_mac
from flowwarden.detectors.lan.signatures import ADDRESS_DENIAL
from flowwarden.schema.findings import Endpoints, Evidence, Finding
from flowwarden.schema.protocols import ARP, ICMP6

# A host tries 4 addresses before it gives up (RFC 7217, section 7).
MIN_DENIALS = cython.declare(cython.int, 4)
# After one second the check has passed, and the prober's own announcements begin.
MAX_DENIAL_DELAY_US = cython.declare(cython.longlong, 9 * SECOND_US // 10)
WINDOW_US = cython.declare(cython.longlong, 30 * MINUTE_US)


@cython.final
@cython.cclass
class AddressDenialDetector(LanDetector):
    signatures = (ADDRESS_DENIAL,)
    name = "address_denial"
    probes: RecordTable
    hosts: RecordTable
    holders: RecordTable
    """By address and MAC, the claims that answered no probe. Their holders are true duplicates."""
    throttle: Throttle

    def __init__(self, table_capacity: int, probes: Any) -> None:
        super().__init__(table_capacity)
        self.probes = self.create_table(table_capacity, cython.sizeof(DadProbe))
        self.hosts = self.create_table(table_capacity, cython.sizeof(DadHost))
        self.holders = self.create_table(table_capacity, cython.sizeof(Sighting))
        self.throttle = self.create_throttle()

    @cython.cfunc
    def process_address(self, event: cython.pointer[AddressEvent]) -> cython.void:
        pass

    @cython.cfunc
    def process_neighbor(self, event: cython.pointer[NeighborEvent]) -> cython.void:
        if not is_valid(event):
            return
        is_probe = is_request(event) and is_unspecified(cython.address(event.sender))
        address = cython.address(event.target) if is_probe else get_claimed_address(event)
        probe = cython.cast(
            cython.pointer[DadProbe], self.probes.find_record(create_probe_key(event, address))
        )
        holder_key = create_key(address, cython.NULL, event.claimed_mac, 0)
        if (
            probe
            and is_recent(probe.time, event.time, MAX_DENIAL_DELAY_US)
            and probe.prober != event.claimed_mac
            and (not is_request(event) or (is_probe and not is_arp(event)))  # RFC 4862, section 5.4.3
        ):
            if not (
                probe.is_denied
                or self.holders.find_record(holder_key)
                or is_derived_from_mac(address, event.claimed_mac)
                or (is_probe and are_adjacent_macs(probe.prober, event.claimed_mac))
            ):
                probe.is_denied = True
                self.record_denial(event, address, probe.prober)
        elif not is_probe:
            self.holders.get_or_insert(holder_key, event.time)
        elif not is_unicast_mac(event.destination_mac):  # switches poll the hosts that they know by unicast
            self.record_probe(event)

    @cython.cfunc
    def record_probe(self, event: cython.pointer[NeighborEvent]) -> cython.void:
        key = create_probe_key(event, cython.address(event.target))
        probe = cython.cast(cython.pointer[DadProbe], self.probes.get_or_insert(key, event.time))
        if not is_recent(probe.time, event.time, WINDOW_US):
            probe.is_denied = False
            self.get_host(event, event.claimed_mac).probe_count += 1
        probe.time, probe.prober = event.time, event.claimed_mac

    @cython.cfunc
    def record_denial(
        self, event: cython.pointer[NeighborEvent], address: cython.pointer[Address], prober: Mac
    ) -> cython.void:
        victim = self.get_host(event, prober)
        victim.failure_count += 1
        failure_count = victim.failure_count
        if 2 * failure_count < victim.probe_count:  # a scanner that probes from the unspecified address
            return
        attacker = self.get_host(event, event.source_mac)
        attacker.denial_count += 1
        has_one_mac: cython.bint = attacker.denial_count >= MIN_DENIALS
        # In IPv4, a DHCP client can meet several hosts that have static addresses in the pool.
        if not has_one_mac and (failure_count < MIN_DENIALS or is_arp(event)):
            return
        attacker_mac: Mac = event.source_mac if has_one_mac else 0
        key = create_key(cython.NULL, cython.NULL, attacker_mac, event.vlan_id)
        if not self.throttle.admit_event(key, event.time):
            return
        mac, denied = format_mac(event.claimed_mac), convert_address(address)
        subject = f"{mac} claims" if has_one_mac else f"Changing MACs, most recently {mac}, claim"
        self.add_finding(
            Finding(
                signature=ADDRESS_DENIAL,
                endpoints=Endpoints(IPv4Address(0), denied, 0, 0, ARP)
                if is_arp(event)
                else Endpoints(IPv6Address(0), denied, (136 - is_request(event)) << 8, 0, ICMP6),
                first_seen_us=self.throttle.first_time,
                last_seen_us=event.time,
                event_count=self.throttle.event_count,
                packet_count=self.throttle.event_count,
                payload_bytes=0,
                evidence=(Evidence("distinct addresses claimed", max(attacker.denial_count, failure_count)),),
                summary=f"{subject} each address that a host is about to use, "
                f"such as {denied}, which {format_mac(prober)} had just probed for.",
                source_mac=event.claimed_mac,
                group_key=format_mac(attacker_mac) if has_one_mac else f"VLAN {event.vlan_id}",
            )
        )

    @cython.cfunc
    def get_host(self, event: cython.pointer[NeighborEvent], mac: Mac) -> cython.pointer[DadHost]:
        key = create_key(cython.NULL, cython.NULL, mac, create_tag(event.vlan_id, not is_arp(event)))
        host = cython.cast(cython.pointer[DadHost], self.hosts.get_or_insert(key, event.time))
        if not is_recent(host.window_start, event.time, WINDOW_US):
            host.window_start = event.time
            host.probe_count = host.failure_count = host.denial_count = 0
        return host


@cython.cfunc
@cython.exceptval(check=False)
def create_probe_key(event: cython.pointer[NeighborEvent], address: cython.pointer[Address]) -> FlowKey:
    """A cloned host conflicts in every prefix, so addresses with one interface identifier count once."""
    identifier = Address(high=0, low=address.low)
    return create_key(cython.address(identifier), cython.NULL, 0, event.vlan_id)
