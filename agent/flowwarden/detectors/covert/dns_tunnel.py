"""DNS tunnels: one client sends many bytes in distinct names under one domain."""

from typing import Any, ClassVar

import cython
from cython.cimports.flowwarden.detectors.covert.dns_names import (
    build_endpoints,
    count_encoded_bytes,
    decode_name,
    find_domain_offset,
    is_inbound,
    is_structured,
)
from cython.cimports.flowwarden.detectors.covert.recent_cache import (
    Hash,
    RecentCache,
    hash_address,
    hash_bytes,
    mix_hash,
)
from cython.cimports.flowwarden.detectors.covert.score_table import Score, ScoreTable
from cython.cimports.flowwarden.schema.protocol_events import DnsEvent, DnsEventView
from cython.cimports.flowwarden.schema.records import ACCEPTED, Address, ConnectionEventView
from cython.cimports.flowwarden.site.network_set import NetworkSet
from msgspec.structs import replace

from flowwarden.detectors.covert.exempt_domains import EXEMPT_DOMAINS
from flowwarden.schema.events import EventBatch
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Evidence, Finding
from flowwarden.schema.signatures import GroupBy, Signature

DNS_TUNNEL = Signature(
    id_offset=70,
    title="DNS tunnel",
    family="tunnel",
    severity=Severity.MEDIUM,
    group_by=GroupBy.SOURCE,
    count_label="distinct names that carry data",
    escalation_count=10_000,
)

# Weighted bytes, and their time constant in seconds.
LIMIT, SLOW_LIMIT = (2500, 300), (10_000, 2 * 3600)
NAME_TIMEOUT_SECONDS = 2 * 3600
# An idle tunnel polls with short names, for a record type that can carry data back.
POLL_WEIGHT = cython.declare(cython.float, 64)
# Host names of CDNs hold a hash of up to this length, whose bytes count half in a query for an address.
MAX_HASH_LENGTH = cython.declare(cython.int, 40)
# All bytes of a longer subdomain count, however short its labels are.
MAX_HOST_NAME_LENGTH = cython.declare(cython.int, 100)
MAX_NAME_WEIGHT = cython.declare(cython.float, 160)  # so that a few long names are not enough

TYPE_A = cython.declare(cython.int, 1)
TYPE_MX = cython.declare(cython.int, 15)
TYPE_TXT = cython.declare(cython.int, 16)
DNS_PORT = cython.declare(cython.int, 53)


