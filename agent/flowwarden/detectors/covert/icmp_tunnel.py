"""ICMP tunnels and shells: echo messages whose sizes show that the replies are not copies of the requests."""

from typing import Any, ClassVar

import cython
from cython.cimports.flowwarden.detectors.covert.recent_cache import Hash, RecentCache, hash_address, mix_hash
from cython.cimports.flowwarden.detectors.covert.score_table import Score, ScoreTable
from cython.cimports.flowwarden.schema.protocol_events import EchoEvent, EchoEventView
from cython.cimports.flowwarden.schema.records import Address
from msgspec.structs import replace

from flowwarden.common.addresses import join_address
from flowwarden.schema.events import EventBatch
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Endpoints, Evidence, Finding
from flowwarden.schema.protocols import ICMP, ICMP6, ICMP_ECHO_TYPES
from flowwarden.schema.signatures import GroupBy, Signature

ICMP_TUNNEL = Signature(
    id_offset=71,
    title="ICMP tunnel or shell",
    family="tunnel",
    severity=Severity.MEDIUM,
    group_by=GroupBy.DESTINATION,
    count_label="echo messages that no ping explains",
)

# Weighted distinct sizes, and their time constant in seconds.
LIMIT, SLOW_LIMIT = (10, 600), (16, 3600)
REQUEST_TIMEOUT_SECONDS = 120
SIZE_TIMEOUT_SECONDS = 1800
# A size that the reply alters counts 1. These two are weaker, because packet loss and scripts cause them too.
UNSOLICITED_WEIGHT = cython.declare(cython.float, 0.5)
REUSED_SEQUENCE_WEIGHT = cython.declare(cython.float, 0.5)
EXACT_ECHO_CREDIT = cython.declare(cython.float, 0.25)
# From this size, a message may be a first fragment, whose size depends on the MTU of its direction.
MIN_FRAGMENT_SIZE = cython.declare(cython.int, 1200)
NO_REQUEST = cython.declare(cython.int, -1)


