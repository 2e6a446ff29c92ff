"""ARP and neighbour discovery sweeps: a host asks for many addresses that nobody has."""

from typing import Any

import cython
from cython.cimports.flowwarden.containers.timer_queues import TimerQueues
from cython.cimports.flowwarden.detectors.lan.base import LanDetector, convert_address
from cython.cimports.flowwarden.detectors.lan.record_table import RecordTable, create_key, create_tag
from cython.cimports.flowwarden.detectors.lan.records import (
    DHCP_DISCOVER,
    MINUTE_US,
    Requester,
    Sighting,
    SweepTarget,
    get_claimed_address,
    is_arp,
    is_conventional_router,
    is_recent,
    is_request,
    is_unicast_mac,
    is_unspecified,
    is_valid,
)
from cython.cimports.flowwarden.schema.protocol_events import DhcpEvent, Mac, NeighborEvent, RouterEvent
from cython.cimports.flowwarden.schema.records import SECOND_US, Address, is_same_address
from cython.cimports.libc.limits import LLONG_MAX
from cython.cimports.libc.math import expf

from flowwarden.common.addresses import format_mac
from flowwarden.common.time_units import HOUR_US
from flowwarden.detectors.lan.signatures import ARP_SWEEP, NEIGHBOR_SWEEP
from flowwarden.schema.findings import Endpoints, Evidence, Finding
from flowwarden.schema.protocols import ARP, ICMP6

MIN_UNANSWERED = cython.declare(cython.float, 40)
MIN_UNANSWERED_SHARE = cython.declare(cython.float, 0.25)
# An ordinary switch port sees no replies, so there a monitor of live hosts also looks unanswered.
MIN_UNANSWERED_WITHOUT_REPLIES = cython.declare(cython.float, 120)
TIME_CONSTANT_US = cython.declare(cython.float, 20 * MINUTE_US)
REPLY_TIMEOUT_US = cython.declare(cython.longlong, 2 * SECOND_US)
# Asking for an address again within this time is polling.
TARGET_TIMEOUT_US = cython.declare(cython.longlong, HOUR_US)
PENDING_QUEUE = cython.declare(cython.int, 1)


