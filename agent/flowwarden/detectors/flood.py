"""Packet floods on one host or one subnet, from one source or from many."""

import cython
from cython.cimports.flowwarden.detectors.core.decaying_counters import DecayingCounters
from cython.cimports.flowwarden.detectors.core.probe_tracker import ProbeTracker
from cython.cimports.flowwarden.detectors.core.threshold_detector import ThresholdDetector
from cython.cimports.flowwarden.schema.records import (
    EMPTY_CONNECTION,
    ICMP,
    ICMP6,
    PACKET_BURST,
    STATE_REJECTED,
    TCP,
    UDP,
    ConnectionEvent,
    DecayingCounter,
    Probe,
)
from msgspec.structs import replace

from flowwarden.containers.key_masks import BY_DESTINATION, BY_DESTINATION_SUBNET, BY_HOST_PAIR
from flowwarden.schema.families import Severity
from flowwarden.schema.signatures import GroupBy, Signature

SINGLE_SOURCE_FLOOD = Signature(
    id_offset=10,
    title="Flood from one source",
    family="flood",
    severity=Severity.MEDIUM,
    group_by=GroupBy.DESTINATION,
    count_label="unwanted packets",
    escalation_count=100_000,
)
DISTRIBUTED_FLOOD = replace(
    SINGLE_SOURCE_FLOOD,
    id_offset=11,
    title="Flood from many sources",
    count_label="unwanted packets from a crowd",
    is_multi_source=True,
)
SUBNET_FLOOD = replace(DISTRIBUTED_FLOOD, id_offset=12, title="Flood spread over a subnet")

# In failed connections, so a steady 100, 167 and 667 a second.
SINGLE_SOURCE_PACKET_COUNT = 300
DISTRIBUTED_PACKET_COUNT = 500
SUBNET_PACKET_COUNT = 2000
TIME_CONSTANT_SECONDS = 3
SINGLE_SOURCE_SUCCESS_CREDIT = cython.declare(cython.float, 1)
DISTRIBUTED_SUCCESS_CREDIT = cython.declare(cython.float, 0.5)
# Beyond these values, a source adds nothing to a distributed flood. It is a flood by itself or, if it sends
# replies, one of a few hosts that answer a scan whose probes are not captured.
MAX_SOURCE_VALUE = cython.declare(cython.float, SINGLE_SOURCE_PACKET_COUNT / 2)
MAX_REPLY_VALUE = cython.declare(cython.float, 30)
# A host with a larger share of its subnet's counter, beyond this margin, is a target of its own.
MAX_HOST_SHARE = cython.declare(cython.float, 0.125)
HOST_SHARE_MARGIN = cython.declare(cython.float, 12)

# The weight of one packet, where an unanswered attempt weighs 1.
REJECTED_WEIGHT = cython.declare(cython.float, 0.25)  # clients retry a stopped service without a delay
KNOWN_PEER_WEIGHT = cython.declare(cython.float, 0.1)  # likewise, for a host that the source has used
DNS_WEIGHT = cython.declare(cython.float, 0.125)  # a resolver keeps querying while its upstream is down
UNCONFIRMED_WEIGHT = cython.declare(cython.float, 0.1)
PING_WEIGHT = cython.declare(cython.float, 0.67)
# Syslog and video are benign one-way UDP streams, and an aborted download causes a burst of RSTs.
SMALL_PACKET_WEIGHT = cython.declare(cython.float, 0.125)
LARGE_PACKET_WEIGHT = cython.declare(cython.float, 0.025)
MIN_LARGE_UDP_BYTES = cython.declare(cython.float, 700)
DNS_PORT = cython.declare(cython.int, 53)
QUIC_PORT = cython.declare(cython.int, 443)


