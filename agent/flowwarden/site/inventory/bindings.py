"""Collect how each MAC uses each local address, and select the few changes that need a decision.

A binding is a candidate until it is admitted to review. After the review, its events only update its
device's last-seen time. Forged MACs therefore cost no Python object, and evict only other candidates.
"""

import cython
import numpy as np
from cython.cimports.flowwarden.containers.hash_index import HashIndex
from cython.cimports.flowwarden.containers.prefetching import prefetch_bucket, prefetch_removals
from cython.cimports.flowwarden.containers.timer_queues import TimerQueues
from cython.cimports.flowwarden.schema.protocol_events import (
    ARP_REQUEST,
    MAX_DNS_ANSWERS,
    NEIGHBOR_SOLICITATION,
    AddressEventView,
    DhcpEvent,
    DhcpEventView,
    DnsEvent,
    DnsEventView,
    Mac,
    NeighborEvent,
    NeighborEventView,
    RouterEventView,
)
from cython.cimports.flowwarden.schema.records import Address, BytePointer, FlowKey, is_same_address
from cython.cimports.flowwarden.site.inventory.bindings import Binding, TierCounts, TierValues
from cython.cimports.flowwarden.site.inventory.device_index import DeviceIndex
from cython.cimports.flowwarden.site.inventory.link_topology import LinkTopology
from cython.cimports.libc.string import memcmp, memcpy, memset

from flowwarden.common.addresses import IPAddress, format_mac, join_address, parse_mac, split_address
from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.common.time_units import SECOND_US
from flowwarden.schema.protocol_events import ProtocolEvents
from flowwarden.schema.records import HASH_ENTRY
from flowwarden.site.inventory.sightings import ACTIVITY_GAP_US, Sighting, Usage

SENT = cython.declare(cython.int, Usage.SENT)
ANSWERED = cython.declare(cython.int, Usage.ANSWERED)
ANNOUNCED = cython.declare(cython.int, Usage.ANNOUNCED)
REQUESTED = cython.declare(cython.int, Usage.REQUESTED)
LEASED = cython.declare(cython.int, Usage.LEASED)
ADVERTISED = cython.declare(cython.int, Usage.ADVERTISED)

CANDIDATES = cython.declare(cython.int, 1)
ADMITTED = cython.declare(cython.int, 2)
GAP_US = cython.declare(cython.longlong, ACTIVITY_GAP_US)
REVIEW_INTERVAL_US = cython.declare(cython.longlong, 30 * SECOND_US)
PERSISTENT_SPAN_US = cython.declare(cython.longlong, 50 * SECOND_US)
MAX_NAME_BYTES = cython.declare(cython.int, 64)
PREFETCH_DISTANCE = cython.declare(cython.int, 8)
DHCP_REQUEST = cython.declare(cython.int, 3)
DHCP_ACK = cython.declare(cython.int, 5)

# Each tier of evidence has a token bucket for reviews, so a flood of weak evidence delays only its own tier.
SEEN_ONCE = cython.declare(cython.int, 0)
CORROBORATED = cython.declare(cython.int, 1)
PERSISTENT = cython.declare(cython.int, 2)
REVIEWED = cython.declare(cython.int, 3)
INELIGIBLE = cython.declare(cython.int, 4)
BUCKET_SIZES = cython.declare(TierValues, [64, 512, 1024, 1024])
TOKENS_PER_SECOND = cython.declare(TierValues, [1 / 60.0, 0.25, 20, 20])
TOKENS_WHEN_FULL = cython.declare(cython.double, 40)  # a new device then costs an eviction, or is refused

_BINDING = np.dtype("q, q, q, q, q, Q, Q, i, i, H, H, B, B, (2,)B, (128,)b")


