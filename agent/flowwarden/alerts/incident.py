"""An incident: the findings about one attack."""

import hashlib
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from flowwarden.alerts.address_summary import AddressSummary
from flowwarden.alerts.burst_limit import BurstLimit
from flowwarden.common.addresses import IPAddress
from flowwarden.schema.families import Family, Severity
from flowwarden.schema.findings import Endpoints, Explanation, Finding
from flowwarden.schema.incidents import ConnectionSample
from flowwarden.schema.protocols import TCP, UDP
from flowwarden.schema.signatures import GroupBy, Signature

_MAX_SOURCES = 256
_MAX_SERVICES_PER_BURST = 2
_MAX_PROMPT_MEMBERS = 20
_MAX_CONNECTION_SAMPLES = 10

type Service = tuple[int, int]
"""An IP protocol and a port, which is 0 if the protocol has none."""


def get_finding_severity(finding: Finding) -> Severity:
    severity, evidence = finding.severity or finding.signature.severity, finding.model_evidence
    return Severity(severity + 1) if evidence and evidence.is_weak else severity


class IncidentKey(NamedTuple):
    """None matches any value. The direction keeps local sources apart from outside ones."""

    family: Family
    direction: str
    source: IPAddress | None
    destination: IPAddress | None
    signature_id: int | None = None
    service: Service | None = None
    group_key: str | None = None
    is_shared: bool = False
    """The incident collects a burst of similar attacks."""

    @classmethod
    def for_family(cls, family: Family, group_by: GroupBy, direction: str, endpoints: Endpoints) -> Self:
        destination = endpoints.destination if GroupBy.DESTINATION in group_by else None
        return cls(family, direction, endpoints.source, destination)

    @classmethod
    def from_finding(cls, finding: Finding, direction: str) -> Self:
        signature, endpoints = finding.signature, finding.endpoints
        if signature.is_summary:
            return cls(signature.family, "", None, None, signature.id_offset)
        if finding.group_key:
            return cls(signature.family, "", None, None, signature.id_offset, None, finding.group_key)
        service = endpoints.protocol, endpoints.destination_port if endpoints.protocol in (TCP, UDP) else 0
        # Of all scans, only a sweep is about one service.
        has_service = signature.family != "scan" or signature.counts_hosts
        return cls(
            signature.family,
            direction,
            None if signature.is_multi_source else endpoints.source,
            endpoints.destination if GroupBy.DESTINATION in signature.group_by else None,
            signature.id_offset,
            service if has_service else None,
        )

    def drop_endpoints(self) -> Self:
        return self._replace(source=None, destination=None, service=None, group_key=None, is_shared=True)


@dataclass(eq=False)
class Incident:
    key: IncidentKey
    first_finding: Finding
    endpoints: Endpoints
    """Those of the latest finding about the most active source."""
    last_seen_us: int
    next_update_us: int
    update_interval_us: int
    timer_us: int | None = None
    member_limit: BurstLimit = field(default_factory=lambda: BurstLimit(_MAX_PROMPT_MEMBERS))
    unreported_member: Finding | None = None
    """The latest member of a shared incident that is due a prompt alert."""
    alert_count: int = 0
    last_alert_us: int = 0
    has_pending_update: bool = False
    event_counts: Counter[Signature] = field(default_factory=Counter)
    packet_count: int = 0
    payload_bytes: int = 0
    reply_packet_count: int = 0
    reply_bytes: int = 0
    distributed_source_count: int = 0
    source_counts: Counter[IPAddress] = field(default_factory=Counter)
    alerted_destinations: set[IPAddress] = field(default_factory=set)
    sources: AddressSummary = field(default_factory=AddressSummary)
    destinations: AddressSummary = field(default_factory=AddressSummary)
    service_counts: dict[Service, int] = field(default_factory=dict)
    service_limit: BurstLimit = field(default_factory=lambda: BurstLimit(_MAX_SERVICES_PER_BURST))
    explanation: Explanation | None = None
    connections: deque[ConnectionSample] = field(
        default_factory=lambda: deque(maxlen=_MAX_CONNECTION_SAMPLES)
    )
    family_count: int = 0
    """Of the incidents that the source device had caused within a day, when this one opened."""
    id: int = field(init=False)
    first_seen_us: int = field(init=False)
    initial_severity: Severity = field(init=False)
    """The worst among the findings that state one, and the first finding."""
    latest_finding: Finding = field(init=False)
    """The finding that gave `endpoints`."""

    def __post_init__(self) -> None:
        self.id, self.first_seen_us = _compute_id(self.first_finding), self.first_finding.first_seen_us
        self.initial_severity, self.latest_finding = (
            get_finding_severity(self.first_finding),
            self.first_finding,
        )

    @property
    def signature(self) -> Signature:
        return self.first_finding.signature

    @property
    def source_count(self) -> int:
        return max(self.distributed_source_count, self.sources.total)

    @property
    def destination_count(self) -> int:
        """A sweep's findings count every probed host, but name only some."""
        probed_counts = (count for signature, count in self.event_counts.items() if signature.counts_hosts)
        return max([self.destinations.total, *probed_counts])

    def add_finding(self, finding: Finding) -> None:
        source = finding.endpoints.source
        self.last_seen_us = max(self.last_seen_us, finding.last_seen_us)
        self.has_pending_update |= finding.event_count > 0
        self.event_counts[finding.signature] += finding.event_count
        self.packet_count += finding.packet_count
        self.payload_bytes += finding.payload_bytes
        self.reply_packet_count += finding.reply_packet_count
        self.reply_bytes += finding.reply_bytes
        self.sources.add_address(source)
        self.destinations.add_address(finding.endpoints.destination)
        summary = self.sources if finding.signature.is_multi_source else self.destinations
        for address in finding.sampled_addresses:
            summary.add_address(address)
        self.distributed_source_count += finding.new_source_count
        if source in self.source_counts or len(self.source_counts) < _MAX_SOURCES:
            self.source_counts[source] += finding.event_count // max(finding.new_source_count, 1)
        is_most_active = self.source_counts[source] >= self.source_counts[self.endpoints.source]
        if is_most_active and finding.signature == self.signature:
            self.endpoints, self.latest_finding = finding.endpoints, finding
        self.initial_severity = min(self.initial_severity, finding.severity or Severity.INFO)

    def mark_reported(self, now_us: int) -> None:
        self.last_alert_us, self.unreported_member = now_us, None
        self.alert_count, self.has_pending_update = self.alert_count + 1, False
        self.sources.mark_listed()
        self.destinations.mark_listed()


def _compute_id(finding: Finding) -> int:
    """Return EVE's `flow_id`. The hashed text is fixed, so that a capture always gives the same ids."""
    source, destination, source_port, destination_port, protocol = finding.endpoints
    text = (
        f"({finding.last_seen_us}, {finding.signature.id_offset}, Endpoints("
        f"source=IPv{source.version}Address('{source}'), "
        f"target=IPv{destination.version}Address('{destination}'), "
        f"source_port={source_port}, target_port={destination_port}, protocol={protocol}))"
        f"{finding.group_key or ''}"
    )
    return int.from_bytes(hashlib.blake2b(text.encode()).digest()[:8]) >> 13  # exact in JavaScript


class Update(NamedTuple):
    """An alert that is due. If it reports a change, `finding` is that change."""

    incident: Incident
    time_us: int
    finding: Finding