@cython.final
@cython.cclass
class FloodDetector(ThresholdDetector):
    signatures = (SINGLE_SOURCE_FLOOD, DISTRIBUTED_FLOOD, SUBNET_FLOOD)
    host_pairs: DecayingCounters
    hosts: DecayingCounters
    subnets: DecayingCounters
    probes: ProbeTracker
    # The counters of the current event, so that each is looked up only once.
    host: cython.pointer[DecayingCounter]
    subnet: cython.pointer[DecayingCounter]

    def __init__(self, table_capacity: int, probes: ProbeTracker) -> None:
        super().__init__(probes)
        self.probes = probes
        self.host_pairs, self.hosts, self.subnets = [
            self.create_counters(signature, key_mask, threshold, TIME_CONSTANT_SECONDS, capacity)
            for signature, key_mask, threshold, capacity in (
                (SINGLE_SOURCE_FLOOD, BY_HOST_PAIR, SINGLE_SOURCE_PACKET_COUNT, table_capacity),
                (DISTRIBUTED_FLOOD, BY_DESTINATION, DISTRIBUTED_PACKET_COUNT, table_capacity),
                (SUBNET_FLOOD, BY_DESTINATION_SUBNET, SUBNET_PACKET_COUNT, table_capacity // 4),
            )
        ]

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_flood_traffic(self, event: cython.pointer[ConnectionEvent]) -> cython.bint:
        host = self.host = self.hosts.get_or_insert(event)
        subnet = self.subnet = self.subnets.get_or_insert(event)
        port = event.key.destination_port
        return bool(
            (host.value >= self.hosts.threshold and host.key.destination_port == port)
            or (subnet.value >= self.subnets.threshold and subnet.key.destination_port == port)
        )

    @cython.cfunc
    def record_success(self, event: cython.pointer[ConnectionEvent]) -> cython.void:
        self.host_pairs.decrement_counter(event, SINGLE_SOURCE_SUCCESS_CREDIT, 0)
        # A failure is known only after a timeout, so the successes before it are kept as credit.
        self.hosts.decrement_counter(event, DISTRIBUTED_SUCCESS_CREDIT, self.hosts.threshold / 2)
        self.subnets.decrement_counter(event, DISTRIBUTED_SUCCESS_CREDIT, self.subnets.threshold / 2)

    @cython.cfunc
    def record_failure(
        self, event: cython.pointer[ConnectionEvent], probe: cython.pointer[Probe]
    ) -> cython.void:
        if event.event_type == EMPTY_CONNECTION or (probe.is_port_scan and not probe.is_retry):
            return
        pair, weight = self.host_pairs.get_or_insert(event), self.get_weight(event)
        packet_count: cython.int = event.packet_count if event.event_type == PACKET_BURST else 1
        is_light_source: cython.bint = pair.value < (MAX_REPLY_VALUE if event.is_reply else MAX_SOURCE_VALUE)
        if is_light_source:
            self.add_to_destination(event, pair, weight, packet_count)
        if event.is_reply:  # a flooded host sends such backscatter, and is not the attacker
            pair.value, pair.last_seen = pair.value + (weight if is_light_source else 0), event.time
        else:
            self.host_pairs.add_event(pair, event, weight, packet_count)

    @cython.cfunc
    def add_to_destination(
        self,
        event: cython.pointer[ConnectionEvent],
        pair: cython.pointer[DecayingCounter],
        weight: cython.float,
        packet_count: cython.int,
    ) -> cython.void:
        host, subnet = self.host, self.subnet
        is_spread: cython.bint = host.value < subnet.value * MAX_HOST_SHARE + HOST_SHARE_MARGIN
        if is_spread:
            subnet_event: ConnectionEvent = event[0]
            destination = cython.address(subnet_event.key.destination)
            destination.low = 0 if destination.high else destination.low >> 8 << 8
            record_source(subnet, pair, event, weight)
            self.subnets.add_event(subnet, cython.address(subnet_event), weight, packet_count)
        if is_spread and subnet.value >= self.subnets.threshold:
            host.value += weight  # so that a flood on this host still stands out
        else:
            record_source(host, pair, event, weight)
            self.hosts.add_event(host, event, weight, packet_count)

    @cython.cfunc
    @cython.exceptval(-1, check=True)
    def get_weight(self, event: cython.pointer[ConnectionEvent]) -> cython.float:
        weight: cython.float = 1
        if event.event_type == PACKET_BURST:
            weight = event.packet_count * get_burst_weight(event)
        elif self.probes.is_known_peer(event):
            weight = KNOWN_PEER_WEIGHT
        elif event.state == STATE_REJECTED:
            weight = REJECTED_WEIGHT
        elif event.key.protocol == UDP and self.is_resolver_traffic(event):
            weight = DNS_WEIGHT
        return weight * UNCONFIRMED_WEIGHT if event.is_unconfirmed else weight

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_resolver_traffic(self, event: cython.pointer[ConnectionEvent]) -> cython.bint:
        """A DNS query from the home networks, or a DNS response."""
        if event.key.destination_port == DNS_PORT:
            return bool(self.probes.home_networks.contains_address(cython.address(event.key.source)))
        return bool(event.key.source_port == DNS_PORT)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def record_source(
    counter: cython.pointer[DecayingCounter],
    pair: cython.pointer[DecayingCounter],
    event: cython.pointer[ConnectionEvent],
    weight: cython.float,
) -> cython.void:
    counter.source_count += pair.last_seen == 0
    if pair.value + weight > counter.top_source_value:
        counter.top_source, counter.top_source_value = event.key.source, pair.value + weight


@cython.cfunc
@cython.exceptval(check=False)
def get_burst_weight(event: cython.pointer[ConnectionEvent]) -> cython.float:
    protocol = event.key.protocol
    if protocol == TCP:
        return 1 if event.saw_syn or event.is_reply else SMALL_PACKET_WEIGHT
    if protocol in (ICMP, ICMP6):
        icmp_type = event.key.source_port >> 8
        is_ping: cython.bint = icmp_type in (0, 8, 13, 17) if protocol == ICMP else icmp_type in (128, 129)
        return PING_WEIGHT if is_ping else SMALL_PACKET_WEIGHT
    if protocol == UDP and event.payload_bytes < MIN_LARGE_UDP_BYTES * event.packet_count:
        return SMALL_PACKET_WEIGHT
    if protocol == UDP and event.key.source_port == QUIC_PORT:
        return 0  # a download whose acknowledgements are not captured
    return LARGE_PACKET_WEIGHT  # also for fragments and for other IP protocols