@cython.final
@cython.cclass
class BindingTable:
    def __init__(self, capacity: int, devices: DeviceIndex, topology: LinkTopology) -> None:
        self.index = HashIndex(allocate_lazy_zeros(capacity + 1, HASH_ENTRY))
        self.queues = TimerQueues(capacity)
        self.bindings = allocate_lazy_zeros(capacity + 1, _BINDING)
        self.pending_slots = allocate_lazy_zeros(capacity, np.int32)
        self.devices, self.topology = devices, topology
        self.allowances = BUCKET_SIZES
        self.pending_count = self.refill_time = self.eviction_count = self.deferral_count = 0

    def record_events(self, events: ProtocolEvents) -> None:
        """The events that show on-link prefixes come first."""
        routers: RouterEventView = events.routers
        for i in range(len(routers)):
            router = cython.address(routers[i])
            if router.hop_limit == 255:
                if router.prefix_length == 64:
                    self.topology.find_prefix(cython.address(router.prefix), True)
                usage: cython.int = ADVERTISED if router.router_lifetime else ANNOUNCED
                self.record_usage(router.source_mac, cython.address(router.source), router.time, usage)
        neighbors: NeighborEventView = events.neighbors
        for i in range(len(neighbors)):
            self.record_neighbor(cython.address(neighbors[i]))
        addresses: AddressEventView = events.addresses
        upcoming_key = cython.declare(FlowKey)
        for i in range(len(addresses)):
            event = cython.address(addresses[min(i + PREFETCH_DISTANCE, len(addresses) - 1)])
            fill_key(cython.address(upcoming_key), event.mac, cython.address(event.address))
            prefetch_bucket(self.index, cython.address(upcoming_key))
            event = cython.address(addresses[i])
            if not self.record_usage(event.mac, cython.address(event.address), event.time, SENT):
                self.topology.record_external_source(event)
        dhcp: DhcpEventView = events.dhcp
        for i in range(len(dhcp)):
            self.record_dhcp(cython.address(dhcp[i]))
        dns: DnsEventView = events.dns
        for i in range(len(dns)):
            if dns[i].is_mdns and dns[i].is_response:
                self.record_mdns(cython.address(dns[i]))

    def take_sightings(self, now_us: cython.longlong, is_inventory_full: cython.bint) -> list[Sighting]:
        """Return the bindings to review. One that is deferred is offered again at a later event."""
        elapsed_seconds: cython.double = (now_us - self.refill_time) / 1e6
        self.refill_time = now_us
        counts = cython.declare(TierCounts, [0, 0, 0, 0, 0])
        for i in range(self.pending_count):
            counts[get_tier(cython.address(self.bindings[self.pending_slots[i]]))] += 1
        tier: cython.int
        for tier in range(INELIGIBLE):
            allowance: cython.double = self.allowances[tier] + elapsed_seconds * TOKENS_PER_SECOND[tier]
            allowance = min(allowance, BUCKET_SIZES[tier])
            # A flood runs its bucket into debt, so none of its MACs is admitted while it lasts.
            if tier < PERSISTENT and counts[tier] > allowance:
                allowance = max(min(allowance - counts[tier], 0), -BUCKET_SIZES[tier])
            self.allowances[tier] = allowance
        sightings = []
        for i in range(self.pending_count):
            slot = self.pending_slots[i]
            binding = cython.address(self.bindings[slot])
            binding.is_pending, binding.next_review_time = False, binding.last_time + REVIEW_INTERVAL_US
            tier = get_tier(binding)
            if tier != INELIGIBLE and self.allowances[tier] >= 1:
                self.allowances[tier] -= TOKENS_WHEN_FULL if is_inventory_full and tier == PERSISTENT else 1
                sightings.append(self.build_sighting(slot, count_evidence(binding) != SEEN_ONCE))
                binding.is_admitted = True
                self.queues.push_slot(ADMITTED, slot)
            else:
                self.deferral_count += 1
        self.pending_count = 0
        return sightings

    def settle_binding(self, slot: cython.int, device_slot: cython.int) -> None:
        """Attribute the binding's events to a device, until that device's revision changes."""
        binding = cython.address(self.bindings[slot])
        binding.device_slot, binding.device_revision = device_slot, self.devices.revisions[device_slot]

    def refuse_binding(self, slot: cython.int) -> None:
        """Make the binding a candidate again, because the inventory is full."""
        self.bindings[slot].is_admitted = False
        self.queues.push_slot(CANDIDATES, slot)

    def get_last_time(self, mac: str | None, address: IPAddress) -> int:
        """Return 0 for an unknown binding."""
        high, low = split_address(address)
        record = Address(high=high, low=low)
        slot = self.find_slot(parse_mac(mac) if mac else 0, cython.address(record), False)
        last_time: int = self.bindings[slot].last_time
        return last_time

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def record_neighbor(self, event: cython.pointer[NeighborEvent]) -> cython.int:
        # Any MAC can be named inside a message, so only the frame's own source is believed.
        if event.source_mac and event.claimed_mac != event.source_mac:
            return 0
        address = cython.address(event.sender)
        is_request: cython.bint = event.message_type in (ARP_REQUEST, NEIGHBOR_SOLICITATION)
        if event.target.high:
            if event.hop_limit != 255:
                return 0
            address = address if is_request else cython.address(event.target)
            self.topology.find_prefix(address, True)
        return self.record_usage(
            event.claimed_mac, address, event.time, ANNOUNCED if is_request else ANSWERED
        )

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def record_dhcp(self, event: cython.pointer[DhcpEvent]) -> cython.int:
        """A request describes its frame's source, whatever MAC it names, so it can rename no other device."""
        address = cython.address(event.client_address)
        slot: cython.int = 0
        if event.ip_version == 6:
            if event.message_type in (1, 3, 4, 5, 6, 11) and not event.relay.high:  # a client's messages
                slot = self.record_usage(event.source_mac, cython.address(event.source), event.time, SENT)
        elif event.message_type == DHCP_REQUEST:
            slot = self.record_usage(event.source_mac, address, event.time, REQUESTED)
        elif event.message_type == DHCP_ACK:
            leased_slot = self.find_slot(event.client_mac, address, False)
            if leased_slot and not self.bindings[leased_slot].usage & LEASED:
                self.bindings[leased_slot].usage |= LEASED
                self.request_review(leased_slot, True)
            if is_same_address(cython.address(event.router), cython.address(event.source)):
                self.record_usage(event.source_mac, cython.address(event.source), event.time, ADVERTISED)
        if not slot:
            return 0
        binding = cython.address(self.bindings[slot])
        if event.client_id and event.client_id != binding.client_id:
            self.request_review(slot, not binding.client_id)
            binding.client_id = event.client_id
        if event.ip_version == 4:
            binding.request_time = event.time
            # Some extenders replace only the first three bytes of a client's MAC.
            is_forwarded: cython.bint = (event.client_mac ^ event.source_mac) & 0xFFFFFF != 0
            binding.client_mac = event.client_mac if is_forwarded else 0
        return self.record_name(slot, 0, event.host_name, event.host_name_length)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def record_mdns(self, event: cython.pointer[DnsEvent]) -> cython.int:
        """Only a name for the sender's own address counts, since proxies and reflectors repeat others'."""
        length: cython.int = event.name_length - len(b".local")
        if not 0 < length <= MAX_NAME_BYTES or memcmp(event.name + length, b".local", len(b".local")):
            return 0
        answers = cython.cast(cython.pointer[Address], event.answers)
        i: cython.int
        for i in range(min(cython.cast(cython.int, event.answer_count), MAX_DNS_ANSWERS)):
            if is_same_address(cython.address(answers[i]), cython.address(event.client)):
                slot = self.record_usage(event.source_mac, cython.address(event.client), event.time, SENT)
                return slot and self.record_name(slot, 1, event.name, length)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def record_usage(
        self,
        mac: Mac,
        address: cython.pointer[cython.const[Address]],
        time: cython.longlong,
        usage: cython.int,
    ) -> cython.int:
        """Return the binding's slot, or 0 if `address` is not local or `mac` is a group address."""
        if mac >> 40 & 1 or not self.topology.is_local(address):
            return 0
        slot = self.find_slot(mac, address, True)
        binding = cython.address(self.bindings[slot])
        if not binding.usage:
            binding.first_time = binding.start_time = time
            binding.is_ipv6 = address.high != 0
        elif time < binding.start_time or time > binding.last_time + GAP_US:
            binding.first_time, binding.start_time = min(binding.first_time, time), time
        binding.last_time = max(binding.last_time, time)
        self.queues.push_slot(ADMITTED if binding.is_admitted else CANDIDATES, slot)
        if usage & ~binding.usage:
            binding.usage |= usage
            self.request_review(slot, True)
        elif binding.device_revision == self.devices.revisions[binding.device_slot]:
            last_seen = cython.address(self.devices.last_seen_us[binding.device_slot])
            last_seen[0] = max(last_seen[0], time)
        else:
            self.request_review(slot, binding.device_revision != 0)
        return slot

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def record_name(
        self, slot: cython.int, source: cython.int, name: BytePointer, length: cython.int
    ) -> cython.int:
        binding = cython.address(self.bindings[slot])
        stored: cython.p_char = binding.names + source * MAX_NAME_BYTES
        length = min(length, MAX_NAME_BYTES)
        if length and (length != binding.name_lengths[source] or memcmp(stored, name, length)):
            self.request_review(slot, not binding.name_lengths[source])
            memcpy(stored, name, length)
            binding.name_lengths[source] = length
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def find_slot(
        self, mac: Mac, address: cython.pointer[cython.const[Address]], inserts: cython.bint
    ) -> cython.int:
        key = cython.declare(FlowKey)
        fill_key(cython.address(key), mac, address)
        self.index.grow_buckets()
        bucket = self.index.get_bucket(cython.address(key))
        slot: cython.int = self.index.find_slot(bucket, cython.address(key))
        if slot or not inserts:
            return slot
        if self.index.size == self.index.capacity:
            is_mostly_admitted = self.queues.lengths[ADMITTED] > self.index.capacity * 3 // 4
            queue: cython.int = ADMITTED if is_mostly_admitted else CANDIDATES
            self.index.remove_slot(self.queues.get_first(queue))
            prefetch_removals(self.index, self.queues, queue)
            self.eviction_count += 1
        slot = self.index.insert_key(bucket, cython.address(key))
        binding = cython.address(self.bindings[slot])
        is_pending = binding.is_pending  # `pending_slots` still lists the slot
        memset(binding, 0, cython.sizeof(Binding) - 2 * MAX_NAME_BYTES)
        binding.is_pending = is_pending
        return slot

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def request_review(self, slot: cython.int, is_urgent: cython.bint) -> cython.int:
        binding = cython.address(self.bindings[slot])
        binding.device_revision = 0
        if not binding.is_pending and (is_urgent or binding.last_time >= binding.next_review_time):
            binding.is_pending = True
            self.pending_slots[self.pending_count] = slot
            self.pending_count += 1
        return 0

    @cython.cfunc
    def build_sighting(self, slot: cython.int, is_corroborated: cython.bint) -> Sighting:
        binding = cython.address(self.bindings[slot])
        key = cython.address(self.index.entries[slot].key)
        dhcp_name: bytes = binding.names[: binding.name_lengths[0]]
        mdns_name: bytes = binding.names[MAX_NAME_BYTES : MAX_NAME_BYTES + binding.name_lengths[1]]
        return Sighting(
            binding_slot=slot,
            mac=format_mac(key.destination.low) if key.destination.low else None,
            address=join_address(key.source.high, key.source.low),
            usage=binding.usage,
            start_us=binding.start_time,
            last_us=binding.last_time,
            request_us=binding.request_time,
            is_corroborated=bool(is_corroborated),
            client_mac=format_mac(binding.client_mac) if binding.client_mac else None,
            client_id=f"{binding.client_id:016x}" if binding.client_id else None,
            dhcp_name=dhcp_name.decode("ascii", "replace").strip() or None,
            mdns_name=mdns_name.decode("ascii", "replace").strip() or None,
        )


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def fill_key(
    key: cython.pointer[FlowKey], mac: Mac, address: cython.pointer[cython.const[Address]]
) -> cython.void:
    memset(key, 0, cython.sizeof(FlowKey))
    key.source, key.destination.low = address[0], mac


@cython.cfunc
@cython.exceptval(check=False)
def get_tier(binding: cython.pointer[Binding]) -> cython.int:
    return REVIEWED if binding.is_admitted else count_evidence(binding)


@cython.cfunc
@cython.exceptval(check=False)
def count_evidence(binding: cython.pointer[Binding]) -> cython.int:
    """Return a tier. A request that no server granted is `INELIGIBLE`."""
    if not binding.usage & ~(REQUESTED | LEASED):
        return SEEN_ONCE if binding.usage & LEASED else INELIGIBLE
    if binding.last_time - binding.first_time >= PERSISTENT_SPAN_US:
        return PERSISTENT
    is_corroborated: cython.bint = binding.usage & SENT and binding.usage & ~SENT and not binding.is_ipv6
    return CORROBORATED if is_corroborated else SEEN_ONCE