@cython.final
@cython.cclass
class IcmpTunnelDetector:
    """Only distinct sizes count, so a ping of one size never adds up, whatever its target does."""

    signatures: ClassVar[tuple[Signature, ...]] = (ICMP_TUNNEL,)
    is_sheddable: ClassVar = False
    scores: ScoreTable
    request_sizes: RecentCache
    """By host pair, identifier and sequence number."""
    max_reply_sizes: RecentCache
    """By host pair, from its first request."""
    counted_sizes: RecentCache
    findings: list[Finding]

    def __init__(self, table_capacity: int, probes: Any) -> None:
        self.scores, self.findings = ScoreTable(ICMP_TUNNEL, table_capacity, LIMIT, SLOW_LIMIT), []
        self.request_sizes = RecentCache(4096, REQUEST_TIMEOUT_SECONDS)
        self.max_reply_sizes = RecentCache(4096, SIZE_TIMEOUT_SECONDS)
        self.counted_sizes = RecentCache(4096, SIZE_TIMEOUT_SECONDS)

    def configure(self, context: Any) -> None:
        pass

    def process_batch(self, batch: EventBatch) -> list[Finding]:
        events: EchoEventView = batch.protocol_events.echoes
        for i in range(len(events)):
            event = cython.address(events[i])
            pair_hash: Hash = hash_pair(get_client(event), get_server(event))
            request_hash: Hash = mix_hash(mix_hash(pair_hash, event.identifier), event.sequence_number)
            if event.is_reply:
                self.record_reply(event, pair_hash, self.request_sizes.find_value(request_hash, event.time))
            else:
                self.record_request(event, pair_hash, request_hash)
        findings, self.findings = self.findings, []
        return findings

    def flush_findings(self, now_us: int) -> list[Finding]:
        return []

    def get_counters(self) -> dict[str, int]:
        return {"icmp_tunnel_scores_evicted": self.scores.eviction_count}

    @cython.cfunc
    def record_request(
        self, event: cython.pointer[EchoEvent], pair_hash: Hash, request_hash: Hash
    ) -> cython.void:
        if self.max_reply_sizes.find_value(pair_hash, event.time) < 0:
            self.max_reply_sizes.store_value(pair_hash, event.time, 0)
        previous_size: cython.int = self.request_sizes.store_value(
            request_hash, event.time, event.payload_length
        )
        if previous_size not in (NO_REQUEST, event.payload_length):
            self.count_size(event, pair_hash, NO_REQUEST, REUSED_SEQUENCE_WEIGHT)
            self.add_echoed_size(event, pair_hash)  # so that the kernel's reply earns no credit

    @cython.cfunc
    def record_reply(
        self, event: cython.pointer[EchoEvent], pair_hash: Hash, request_size: cython.int
    ) -> cython.void:
        size: cython.int = event.payload_length
        max_size: cython.int = self.max_reply_sizes.find_value(pair_hash, event.time)
        if max_size < 0:  # backscatter, or a capture without the requests
            return
        self.max_reply_sizes.store_value(pair_hash, event.time, max(size, max_size))
        if request_size == NO_REQUEST:
            self.count_size(event, pair_hash, NO_REQUEST, UNSOLICITED_WEIGHT)
        elif size == request_size:
            self.credit_echo(event, pair_hash)
        # Some hosts truncate each reply to one maximum size.
        elif (size > request_size or size < max_size) and min(size, request_size) < MIN_FRAGMENT_SIZE:
            self.count_size(event, pair_hash, request_size, 1)

    @cython.cfunc
    def credit_echo(self, event: cython.pointer[EchoEvent], pair_hash: Hash) -> cython.void:
        """A probe of varying sizes gets exact copies. An idle shell does too, but only of one size."""
        client = get_client(event)
        has_score: cython.bint = self.scores.find_score(client, pair_hash, event.time) != cython.NULL
        if has_score and self.add_echoed_size(event, pair_hash):
            self.scores.subtract_amount(client, pair_hash, event.time, EXACT_ECHO_CREDIT)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_echoed_size(self, event: cython.pointer[EchoEvent], pair_hash: Hash) -> cython.bint:
        """Return whether the size is new for the host pair."""
        return bool(self.counted_sizes.add_key(mix_hash(~pair_hash, event.payload_length), event.time))

    @cython.cfunc
    def count_size(
        self,
        event: cython.pointer[EchoEvent],
        pair_hash: Hash,
        request_size: cython.int,
        weight: cython.float,
    ) -> cython.void:
        size: cython.int = event.payload_length
        score = self.scores.get_or_insert(get_client(event), pair_hash, event.time)
        step: cython.int = size + request_size - score.last_size
        is_sweep: cython.bint = step == score.last_step  # a size that grows or shrinks steadily
        score.last_size, score.last_step = size + request_size, step
        size_hash: Hash = mix_hash(mix_hash(pair_hash, request_size), 2 * size + event.is_reply)
        if not self.counted_sizes.add_key(size_hash, event.time) or is_sweep:
            weight = 0
        if (weight or score.last_report_time) and self.scores.add_event(score, event.time, weight, size):
            self.report_tunnel(score, event, request_size)

    @cython.cfunc
    def report_tunnel(
        self, score: cython.pointer[Score], event: cython.pointer[EchoEvent], request_size: cython.int
    ) -> cython.void:
        reverse_hash: Hash = hash_pair(get_server(event), get_client(event))
        reverse_score = self.scores.find_score(get_server(event), reverse_hash, event.time)
        if reverse_score != cython.NULL and reverse_score.last_report_time:
            return  # both hosts send requests, and the other direction has the incident
        client = join_address(get_client(event).high, get_client(event).low)
        server = join_address(get_server(event).high, get_server(event).low)
        protocol = ICMP if client.version == 4 else ICMP6
        endpoints = Endpoints(client, server, ICMP_ECHO_TYPES[protocol][0] << 8, 0, protocol)
        size = event.payload_length
        if not event.is_reply:
            example = f"a request of {size:,} bytes reused sequence number {event.sequence_number}"
        elif request_size == NO_REQUEST:
            example = f"a reply of {size:,} bytes answered no request"
        else:
            example = f"a reply of {size:,} bytes answered a request of {request_size:,}"
        summary = (
            f"{client} and {server} exchanged {score.event_count:,} echo messages of varying sizes "
            f"that no ping explains: {example}."
        )
        evidence = (Evidence("data in those messages", score.byte_count, "bytes"),)
        finding = self.scores.build_finding(score, endpoints, event.time, None)
        self.findings.append(replace(finding, summary=summary, evidence=evidence))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def hash_pair(client: cython.pointer[Address], server: cython.pointer[Address]) -> Hash:
    return hash_address(hash_address(0, client), server)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def get_client(event: cython.pointer[EchoEvent]) -> cython.pointer[Address]:
    return cython.address(event.destination) if event.is_reply else cython.address(event.source)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def get_server(event: cython.pointer[EchoEvent]) -> cython.pointer[Address]:
    return cython.address(event.source) if event.is_reply else cython.address(event.destination)
