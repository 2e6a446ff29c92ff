"""DHCP and DHCPv6 starvation: many new clients ask for addresses, and none of them is a real host."""

from ipaddress import IPv4Address, IPv6Address
from typing import Any

import cython
import numpy as np
from cython.cimports.flowwarden.detectors.lan.base import LanDetector
from cython.cimports.flowwarden.detectors.lan.record_table import RecordTable, create_key, create_tag
from cython.cimports.flowwarden.detectors.lan.records import (
    DHCP6_REQUEST,
    DHCP6_SOLICIT,
    DHCP6_TRUNCATED,
    DHCP_DISCOVER,
    DHCP_REQUEST,
    MINUTE_US,
    Activity,
    ClientTotals,
    DhcpClient,
    PendingClient,
    is_link_local,
    is_recent,
    is_unspecified,
)
from cython.cimports.flowwarden.detectors.lan.throttle import Throttle
from cython.cimports.flowwarden.schema.protocol_events import AddressEvent, DhcpEvent, Mac, NeighborEvent
from cython.cimports.flowwarden.schema.records import (
    SECOND_US,
    Address,
    FlowKey,
    MutableByteView,
    is_same_address,
)
from cython.cimports.libc.limits import LLONG_MAX
from cython.cimports.libc.math import expf

from flowwarden.common.addresses import format_mac
from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.common.time_units import HOUR_US
from flowwarden.detectors.lan.signatures import DHCP6_STARVATION, DHCP_STARVATION
from flowwarden.schema.findings import Endpoints, Evidence, Finding
from flowwarden.schema.protocols import UDP

