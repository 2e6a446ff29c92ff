"""A bot's search for peers: a local host fails on one port in many networks that DNS never named.

A faster search reaches the threshold of a sweep first, and is reported as one.
"""

from typing import Any

import cython
from cython.cimports.flowwarden.detectors.core.decaying_counters import DecayingCounters, reset_totals
from cython.cimports.flowwarden.detectors.core.probe_tracker import ProbeTracker
from cython.cimports.flowwarden.detectors.core.threshold_detector import ThresholdDetector
from cython.cimports.flowwarden.detectors.covert.recent_cache import Hash, RecentCache, hash_address, mix_hash
from cython.cimports.flowwarden.schema.records import (
    FAILED,
    SECOND_US,
    STATE_REJECTED,
    STATE_UNANSWERED,
    TCP,
    UDP,
    ConnectionEvent,
    FlowKey,
    Probe,
    is_ipv4,
)
from cython.cimports.flowwarden.site.domains import DomainCache
from msgspec.structs import replace

from flowwarden.schema.events import EventBatch
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Evidence, Finding
from flowwarden.schema.signatures import GroupBy, Signature

PEER_SEARCH = Signature(
    id_offset=73,
    title="Search for botnet peers",
    family="botnet",
    severity=Severity.MEDIUM,
    group_by=GroupBy.SOURCE,
    count_label="networks tried without a DNS lookup",
    escalation_count=1000,
    counts_hosts=True,
)

NETWORK_COUNT = 50
TIME_CONSTANT_SECONDS = 1800
NETWORK_TIMEOUT_SECONDS = 6 * 3600
MIN_DURATION_US = cython.declare(cython.longlong, 20 * SECOND_US)
# File sharing and games use many ports, so one port must have over 80% of the networks.
OTHER_PORT_CREDIT = cython.declare(cython.float, 4)
TCP_SUCCESS_CREDIT = cython.declare(cython.float, 2)
# Successes are frequent, so they are examined only while some source has a value above this.
MIN_ACTIVE_VALUE = cython.declare(cython.float, 10)
ACTIVE_TIMEOUT_US = cython.declare(cython.longlong, 600 * SECOND_US)
# Without a recent outbound success, failures on web ports may be an outage, and stop at this value.
MAX_OUTAGE_VALUE = cython.declare(cython.float, 35)
UPLINK_TIMEOUT_US = cython.declare(cython.longlong, 60 * SECOND_US)
_BY_SOURCE = ("destination", "source_port", "destination_port", "protocol")
WEB_SERVICE = cython.declare(cython.int, -1)


