"""Turn a connection record into an observation: its peer, its service, and what is new in it."""

import cython
from cython.cimports.flowwarden.detectors.baseline.records import Observation, Totals
from cython.cimports.flowwarden.schema.records import SECOND_US, ConnectionRecord
from cython.cimports.flowwarden.site.baselines.keys import get_peer_key, get_service_key, mix_key
from cython.cimports.flowwarden.site.domains import DomainCache
from cython.cimports.flowwarden.site.network_set import NetworkSet
from cython.cimports.libc.stdint import uint32_t

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.detectors.baseline.deviations import OPEN_CONNECTION

OPEN_CONNECTION_COUNT = cython.declare(cython.uint, 2**13)
MAX_CLOSING_BYTES = cython.declare(cython.longlong, 128)  # such as a TLS alert, after an idle time
FIRST_RECORD_DELAY_US = cython.declare(cython.longlong, 30 * SECOND_US)


@cython.final
@cython.cclass
class Observer:
    def __init__(self, domains: DomainCache, home_networks: NetworkSet) -> None:
        self.domains, self.home_networks = domains, home_networks
        self.open_connections = allocate_lazy_zeros(OPEN_CONNECTION_COUNT, OPEN_CONNECTION)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def compute_increment(
        self, record: cython.pointer[ConnectionRecord], increment: cython.pointer[Totals]
    ) -> cython.int:
        """Totals are cumulative. If the previous ones were overwritten, assume equal increments."""
        sent, received, key = record.client_totals, record.server_totals, cython.address(record.key)
        totals = Totals(sent.packet_count, received.packet_count, sent.payload_bytes, received.payload_bytes)
        increment[0] = totals
        if record.is_final and not record.record_index:
            return 0
        tag: cython.ulonglong = record.stats.start ^ cython.cast(cython.ulonglong, key.source_port) << 48
        index: uint32_t = mix_key(key.source.low + 31 * key.destination.low, tag) % OPEN_CONNECTION_COUNT
        previous = cython.address(self.open_connections[index])
        if record.record_index:
            if previous.tag != tag:
                previous.totals = scale_totals(totals, record.record_index / (record.record_index + 1.0))
            increment.sent_packets -= previous.totals.sent_packets
            increment.received_packets -= previous.totals.received_packets
            increment.sent_bytes -= previous.totals.sent_bytes
            increment.received_bytes -= previous.totals.received_bytes
        previous.tag, previous.totals = tag, totals
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def describe_record(self, observation: cython.pointer[Observation]) -> cython.int:
        record = observation.record
        key = cython.address(record.key)
        address, domain_hash = cython.address(key.destination), cython.declare(cython.ulonglong, 0)
        observation.is_local = observation.is_local or self.home_networks.contains_address(address)
        if not observation.is_local:
            domain_hash = self.domains.find_domain_hash(address, cython.address(key.source))
        observation.is_named = domain_hash != 0
        observation.peer_key = get_peer_key(address, domain_hash, observation.is_local)
        observation.service_key = get_service_key(key, False)
        observation.is_infrastructure = key.destination_port in (53, 67, 68, 123, 546, 547, 853)
        observation.activity_us = get_activity_time(observation)
        # The duration of a long connection that expired is partly its idle timeout.
        observation.is_comparable = (
            observation.activity_us
            and (record.client_totals.payload_bytes or record.server_totals.payload_bytes)
            and (observation.is_first or not has_expired(record))
        )
        return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def get_activity_time(observation: cython.pointer[Observation]) -> cython.longlong:
    record, increment = observation.record, cython.address(observation.increment)
    activity_us: cython.longlong = record.stats.start
    if observation.is_first:
        return activity_us
    is_exchange: cython.bint = increment.sent_bytes > 0 and increment.received_bytes > 0
    if (
        not is_exchange
        and increment.sent_bytes + increment.received_bytes <= MAX_CLOSING_BYTES * record.is_final
    ):
        return 0
    if not has_expired(record):
        return cython.cast(cython.longlong, record.time)
    return activity_us + FIRST_RECORD_DELAY_US


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def has_expired(record: cython.pointer[cython.const[ConnectionRecord]]) -> cython.bint:
    return bool(record.is_final and not (record.stats.closed_by_client or record.stats.closed_by_server))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def scale_totals(totals: Totals, share: cython.double) -> Totals:
    return Totals(
        cython.cast(cython.longlong, totals.sent_packets * share),
        cython.cast(cython.longlong, totals.received_packets * share),
        cython.cast(cython.longlong, totals.sent_bytes * share),
        cython.cast(cython.longlong, totals.received_bytes * share),
    )
