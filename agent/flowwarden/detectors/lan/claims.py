"""Track which MACs claim each address, how they claim it, and which of them owns it."""

from collections.abc import Callable

import cython
from cython.cimports.flowwarden.detectors.lan.base import LanDetector, convert_address
from cython.cimports.flowwarden.detectors.lan.claim_records import (
    ANNOUNCEMENT,
    CLAIM_TIMEOUT_US,
    MAX_PUSH_GAP_US,
    MAX_RAPID_PUSH_GAP_US,
    REPEATED_REQUEST,
    REQUEST,
    SOLICITED_REPLY,
    UNSOLICITED_REPLY,
    Binding,
    Claim,
    Delivery,
    OwnAddresses,
)
from cython.cimports.flowwarden.detectors.lan.record_table import create_key
from cython.cimports.flowwarden.detectors.lan.records import (
    MINUTE_US,
    Sighting,
    extend_streak,
    get_bloom_bit,
    get_claimed_address,
    get_streak,
    is_arp,
    is_derived_from_mac,
    is_recent,
    is_request,
    is_unicast_mac,
    is_unspecified,
)
from cython.cimports.flowwarden.schema.protocol_events import AddressEvent, DhcpEvent, Mac, NeighborEvent
from cython.cimports.flowwarden.schema.records import SECOND_US, Address, is_ipv4, is_same_address
from cython.cimports.libc.string import memset

from flowwarden.common.addresses import IPAddress

MAX_GATEWAYS = 128
REQUEST_PERIOD_US = cython.declare(cython.longlong, 2 * SECOND_US)
# After a failover, the previous owner's last packets are still in flight.
HANDOVER_US = cython.declare(cython.longlong, 2 * SECOND_US)
MAX_CONTEST_GAP_US = cython.declare(cython.longlong, 30 * SECOND_US)
OWNERSHIP_DELAY_US = cython.declare(cython.longlong, 10 * MINUTE_US)
OWN_ADDRESS_TIMEOUT_US = cython.declare(cython.longlong, 30 * MINUTE_US)