@cython.final
@cython.cclass
class PeerSearchDetector(ThresholdDetector):
    """A source's counter is a majority vote for one service, which is that of the counter's key."""

    signatures = (PEER_SEARCH,)
    sources: DecayingCounters
    networks: RecentCache
    """The /16 networks that any host has reached, and those that each source has failed to reach."""
    probes: ProbeTracker
    domains: DomainCache
    uplink_deadline: cython.longlong
    active_deadline: cython.longlong

    def __init__(self, table_capacity: int, probes: ProbeTracker) -> None:
        super().__init__(probes)
        self.findings = list[Finding]()  # they get their summary in `process_batch`
        self.sources = self.create_counters(
            PEER_SEARCH, _BY_SOURCE, NETWORK_COUNT, TIME_CONSTANT_SECONDS, table_capacity
        )
        self.probes, self.networks = probes, RecentCache(16384, NETWORK_TIMEOUT_SECONDS)

    def configure(self, context: Any) -> None:
        self.domains = context.site.domains

    def process_batch(self, batch: EventBatch) -> list[Finding]:
        return self.flush_findings(batch.watermark_us)

    def flush_findings(self, now_us: int) -> list[Finding]:
        findings = [add_summary(finding) for finding in self.findings]
        self.findings.clear()
        return findings

    @cython.cfunc
    def record_success(self, event: cython.pointer[ConnectionEvent]) -> cython.void:
        if event.time >= self.uplink_deadline - UPLINK_TIMEOUT_US + SECOND_US and self.is_outbound(event):
            self.uplink_deadline = event.time + UPLINK_TIMEOUT_US
        is_new: cython.bint = self.networks.add_key(hash_network(event), event.time)
        if not (is_new and event.time < self.active_deadline and self.is_unnamed_peer(event)):
            return
        service: cython.int = get_service(cython.address(event.key))
        if service != get_service(cython.address(self.sources.find_counter(event).key)):
            self.sources.decrement_counter(event, 0 if service == WEB_SERVICE else OTHER_PORT_CREDIT, 0)
        elif event.key.protocol == TCP:
            self.sources.decrement_counter(event, TCP_SUCCESS_CREDIT, 0)

    @cython.cfunc
    def record_failure(
        self, event: cython.pointer[ConnectionEvent], probe: cython.pointer[Probe]
    ) -> cython.void:
        if not probe.is_candidate or probe.is_external or event.event_type != FAILED or event.is_unconfirmed:
            return
        if event.state not in (STATE_UNANSWERED, STATE_REJECTED):
            return
        service: cython.int = get_service(cython.address(event.key))
        network_hash: Hash = hash_network(event)
        if self.networks.find_value(network_hash, event.time) >= 0 or not self.is_unnamed_peer(event):
            return
        if not self.networks.add_key(
            hash_address(network_hash, cython.address(event.key.source)), event.time
        ):
            return
        counter = self.sources.get_or_insert(event)
        is_other: cython.bint = service != get_service(cython.address(counter.key))
        if is_peer_to_peer_port(event.key.destination_port) or (
            is_other and counter.value >= OTHER_PORT_CREDIT
        ):
            counter.value = max(counter.value - OTHER_PORT_CREDIT, 0)
            return
        if is_other:
            counter.value = 0
            reset_totals(counter)
        if (
            service == WEB_SERVICE
            and event.time >= self.uplink_deadline
            and counter.value >= MAX_OUTAGE_VALUE
        ):
            return
        weight: cython.float = 1
        if counter.value + weight >= self.sources.threshold:
            if not counter.next_report_time and event.time - counter.first_seen < MIN_DURATION_US:
                weight = 0  # a sweep may claim it first
            elif not self.probes.claim_sweep(event, self.family_bit):
                return
        self.sources.add_event(counter, event, weight, 1)
        if counter.value >= MIN_ACTIVE_VALUE:
            self.active_deadline = event.time + ACTIVE_TIMEOUT_US

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_outbound(self, event: cython.pointer[ConnectionEvent]) -> cython.bint:
        home_networks = self.probes.home_networks
        return bool(
            not home_networks.contains_address(cython.address(event.key.destination))
            and home_networks.contains_address(cython.address(event.key.source))
        )

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_unnamed_peer(self, event: cython.pointer[ConnectionEvent]) -> cython.bint:
        """IPv4 only, because every IPv6 attempt fails where only that route is broken."""
        destination = cython.address(event.key.destination)
        return bool(
            event.key.protocol in (TCP, UDP)
            and is_ipv4(destination)
            and self.is_outbound(event)
            and not self.domains.find_slot(destination, cython.NULL)
        )


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def hash_network(event: cython.pointer[ConnectionEvent]) -> Hash:
    return mix_hash(0, 0 if event.key.destination.high else event.key.destination.low >> 16)


@cython.cfunc
@cython.exceptval(check=False)
def get_service(key: cython.pointer[FlowKey]) -> cython.int:
    """The web ports are one service."""
    if key.destination_port in (80, 443, 8080, 8443):
        return WEB_SERVICE
    return cython.cast(cython.int, key.protocol << 16 | key.destination_port)


@cython.cfunc
@cython.exceptval(check=False)
def is_peer_to_peer_port(port: cython.int) -> cython.bint:
    """The default ports of benign software that learns addresses without asking the local resolver."""
    return (
        port in (53, 123, 853)  # recursive resolvers, NTP pools
        or port in (3478, 5060, 9993, 19302, 22000, 22067, 41641, 51820)  # STUN, SIP, mesh VPNs, Syncthing
        or port in (4001, 4662, 4672, 6346, 9001, 33445, 51413)  # file sharing, IPFS, Tor, Tox
        or port in (8333, 8444, 9000, 9333, 9735, 18080, 30303)  # cryptocurrency nodes
        or port in (2302, 3074, 3659, 6672, 7777, 25565, 27960, 28960)  # games
        or 6881 <= port <= 6889  # BitTorrent
        or 27000 <= port <= 27200  # Steam
    )


def add_summary(finding: Finding) -> Finding:
    source, destination, _, port, protocol = finding.endpoints
    summary = (
        f"{source} failed to reach at least {NETWORK_COUNT} unrelated networks that it never looked up "
        f"in DNS, most recently {destination} on {'TCP' if protocol == TCP else 'UDP'} port {port}."
    )
    return replace(finding, summary=summary, evidence=(Evidence("port", port),))
