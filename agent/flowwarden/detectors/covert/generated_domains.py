"""Domain generation algorithms: one client asks for many unreadable domains that do not exist."""

from typing import Any, ClassVar

import cython
from cython.cimports.flowwarden.detectors.covert.dns_names import (
    build_endpoints,
    decode_name,
    find_domain_offset,
    is_inbound,
    is_unreadable,
)
from cython.cimports.flowwarden.detectors.covert.recent_cache import (
    Hash,
    RecentCache,
    hash_address,
    hash_bytes,
)
from cython.cimports.flowwarden.detectors.covert.score_table import Score, ScoreTable
from cython.cimports.flowwarden.schema.protocol_events import DnsEvent, DnsEventView
from cython.cimports.flowwarden.site.network_set import NetworkSet
from cython.cimports.flowwarden.site.public_suffixes import has_public_top_level
from cython.cimports.libc.string import memcmp
from msgspec.structs import replace

from flowwarden.schema.events import EventBatch
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Evidence, Finding
from flowwarden.schema.signatures import GroupBy, Signature

GENERATED_DOMAINS = Signature(
    id_offset=72,
    title="Lookups of generated domains",
    family="botnet",
    severity=Severity.MEDIUM,
    group_by=GroupBy.SOURCE,
    count_label="unreadable domains that do not exist",
)

# Distinct domains, and their time constant in seconds.
LIMIT, SLOW_LIMIT = (15, 600), (25, 6 * 3600)
DOMAIN_TIMEOUT_SECONDS = 1800
FORWARDING_TIMEOUT_SECONDS = 3
SUCCESS_CREDIT = cython.declare(cython.float, 1)
# An ad blocker, or a router without an uplink, denies readable names too.
READABLE_FAILURE_CREDIT = cython.declare(cython.float, 0.5)
SUBDOMAIN_WEIGHT = cython.declare(cython.float, 0.5)  # trackers have subdomains, and most bots use none

NO_ERROR = cython.declare(cython.int, 0)
NAME_ERROR = cython.declare(cython.int, 3)


@cython.final
@cython.cclass
class GeneratedDomainDetector:
    signatures: ClassVar[tuple[Signature, ...]] = (GENERATED_DOMAINS,)
    is_sheddable: ClassVar = False
    scores: ScoreTable
    domains: RecentCache
    """The domains that have counted for each client."""
    first_clients: RecentCache
    """By name, a hash of the client that asked first. Any other may be a resolver that forwards the query."""
    home_networks: NetworkSet
    findings: list[Finding]

    def __init__(self, table_capacity: int, probes: Any) -> None:
        self.scores, self.findings = ScoreTable(GENERATED_DOMAINS, table_capacity, LIMIT, SLOW_LIMIT), []
        self.domains = RecentCache(16384, DOMAIN_TIMEOUT_SECONDS)
        self.first_clients = RecentCache(4096, FORWARDING_TIMEOUT_SECONDS)

    def configure(self, context: Any) -> None:
        self.home_networks = context.home_networks

    def process_batch(self, batch: EventBatch) -> list[Finding]:
        events: DnsEventView = batch.protocol_events.dns
        for i in range(len(events)):
            event = cython.address(events[i])
            # Only A and AAAA, because a mail server asks for other records of the domains that spam names.
            if event.is_mdns or event.query_type not in (1, 28):
                continue
            if not event.is_response:
                self.record_query(event)
            elif event.response_code == NAME_ERROR:
                self.record_failure(event)
            elif event.response_code == NO_ERROR:
                self.credit_domain(event, SUCCESS_CREDIT)
        findings, self.findings = self.findings, []
        return findings

    def flush_findings(self, now_us: int) -> list[Finding]:
        return []

    def get_counters(self) -> dict[str, int]:
        return {"generated_domain_scores_evicted": self.scores.eviction_count}

    @cython.cfunc
    def record_query(self, event: cython.pointer[DnsEvent]) -> cython.void:
        name_hash: Hash = hash_bytes(event.name, event.name_length)
        if self.first_clients.find_value(name_hash, event.time) < 0:
            self.first_clients.store_value(name_hash, event.time, hash_client(event))

    @cython.cfunc
    def record_failure(self, event: cython.pointer[DnsEvent]) -> cython.void:
        length: cython.int = event.name_length
        if is_private_name(event):
            return
        offset: cython.int = find_domain_offset(event)
        label_end: cython.int = offset
        while label_end < length and event.name[label_end] != ord("."):
            label_end += 1
        if label_end == length:
            return
        if not is_unreadable(event.name + offset, label_end - offset):
            self.credit_domain(event, READABLE_FAILURE_CREDIT)
            return
        first_client: cython.int = self.first_clients.find_value(hash_bytes(event.name, length), event.time)
        if first_client not in (-1, hash_client(event)) or is_inbound(event, self.home_networks):
            return
        if self.add_domain(event, offset):
            is_bare: cython.bint = offset == 0 or (offset == 4 and not memcmp(event.name, b"www", 3))
            score = self.scores.get_or_insert(cython.address(event.client), 0, event.time)
            if self.scores.add_event(score, event.time, 1 if is_bare else SUBDOMAIN_WEIGHT, length):
                self.report_client(score, event, offset)

    @cython.cfunc
    def credit_domain(self, event: cython.pointer[DnsEvent], credit: cython.float) -> cython.void:
        score = self.scores.find_score(cython.address(event.client), 0, event.time)
        if score != cython.NULL and score.slow_value and self.add_domain(event, find_domain_offset(event)):
            self.scores.subtract_amount(cython.address(event.client), 0, event.time, credit)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_domain(self, event: cython.pointer[DnsEvent], offset: cython.int) -> cython.bint:
        """Return whether the domain is new for the client."""
        domain_hash: Hash = hash_bytes(event.name + offset, event.name_length - offset)
        return bool(self.domains.add_key(hash_address(domain_hash, cython.address(event.client)), event.time))

    @cython.cfunc
    def report_client(
        self, score: cython.pointer[Score], event: cython.pointer[DnsEvent], offset: cython.int
    ) -> cython.void:
        domain, endpoints = decode_name(event, offset), build_endpoints(event)
        finding = self.scores.build_finding(score, endpoints, event.time, str(endpoints.source))
        summary = (
            f"{endpoints.source} asked for {score.event_count:,} unreadable domains that do not exist, "
            f"such as {domain}, and for fewer domains that do."
        )
        evidence = (
            Evidence("mean length of those names", round(score.byte_count / score.event_count), "bytes"),
        )
        self.findings.append(replace(finding, summary=summary, evidence=evidence, domain=domain))


@cython.cfunc
@cython.exceptval(-1, check=False)
def is_private_name(event: cython.pointer[DnsEvent]) -> cython.bint:
    """Chromium asks for random labels under the search suffix, such as `lan` or `home.arpa`."""
    length: cython.int = event.name_length
    if length <= 5 or not memcmp(event.name + length - 5, b".arpa", 5):
        return True
    is_test: cython.bint = not memcmp(event.name + length - 5, b".test", 5)
    return not (is_test or has_public_top_level(event.name, length))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def hash_client(event: cython.pointer[DnsEvent]) -> cython.int:
    return cython.cast(cython.int, hash_address(0, cython.address(event.client)) >> 33)