@cython.final
@cython.cclass
class ClaimTracker:
    """`on_gateway` receives the VLAN, address and MAC of each gateway whose owner becomes established."""

    def __init__(
        self, detector: LanDetector, capacity: int, on_gateway: Callable[[int, IPAddress, int], None]
    ) -> None:
        self.roles, self.on_gateway, self.last_request_times = detector.roles, on_gateway, [0, 0]
        self.bindings = detector.create_table(capacity, cython.sizeof(Binding))
        self.claims = detector.create_table(capacity, cython.sizeof(Claim))
        self.own_addresses = detector.create_table(capacity, cython.sizeof(OwnAddresses))
        self.deceptions = detector.create_table(capacity, cython.sizeof(Sighting))
        self.gateways = detector.create_table(2 * MAX_GATEWAYS, cython.sizeof(Sighting))

    @cython.cfunc
    def record_message(self, event: cython.pointer[NeighborEvent]) -> cython.bint:
        """Return whether the message is a claim. If so, `binding`, `claim` and `rival` describe it."""
        address, mac, now = get_claimed_address(event), event.claimed_mac, event.time
        if is_request(event):
            self.record_request(event)
        elif not (is_arp(event) or event.is_override):
            return False  # it changes no cache entry, and is how proxies and anycast answer
        if is_unspecified(address):
            return False
        if event.source_mac != mac and self.find_claim(address, event.source_mac):
            return False  # a spoofer that stops restores the owner's MAC in the owner's name
        binding = self.binding = self.get_binding(address, event.vlan_id, now)
        if not self.bindings.slot:
            return False
        self.claim = cython.cast(
            cython.pointer[Claim], self.claims.get_or_insert(create_key(address, cython.NULL, mac, 0), now)
        )
        if not binding.owner:
            binding.owner = mac
        elif binding.owner != mac:
            binding.challenger = mac
        self.rival_mac = binding.challenger if binding.owner == mac else binding.owner
        if rival := self.find_claim(address, self.rival_mac):
            self.rival = rival[0]
        else:
            memset(cython.address(self.rival), 0, cython.sizeof(Claim))
        self.delivery = self.classify_delivery(event)
        self.update_streaks(event)
        self.update_owner(event)
        return True

    @cython.cfunc
    def record_request(self, event: cython.pointer[NeighborEvent]) -> cython.void:
        binding = self.get_binding(cython.address(event.target), event.vlan_id, event.time)
        advance_request_period(binding, event.time)
        binding.requester_bits[0] |= get_bloom_bit(event.claimed_mac) | get_bloom_bit(event.source_mac)
        self.last_request_times[is_arp(event)] = event.time

    @cython.cfunc
    def classify_delivery(self, event: cython.pointer[NeighborEvent]) -> Delivery:
        target = cython.address(event.target)
        is_gratuitous = is_arp(event) and is_same_address(cython.address(event.sender), target)
        is_unicast = is_unicast_mac(event.destination_mac)
        if is_request(event):
            if is_gratuitous:
                return ANNOUNCEMENT
            is_repeated = is_unicast and is_same_address(cython.address(self.claim.last_target), target)
            return REPEATED_REQUEST if is_repeated else REQUEST
        advance_request_period(self.binding, event.time)
        requester_bits = self.binding.requester_bits[0] | self.binding.requester_bits[1]
        if is_unicast and requester_bits & get_bloom_bit(event.destination_mac):
            return SOLICITED_REPLY
        if is_gratuitous:
            return ANNOUNCEMENT
        if is_unicast:
            return UNSOLICITED_REPLY
        if requester_bits:
            return SOLICITED_REPLY
        return ANNOUNCEMENT if event.destination_mac else UNSOLICITED_REPLY  # a cooked capture has none

    @cython.cfunc
    def update_streaks(self, event: cython.pointer[NeighborEvent]) -> cython.void:
        claim, now, delivery = self.claim, event.time, self.delivery
        address, target = get_claimed_address(event), cython.address(event.target)
        if not is_recent(claim.last_time, now, CLAIM_TIMEOUT_US):
            claim.first_time = now
        rival_time = self.rival.last_active
        if rival_time > max(claim.last_time, claim.first_time + HANDOVER_US) and (
            now - claim.last_time <= MAX_CONTEST_GAP_US
            or min(now - rival_time, rival_time - claim.last_time) <= SECOND_US
        ):
            extend_streak(cython.address(claim.contests), now, CLAIM_TIMEOUT_US)
        if not claim.held_since or (rival_time > claim.last_time and self.binding.owner != event.claimed_mac):
            claim.held_since = now
        claim.last_time = claim.last_active = now
        if delivery in (REQUEST, REPEATED_REQUEST) or is_derived_from_mac(address, event.claimed_mac):
            claim.is_used, claim.last_target = True, event.target
        if delivery == UNSOLICITED_REPLY:
            extend_streak(cython.address(claim.replies), now, CLAIM_TIMEOUT_US)
        elif delivery == SOLICITED_REPLY:  # so that requests that the capture lost do not add up
            claim.replies.count = max(claim.replies.count - 1, 0)
            claim.crossings.count = max(claim.crossings.count - 1, 0)
        if delivery in (REPEATED_REQUEST, ANNOUNCEMENT, UNSOLICITED_REPLY):
            extend_streak(cython.address(claim.pushes), now, MAX_PUSH_GAP_US)
            extend_streak(cython.address(claim.rapid_pushes), now, MAX_RAPID_PUSH_GAP_US)
            # Many devices that start together may each announce one factory default address.
            is_targeted = self.binding.is_gateway or delivery == UNSOLICITED_REPLY
            if is_targeted and self.claims.was_inserted and self.binding.owner != event.claimed_mac:
                extend_streak(cython.address(self.binding.newcomers), now, MAX_PUSH_GAP_US)
        if (
            is_arp(event)
            and delivery not in (REQUEST, SOLICITED_REPLY)
            and not is_same_address(address, target)
        ):
            key = create_key(address, target, event.claimed_mac, 0)
            cython.cast(cython.pointer[Sighting], self.deceptions.get_or_insert(key, now)).time = now
            key = create_key(target, address, event.claimed_mac, 0)
            reverse = cython.cast(cython.pointer[Sighting], self.deceptions.find_record(key))
            if reverse and is_recent(reverse.time, now, CLAIM_TIMEOUT_US):
                extend_streak(cython.address(claim.crossings), now, CLAIM_TIMEOUT_US)

    @cython.cfunc
    def update_owner(self, event: cython.pointer[NeighborEvent]) -> cython.void:
        binding, claim, mac, now = self.binding, self.claim, event.claimed_mac, event.time
        address = get_claimed_address(event)
        if not claim.is_used and get_streak(cython.address(claim.replies), now, CLAIM_TIMEOUT_US):
            return
        if binding.owner != mac:
            # A gateway is never idle for long, so a newcomer must first outlast its silence.
            silence_start = max(self.rival.last_active, claim.held_since if binding.is_gateway else 0)
            is_recovered = self.rival.report_time and not (binding.is_established or claim.report_time)
            if now - silence_start < OWNERSHIP_DELAY_US and not is_recovered:
                return
            binding.owner, binding.challenger = mac, binding.owner
            binding.is_established = binding.is_stored = False
        is_holder = claim.is_used or self.delivery == SOLICITED_REPLY
        if is_holder:
            self.record_own_address(mac, address, now)
        if claim.is_used and not binding.is_gateway:
            binding.is_gateway = self.roles.is_gateway(mac, now)
        is_suspect = is_recent(claim.report_time, now, CLAIM_TIMEOUT_US) and is_recent(
            self.rival.last_active, now, OWNERSHIP_DELAY_US
        )
        if is_holder and not is_suspect and now - claim.held_since >= OWNERSHIP_DELAY_US:
            binding.is_established = True
        if binding.is_established and binding.is_gateway and not binding.is_stored:
            binding.is_stored = True
            self.store_gateway(address, event.vlan_id, mac, now)
            self.on_gateway(event.vlan_id, convert_address(address), mac)

    @cython.cfunc
    def record_source(self, event: cython.pointer[AddressEvent]) -> cython.void:
        """An IP packet is no claim, because routers forward those of others, but it shows activity."""
        if claim := self.find_claim(cython.address(event.address), event.mac):
            claim.last_active = event.time

    @cython.cfunc
    def record_lease(self, event: cython.pointer[DhcpEvent]) -> cython.void:
        address = cython.address(event.client_address)
        binding = self.get_binding(address, event.vlan_id, event.time)
        if not binding.is_gateway:
            binding.owner, binding.challenger, binding.is_established = event.client_mac, 0, True
            self.record_own_address(event.client_mac, address, event.time)

    @cython.cfunc
    def record_own_address(
        self, mac: Mac, address: cython.pointer[Address], now: cython.longlong
    ) -> cython.void:
        key = create_key(cython.NULL, cython.NULL, mac, is_ipv4(address))
        own = cython.cast(cython.pointer[OwnAddresses], self.own_addresses.get_or_insert(key, now))
        if not is_same_address(cython.address(own.addresses[0]), address):
            own.addresses[1], own.times[1] = own.addresses[0], own.times[0]
        own.addresses[0], own.times[0] = address[0], now

    @cython.cfunc
    def find_other_address(
        self, mac: Mac, address: cython.pointer[Address], now: cython.longlong
    ) -> cython.pointer[Address]:
        """Return an address of the same IP version that `mac` owns besides `address`, or NULL."""
        key = create_key(cython.NULL, cython.NULL, mac, is_ipv4(address))
        own = cython.cast(cython.pointer[OwnAddresses], self.own_addresses.find_record(key))
        for index in range(2 if own else 0):
            other = cython.address(own.addresses[index])
            if is_recent(own.times[index], now, OWN_ADDRESS_TIMEOUT_US) and not is_same_address(
                other, address
            ):
                return other
        return cython.cast(cython.pointer[Address], cython.NULL)

    @cython.cfunc
    def get_binding(
        self, address: cython.pointer[Address], vlan_id: cython.int, now: cython.longlong
    ) -> cython.pointer[Binding]:
        key = create_key(address, cython.NULL, 0, vlan_id)
        binding = cython.cast(cython.pointer[Binding], self.bindings.get_or_insert(key, now))
        if (
            self.bindings.was_inserted
            and self.bindings.slot
            and (gateway := cython.cast(cython.pointer[Sighting], self.gateways.find_record(key)))
        ):
            binding.owner = gateway.mac
            binding.is_gateway = binding.is_established = binding.is_stored = True
        return binding

    @cython.cfunc
    def find_claim(self, address: cython.pointer[Address], mac: Mac) -> cython.pointer[Claim]:
        key = create_key(address, cython.NULL, mac, 0)
        return cython.cast(cython.pointer[Claim], self.claims.find_record(key) if mac else cython.NULL)

    @cython.cfunc
    def store_gateway(
        self, address: cython.pointer[Address], vlan_id: cython.int, mac: Mac, now: cython.longlong
    ) -> cython.void:
        key = create_key(address, cython.NULL, 0, vlan_id)
        cython.cast(cython.pointer[Sighting], self.gateways.get_or_insert(key, now)).mac = mac


@cython.cfunc
@cython.exceptval(check=False)
def advance_request_period(binding: cython.pointer[Binding], now: cython.longlong) -> cython.void:
    period = now // REQUEST_PERIOD_US
    if period > binding.request_period:
        binding.requester_bits[1] = binding.requester_bits[0] if period == binding.request_period + 1 else 0
        binding.requester_bits[0], binding.request_period = 0, period