@cython.final
@cython.cclass
class NeighborSweepDetector(LanDetector):
    signatures = (ARP_SWEEP, NEIGHBOR_SWEEP)
    name = "neighbor_sweep"
    requesters: RecordTable
    targets: RecordTable
    live_addresses: RecordTable
    router_addresses: RecordTable
    pending: TimerQueues
    """The slots of `requesters` that are over the threshold, while replies may still arrive."""
    first_discover_time: cython.longlong
    """Of the current run of DHCP discover messages."""
    last_discover_time: cython.longlong
    discover_count: cython.longlong
    earlier_discover_count: cython.longlong
    """Before the current run."""

    def __init__(self, table_capacity: int, probes: Any) -> None:
        super().__init__(table_capacity)
        self.requesters = self.create_table(table_capacity, cython.sizeof(Requester))
        self.targets = self.create_table(2 * table_capacity, cython.sizeof(SweepTarget))
        self.live_addresses = self.create_table(table_capacity, cython.sizeof(Sighting))
        self.router_addresses = self.create_table(256, cython.sizeof(Sighting))
        self.pending = TimerQueues(table_capacity)

    @cython.cfunc
    def process_router(self, event: cython.pointer[RouterEvent]) -> cython.void:
        self.roles.record_activity(event.source_mac, event.time).router_time = event.time

    @cython.cfunc
    def process_dhcp(self, event: cython.pointer[DhcpEvent]) -> cython.void:
        if event.ip_version != 4:
            return
        if event.message_type == DHCP_DISCOVER:
            if not is_recent(self.last_discover_time, event.time, 10 * SECOND_US):
                self.first_discover_time, self.earlier_discover_count = event.time, self.discover_count
            self.discover_count += 1
            self.last_discover_time = event.time
        self.record_router_address(cython.address(event.router), event.time)
        self.record_router_address(cython.address(event.relay), event.time)

    @cython.cfunc
    def record_router_address(self, address: cython.pointer[Address], now: cython.longlong) -> cython.void:
        if not is_unspecified(address):
            self.router_addresses.get_or_insert(create_key(address, cython.NULL, 0, 0), now)

    @cython.cfunc
    def process_neighbor(self, event: cython.pointer[NeighborEvent]) -> cython.void:
        if not is_valid(event):
            return
        address = get_claimed_address(event)
        if not is_unspecified(address):
            key = create_key(address, cython.NULL, 0, event.vlan_id)
            live = cython.cast(cython.pointer[Sighting], self.live_addresses.get_or_insert(key, event.time))
            live.time = event.time
        elif not is_arp(event):
            return
        if not is_request(event):
            self.record_reply(event)
        elif not is_unicast_mac(event.destination_mac):
            self.record_request(event)

    @cython.cfunc
    def record_reply(self, event: cython.pointer[NeighborEvent]) -> cython.void:
        if event.is_router and not is_arp(event):
            self.roles.record_activity(event.source_mac, event.time).router_time = event.time
        tag = create_tag(event.vlan_id, not is_arp(event))
        key = create_key(cython.NULL, cython.NULL, event.destination_mac, tag)
        if not (requester := cython.cast(cython.pointer[Requester], self.requesters.find_record(key))):
            return
        requester.reply_time = event.time
        key = create_key(get_claimed_address(event), cython.NULL, event.destination_mac, tag)
        target = cython.cast(cython.pointer[SweepTarget], self.targets.find_record(key))
        if not target or target.is_unanswered:  # during a flood, a target may not have been stored
            requester.unanswered_count = max(requester.unanswered_count - 1, 0)
        if target:
            target.is_unanswered = False

    @cython.cfunc
    def record_request(self, event: cython.pointer[NeighborEvent]) -> cython.void:
        mac: Mac = event.claimed_mac
        address, now = cython.address(event.target), event.time
        tag = create_tag(event.vlan_id, not is_arp(event))
        key = create_key(cython.NULL, cython.NULL, mac, tag)
        requester = cython.cast(cython.pointer[Requester], self.requesters.get_or_insert(key, now))
        if not (slot := self.requesters.slot):
            return
        key = create_key(address, cython.NULL, mac, tag)
        target = cython.cast(cython.pointer[SweepTarget], self.targets.get_or_insert(key, now))
        is_repeated, target.time = is_recent(target.time, now, TARGET_TIMEOUT_US), now
        if is_repeated or (is_arp(event) and self.is_lease_check(requester, now)):
            return
        apply_decay(requester, now)
        if requester.target_count < MIN_UNANSWERED / 10 and now - requester.last_request.time > MINUTE_US:
            requester.first_time, requester.first_sender, requester.unreported_count = now, event.sender, 0
        elif not is_same_address(cython.address(event.sender), cython.address(requester.last_request.sender)):
            requester.sender_change_count += 1
        key = create_key(address, cython.NULL, 0, event.vlan_id)
        live = cython.cast(cython.pointer[Sighting], self.live_addresses.find_record(key))
        target.is_unanswered = not (live and is_recent(live.time, now, TARGET_TIMEOUT_US))
        requester.last_request = event[0]
        requester.target_count += 1
        requester.unanswered_count += target.is_unanswered
        requester.unreported_count += 1
        if not self.pending.queue_ids[slot] and exceeds_threshold(requester):
            self.pending.schedule_slot(PENDING_QUEUE, slot, now + REPLY_TIMEOUT_US)
            self.schedule_timer(now + REPLY_TIMEOUT_US)

    @cython.cfunc
    def is_lease_check(self, requester: cython.pointer[Requester], now: cython.longlong) -> cython.bint:
        """A DHCP server checks one address for each discover message, from the first of a run on."""
        if not is_recent(self.last_discover_time, now, SECOND_US):
            return False
        if requester.checked_discovers <= self.earlier_discover_count:
            if now - self.first_discover_time > 2 * SECOND_US:
                return False
            requester.checked_discovers = self.earlier_discover_count
        if requester.checked_discovers >= self.discover_count:
            return False
        requester.checked_discovers += 1
        return True

    @cython.cfunc
    def expire_timers(self, now: cython.longlong) -> cython.void:
        while slot := self.pending.get_first_expired(PENDING_QUEUE, now):
            self.pending.remove_slot(slot)
            requester = cython.cast(cython.pointer[Requester], self.requesters.get_record(slot))
            if exceeds_threshold(requester) and not self.is_router(requester):
                self.report_sweep(requester)
        slot = self.pending.get_first(PENDING_QUEUE)
        self.deadline = self.pending.deadlines[slot] if slot else LLONG_MAX

    @cython.cfunc
    def is_router(self, requester: cython.pointer[Requester]) -> cython.bint:
        """A router asks for whichever addresses its packets are for."""
        request = cython.address(requester.last_request)
        sender = cython.address(request.sender)
        return bool(
            self.roles.routes_for_others(request.source_mac, sender, request.time)
            or self.router_addresses.find_record(create_key(sender, cython.NULL, 0, 0)) != cython.NULL
            # It serves several subnets on one link, as a cable operator's does.
            or (is_arp(request) and requester.sender_change_count > requester.target_count / 10)
            # On an ordinary switch port, the conventional address may be all that shows a router.
            or is_conventional_router(sender)
        )

    @cython.cfunc
    def report_sweep(self, requester: cython.pointer[Requester]) -> cython.void:
        request = cython.address(requester.last_request)
        source = convert_address(cython.address(requester.first_sender))
        destination = convert_address(cython.address(request.target))
        target_count, unanswered_count = round(requester.target_count), round(requester.unanswered_count)
        self.add_finding(
            Finding(
                signature=ARP_SWEEP if is_arp(request) else NEIGHBOR_SWEEP,
                endpoints=Endpoints(source, destination, 0, 0, ARP)
                if is_arp(request)
                else Endpoints(source, destination, 135 << 8, 0, ICMP6),
                first_seen_us=min(requester.first_time, request.time),
                last_seen_us=request.time,
                event_count=requester.unreported_count,
                packet_count=requester.unreported_count,
                payload_bytes=0,
                evidence=(Evidence("recent addresses without an answer", unanswered_count),),
                summary=f"{format_mac(request.claimed_mac)} asked for {target_count} addresses, such as "
                f"{destination}, and no answer was seen for {unanswered_count} of them.",
                source_mac=request.claimed_mac,
            )
        )
        requester.unreported_count = 0


@cython.cfunc
@cython.exceptval(check=False)
def exceeds_threshold(requester: cython.pointer[Requester]) -> cython.bint:
    sees_replies = is_recent(requester.reply_time, requester.last_request.time, TARGET_TIMEOUT_US)
    minimum = MIN_UNANSWERED if sees_replies else MIN_UNANSWERED_WITHOUT_REPLIES
    return bool(requester.unanswered_count >= max(minimum, MIN_UNANSWERED_SHARE * requester.target_count))


@cython.cfunc
@cython.exceptval(check=False)
def apply_decay(requester: cython.pointer[Requester], now: cython.longlong) -> cython.void:
    if now > requester.decay_time:
        factor = expf((requester.decay_time - now) / TIME_CONSTANT_US) if requester.decay_time else 0
        requester.target_count *= factor
        requester.unanswered_count *= factor
        requester.sender_change_count *= factor
        requester.decay_time = now