MIN_UNUSED_CLIENTS = cython.declare(cython.float, 40)
MIN_UNUSED_RATIO = cython.declare(cython.float, 2)
TIME_CONSTANT_US = cython.declare(cython.float, 5 * MINUTE_US)
# Within this time, a real client has sent other traffic, or has repeated a message that got no answer.
CONFIRMATION_TIMEOUT_US = cython.declare(cython.longlong, 12 * SECOND_US)
MIN_RETRANSMISSION_DELAY_US = cython.declare(cython.longlong, 9 * SECOND_US // 10)
CLIENT_TIMEOUT_US = cython.declare(cython.longlong, HOUR_US)
MAX_PENDING_CLIENTS = cython.declare(cython.int, 2048)

_ENDPOINTS = {
    4: Endpoints(IPv4Address(0), IPv4Address("255.255.255.255"), 68, 67, UDP),
    6: Endpoints(IPv6Address(0), IPv6Address("ff02::1:2"), 546, 547, UDP),
}


@cython.final
@cython.cclass
class DhcpStarvationDetector(LanDetector):
    signatures = (DHCP_STARVATION, DHCP6_STARVATION)
    name = "dhcp_starvation"
    clients: RecordTable
    macs: RecordTable
    addresses: RecordTable
    totals: RecordTable
    throttle: Throttle
    pending: MutableByteView
    """A ring buffer of `PendingClient`."""
    read_count: cython.longlong
    write_count: cython.longlong
    last_mac: Mac
    last_mac_time: cython.longlong

    def __init__(self, table_capacity: int, probes: Any) -> None:
        super().__init__(table_capacity)
        self.clients = self.create_table(table_capacity, cython.sizeof(DhcpClient))
        self.macs = self.create_table(table_capacity, cython.sizeof(Activity))
        self.addresses = self.create_table(table_capacity, cython.sizeof(Activity))
        self.totals = self.create_table(256, cython.sizeof(ClientTotals))
        self.throttle = self.create_throttle()
        self.last_mac = self.last_mac_time = 0
        self.pending = allocate_lazy_zeros(MAX_PENDING_CLIENTS * cython.sizeof(PendingClient), np.uint8)

    @cython.cfunc
    def process_address(self, event: cython.pointer[AddressEvent]) -> cython.void:
        address = cython.address(event.address)
        if not (is_unspecified(address) or is_link_local(address)):  # a forged message has such a source too
            self.record_activity(event.mac, address, event.time)

    @cython.cfunc
    def process_neighbor(self, event: cython.pointer[NeighborEvent]) -> cython.void:
        self.record_activity(event.source_mac, cython.address(event.sender), event.time)

    @cython.cfunc
    def record_activity(
        self, mac: Mac, address: cython.pointer[Address], now: cython.longlong
    ) -> cython.void:
        key = create_key(cython.NULL, cython.NULL, mac, 0)
        if mac and not (mac == self.last_mac and now - self.last_mac_time < SECOND_US):
            self.last_mac, self.last_mac_time = mac, now
            cython.cast(cython.pointer[Activity], self.macs.get_or_insert(key, now)).time = now
        if self.read_count < self.write_count:
            key = create_key(address, cython.NULL, 0, 0)
            if activity := cython.cast(cython.pointer[Activity], self.addresses.find_record(key)):
                activity.time = now

    @cython.cfunc
    def process_dhcp(self, event: cython.pointer[DhcpEvent]) -> cython.void:
        if event.is_from_server:
            return
        message_type, now = event.message_type, event.time
        is_relayed: cython.bint = not is_unspecified(cython.address(event.relay))
        if event.ip_version == 6:
            if message_type not in (DHCP6_TRUNCATED, DHCP6_SOLICIT, DHCP6_REQUEST):
                return
        elif message_type not in (DHCP_DISCOVER, DHCP_REQUEST) or (
            message_type == DHCP_REQUEST and not (is_relayed or is_unspecified(cython.address(event.source)))
        ):
            return
        key = create_client_key(event)
        client = cython.cast(cython.pointer[DhcpClient], self.clients.get_or_insert(key, now))
        address, previous_address = (
            cython.address(event.client_address),
            cython.address(client.requested_address),
        )
        is_new = not is_recent(client.last_time, now, CLIENT_TIMEOUT_US)
        if not is_unspecified(address):
            is_new |= not (is_unspecified(previous_address) or is_same_address(address, previous_address))
            client.requested_address = address[0]
            self.addresses.get_or_insert(create_key(address, cython.NULL, 0, 0), now)
        if is_new:
            client.first_time, client.is_confirmed = now, False
            self.append_pending(event, key, is_relayed)
        elif message_type == client.message_type:
            client.is_confirmed |= now - client.first_time >= MIN_RETRANSMISSION_DELAY_US
        # The other traffic of a relayed client is on another link, so a request is all that it can show.
        client.is_confirmed |= is_relayed and message_type == DHCP_REQUEST
        client.last_time, client.message_type = now, message_type

    @cython.cfunc
    def append_pending(
        self, event: cython.pointer[DhcpEvent], key: FlowKey, is_relayed: cython.bint
    ) -> cython.void:
        if self.write_count - self.read_count == MAX_PENDING_CLIENTS:
            self.count_oldest_client()
        pending = self.get_pending(self.write_count)
        pending.key, pending.time = key, event.time
        pending.source_mac = 0 if is_relayed else event.source_mac
        pending.client_mac = event.client_mac if event.ip_version == 4 else event.source_mac
        pending.vlan_id, pending.ip_version = event.vlan_id, event.ip_version
        self.write_count += 1
        self.schedule_timer(event.time + CONFIRMATION_TIMEOUT_US)

    @cython.cfunc
    def get_pending(self, position: cython.longlong) -> cython.pointer[PendingClient]:
        offset = position % MAX_PENDING_CLIENTS * cython.sizeof(PendingClient)
        return cython.cast(cython.pointer[PendingClient], cython.address(self.pending[offset]))

    @cython.cfunc
    def expire_timers(self, now: cython.longlong) -> cython.void:
        while self.read_count < self.write_count:
            self.deadline = self.get_pending(self.read_count).time + CONFIRMATION_TIMEOUT_US
            if now < self.deadline:
                return
            self.count_oldest_client()
        self.deadline = LLONG_MAX

    @cython.cfunc
    def is_real_host(self, pending: cython.pointer[PendingClient]) -> cython.bint:
        if client := cython.cast(cython.pointer[DhcpClient], self.clients.find_record(pending.key)):
            if client.is_confirmed:
                return True
            # The clients of a Wi-Fi extender share its MAC, but each uses its address.
            key = create_key(cython.address(client.requested_address), cython.NULL, 0, 0)
            activity = cython.cast(cython.pointer[Activity], self.addresses.find_record(key))
            if activity and activity.time >= pending.time and activity.credit_time < pending.time:
                activity.credit_time = activity.time
                return True
        key = create_key(cython.NULL, cython.NULL, pending.client_mac, 0)
        activity = cython.cast(cython.pointer[Activity], self.macs.find_record(key))
        if not activity or not is_recent(activity.time, pending.time, CLIENT_TIMEOUT_US):
            return False
        # A real MAC vouches for one client of each IP version, and not for every client id that it invents.
        if (
            is_recent(activity.credit_time, pending.time, MINUTE_US)
            and activity.ip_version == pending.ip_version
        ):
            return False
        activity.credit_time, activity.ip_version = pending.time, pending.ip_version
        return True

    @cython.cfunc
    def count_oldest_client(self) -> cython.void:
        pending = self.get_pending(self.read_count)
        self.read_count += 1
        now = pending.time
        key = create_key(cython.NULL, cython.NULL, 0, create_tag(pending.vlan_id, pending.ip_version == 6))
        totals = cython.cast(cython.pointer[ClientTotals], self.totals.get_or_insert(key, now))
        apply_decay(totals, now)
        if self.is_real_host(pending):
            totals.used_count += 1
            return
        if totals.unused_count < MIN_UNUSED_CLIENTS / 10 and now - totals.first_time > MINUTE_US:
            totals.first_time, totals.unreported_count = now, 0
        totals.unused_count += 1
        totals.unreported_count += 1
        totals.source_change_count += pending.source_mac != totals.source_mac
        totals.source_mac = pending.source_mac
        if totals.unused_count < max(MIN_UNUSED_CLIENTS, MIN_UNUSED_RATIO * totals.used_count):
            return
        if self.read_count == self.write_count or self.throttle.admit_event(key, now):
            self.report_starvation(pending, totals)

    @cython.cfunc
    def report_starvation(
        self, pending: cython.pointer[PendingClient], totals: cython.pointer[ClientTotals]
    ) -> cython.void:
        unused_count = round(totals.unused_count)
        source_mac = pending.source_mac if totals.source_change_count < totals.unused_count / 2 else 0
        if source_mac:
            origin = f"They come from {format_mac(source_mac)}."
        elif pending.source_mac:
            origin = f"Their frames have changing source MACs, such as {format_mac(pending.source_mac)}."
        else:
            origin = "The MAC of their sender is not visible on this link."
        self.add_finding(
            Finding(
                signature=DHCP_STARVATION if pending.ip_version == 4 else DHCP6_STARVATION,
                endpoints=_ENDPOINTS[pending.ip_version],
                first_seen_us=min(totals.first_time, pending.time),
                last_seen_us=pending.time,
                event_count=totals.unreported_count,
                packet_count=totals.unreported_count,
                payload_bytes=0,
                evidence=(
                    Evidence("recent new clients that sent nothing else", unused_count),
                    Evidence("recent new clients that are real hosts", round(totals.used_count)),
                ),
                summary=f"{unused_count} new clients asked for an address and sent nothing else. {origin}",
                source_mac=source_mac,
                group_key=f"VLAN {pending.vlan_id}",
            )
        )
        totals.unreported_count = 0


@cython.cfunc
@cython.exceptval(check=False)
def create_client_key(event: cython.pointer[DhcpEvent]) -> FlowKey:
    """Tools vary any one of these fields. A DHCPv6 client that is cut off shows only its source."""
    identity = Address(high=event.client_id, low=event.client_mac)
    source = cython.address(event.source) if event.ip_version == 6 else cython.NULL
    is_direct = is_unspecified(cython.address(event.relay))
    return create_key(cython.address(identity), source, event.source_mac if is_direct else 0, event.vlan_id)


@cython.cfunc
@cython.exceptval(check=False)
def apply_decay(totals: cython.pointer[ClientTotals], now: cython.longlong) -> cython.void:
    # Steps of a second keep the factor within a float's precision during a flood.
    if now - totals.decay_time >= SECOND_US:
        factor = expf((totals.decay_time - now) / TIME_CONSTANT_US)
        totals.unused_count *= factor
        totals.used_count *= factor
        totals.source_change_count *= factor
        totals.decay_time = now