@cython.final
@cython.cclass
class DnsTunnelDetector:
    """A name counts only for the first client that asks for it, not for a resolver that forwards it."""

    signatures: ClassVar[tuple[Signature, ...]] = (DNS_TUNNEL,)
    is_sheddable: ClassVar = False
    scores: ScoreTable
    names: RecentCache
    host_names: RecentCache
    """The names of A queries, with or without data."""
    contacted_addresses: RecentCache
    home_networks: NetworkSet
    findings: list[Finding]

    def __init__(self, table_capacity: int, probes: Any) -> None:
        self.scores, self.findings = ScoreTable(DNS_TUNNEL, table_capacity, LIMIT, SLOW_LIMIT), []
        self.names, self.host_names = RecentCache(16384, NAME_TIMEOUT_SECONDS), RecentCache(2048, 60)
        self.contacted_addresses = RecentCache(8192, 3600)

    def configure(self, context: Any) -> None:
        self.home_networks = context.home_networks

    def process_batch(self, batch: EventBatch) -> list[Finding]:
        # Connections come first, because a client connects just after the response that they justify.
        connections: ConnectionEventView = batch.connection_events
        for i in range(len(connections)):
            connection = cython.address(connections[i])
            if connection.event_type == ACCEPTED and connection.key.destination_port != DNS_PORT:
                address_hash: Hash = hash_address(0, cython.address(connection.key.destination))
                self.contacted_addresses.add_key(address_hash, connection.time)
        events: DnsEventView = batch.protocol_events.dns
        for i in range(len(events)):
            if not events[i].is_mdns:
                self.process_event(cython.address(events[i]))
        findings, self.findings = self.findings, []
        return findings

    def flush_findings(self, now_us: int) -> list[Finding]:
        return []

    def get_counters(self) -> dict[str, int]:
        return {"dns_tunnel_scores_evicted": self.scores.eviction_count}

    @cython.cfunc
    def process_event(self, event: cython.pointer[DnsEvent]) -> cython.void:
        length: cython.int = event.name_length
        if event.is_response and not (event.answer_count and self.scores.index.index.size):
            return
        if event.query_type == TYPE_A and not event.is_response:
            self.host_names.add_key(hash_bytes(event.name, length), event.time)
        is_poll: cython.bint = is_data_type(event.query_type)
        if not (is_poll or length > MAX_HOST_NAME_LENGTH or count_encoded_bytes(event.name, length)):
            return
        if is_inbound(event, self.home_networks):
            return
        offset: cython.int = find_domain_offset(event)
        if count_encoded_bytes(event.name + offset, length - offset):
            offset = length  # the data is where the domain would be
        name_hash: Hash = hash_bytes(event.name, length)
        if event.query_type == TYPE_MX and self.host_names.find_value(name_hash, event.time) >= 0:
            is_poll = False  # the `host` command asks for each name's address, and then for its mail server
        weight: cython.float = get_name_weight(event, offset, is_poll)
        if weight <= 0:
            return
        domain_hash: Hash = hash_bytes(event.name + offset, length - offset)
        client = cython.address(event.client)
        if event.is_response:
            if self.is_answer_contacted(event) and self.names.add_key(
                hash_address(name_hash, client), event.time
            ):
                self.scores.subtract_amount(client, domain_hash, event.time, weight)
        elif self.record_name(event, name_hash, offset, is_poll):
            score = self.scores.get_or_insert(client, domain_hash, event.time)
            if self.scores.add_event(score, event.time, weight, offset):
                self.report_tunnel(score, event, offset)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def record_name(
        self, event: cython.pointer[DnsEvent], name_hash: Hash, offset: cython.int, is_poll: cython.bint
    ) -> cython.bint:
        """Return whether the name is new.

        A resolver that minimizes its queries (RFC 9156) first asks for the addresses of the name and of its
        parents. Those are therefore no longer new, but a poll is still new after a query for an address.
        """
        is_new: cython.bint = self.names.add_key(name_hash, event.time)
        if is_poll:
            is_new = self.names.add_key(mix_hash(name_hash, 1), event.time)
        index: cython.int
        for index in range(1, offset if is_new else 0):
            if event.name[index - 1] == ord("."):
                self.names.add_key(hash_bytes(event.name + index, event.name_length - index), event.time)
        return is_new

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_answer_contacted(self, event: cython.pointer[DnsEvent]) -> cython.bint:
        answers = cython.cast(cython.pointer[Address], event.answers)
        for i in range(event.answer_count):
            if (
                self.contacted_addresses.find_value(hash_address(0, cython.address(answers[i])), event.time)
                >= 0
            ):
                return True
        return False

    @cython.cfunc
    def report_tunnel(
        self, score: cython.pointer[Score], event: cython.pointer[DnsEvent], offset: cython.int
    ) -> cython.void:
        domain, endpoints = decode_name(event, offset), build_endpoints(event)
        # A tunnel straight to its own server can claim any domain, but these services use no such types.
        if is_exempt(domain) and (event.query_type == TYPE_TXT or not is_data_type(event.query_type)):
            score.is_exempt = True
            return
        finding = self.scores.build_finding(score, endpoints, event.time, f"{endpoints.source} {domain}")
        scope = f"under {domain}" if domain else "that share no domain"
        summary = (
            f"{endpoints.source} asked {endpoints.destination} for {score.event_count:,} distinct names "
            f"{scope}, which hold {score.byte_count:,} bytes, such as {shorten_name(decode_name(event, 0))}."
        )
        evidence = (
            Evidence("data in those names", score.byte_count, "bytes"),
            Evidence("record type of the latest query", event.query_type),
        )
        self.findings.append(replace(finding, summary=summary, evidence=evidence, domain=domain or None))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_data_type(query_type: cython.int) -> cython.bint:
    """CNAME, NULL, MX, TXT, KEY, SRV, and the range for private use."""
    return query_type in (5, 10, 15, 16, 25, 33) or query_type >= 0xFF00


@cython.cfunc
@cython.exceptval(check=False)
def get_name_weight(
    event: cython.pointer[DnsEvent], offset: cython.int, is_poll: cython.bint
) -> cython.float:
    """The first `offset` bytes of the name are its subdomain."""
    weight: cython.float = (
        offset if offset > MAX_HOST_NAME_LENGTH else count_encoded_bytes(event.name, offset)
    )
    if is_poll and offset and not is_structured(event.name, offset):
        weight += POLL_WEIGHT
    elif offset == cython.cast(cython.int, event.name_length):
        weight -= MAX_HASH_LENGTH  # unrelated domains share this score, and some are a hash
    else:
        weight -= min(weight, MAX_HASH_LENGTH) / 2
    return min(weight, MAX_NAME_WEIGHT)


def is_exempt(domain: str) -> bool:
    """An exempt domain may itself be a public suffix."""
    labels = domain.split(".")
    return any(".".join(labels[index:]) in EXEMPT_DOMAINS for index in range(len(labels)))


def shorten_name(name: str) -> str:
    return name if len(name) <= 80 else f"{name[:40]}...{name[len(name) - 37 :]}"
