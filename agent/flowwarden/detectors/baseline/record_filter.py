"""The pass over all connection records: routine ones are learned, and the rest become deviations."""

from collections.abc import Callable
from typing import Any

import cython
import numpy as np
from cython.cimports.flowwarden.detectors.baseline.deviations import DeviationTable
from cython.cimports.flowwarden.detectors.baseline.observations import Observer
from cython.cimports.flowwarden.detectors.baseline.records import (
    BindingMatrix,
    Observation,
)
from cython.cimports.flowwarden.models.connection_features import (
    CONNECTION_INPUT_COUNT,
    write_connection_inputs,
)
from cython.cimports.flowwarden.schema.records import (
    SECOND_US,
    STATE_MIDSTREAM,
    UDP,
    Address,
    ConnectionRecord,
    ConnectionRecordView,
    FlowKey,
    MutableByteView,
    is_ipv4,
)
from cython.cimports.flowwarden.site.baselines.arrays import BaselineArrays, is_regular, record_routine
from cython.cimports.flowwarden.site.baselines.keys import (
    get_address_key,
    get_network_key,
    get_peer_key,
    get_service_key,
    mix_key,
)
from cython.cimports.flowwarden.site.baselines.records import Peer
from cython.cimports.flowwarden.site.inventory.device_index import DeviceIndex
from cython.cimports.libc.stdint import uint32_t
from cython.cimports.libc.string import memcpy

from flowwarden.common.addresses import split_address
from flowwarden.detectors.baseline import thresholds
from flowwarden.schema.arrays import PackedInputs
from flowwarden.schema.findings import Endpoints
from flowwarden.site.state import SiteState

KNOWN_PEER_DISTANCE = cython.declare(cython.float, thresholds.KNOWN_PEER_DISTANCE)
MAX_NTP_BYTES = cython.declare(cython.longlong, 96)
LONG_CONNECTION_RECORDS = cython.declare(cython.uint, 4)
MAX_UPSET_SECONDS = cython.declare(cython.double, 3600)  # a peer that failed for longer is no news
# A search for the least active baseline reads them all, so forged devices must not cause many.
EVICTION_INTERVAL_US = cython.declare(cython.longlong, SECOND_US)


@cython.final
@cython.cclass
class RecordFilter:
    """`compute_distance(slot, inputs)` is the anomaly score. Only a record with no near exemplar needs it."""

    scored_count = cython.declare(cython.longlong, visibility="readonly")
    table: Any
    compute_distance: Any
    inputs: Any
    input_view: MutableByteView
    arrays: BaselineArrays
    bindings: BindingMatrix
    devices: DeviceIndex
    observer: Observer
    deviations: DeviationTable
    next_eviction_us: cython.longlong
    wall_offset_us: cython.longlong

    def __init__(
        self,
        site: SiteState,
        observer: Observer,
        deviations: DeviationTable,
        compute_distance: Callable[[int, PackedInputs], float],
    ) -> None:
        self.table, self.arrays, self.bindings = (
            site.baselines,
            site.baselines.arrays,
            site.baselines.bindings,
        )
        self.devices, self.observer = site.inventory.index, observer
        self.deviations, self.compute_distance = deviations, compute_distance
        self.input_view = self.inputs = np.zeros(CONNECTION_INPUT_COUNT, np.uint8)

    def process_records(self, records: ConnectionRecordView, wall_offset_us: cython.longlong) -> None:
        """`wall_offset_us` is wall time minus sensor time."""
        observation = cython.declare(Observation)
        self.wall_offset_us = wall_offset_us
        for i in range(len(records)):
            record = cython.address(records[i])
            self.deviations.expire_timers(record.time)
            observation.is_answered = record.has_handshake or (
                record.state >= STATE_MIDSTREAM and record.server_totals.packet_count > 0
            )
            client_slot: cython.int = self.find_baseline(cython.address(record.key.source), record.time)
            server_slot: cython.int = 0
            if observation.is_answered:
                server_slot = self.find_baseline(cython.address(record.key.destination), record.time)
            if not (client_slot or server_slot):
                continue
            observation.record, observation.is_first = record, not record.record_index
            self.observer.compute_increment(record, cython.address(observation.increment))
            if server_slot:
                observation.slot, observation.is_local = server_slot, client_slot != 0
                self.learn_inbound(cython.address(observation))
            if client_slot:
                observation.slot, observation.is_local = client_slot, server_slot != 0
                self.process_outbound(cython.address(observation))

    def compute_keys(self, endpoints: Endpoints, is_server: cython.bint) -> tuple[int, int]:
        """Return the peer key and the service key, as the server's or the client's baseline has them."""
        key = cython.declare(FlowKey)
        key.source.high, key.source.low = split_address(endpoints.source)
        key.destination.high, key.destination.low = split_address(endpoints.destination)
        key.protocol, key.destination_port = endpoints.protocol, endpoints.destination_port
        peer = cython.address(key.source) if is_server else cython.address(key.destination)
        domain_hash = (
            0 if is_server else self.observer.domains.find_domain_hash(peer, cython.address(key.source))
        )
        peer_key = get_peer_key(peer, domain_hash, self.observer.home_networks.contains_address(peer))
        return peer_key, get_service_key(cython.address(key), is_server)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def find_baseline(
        self, address: cython.pointer[cython.const[Address]], now_us: cython.longlong
    ) -> cython.int:
        """Return the baseline slot of the device that has `address`, with its clock advanced, or 0."""
        device_slot: cython.int = self.devices.find_slot(address)
        if device_slot < 0:
            return 0
        binding = cython.address(self.bindings[device_slot, 0])
        may_evict: cython.bint = now_us >= self.next_eviction_us
        if (
            binding[0] != self.devices.generations[device_slot] + 1
            or binding[2] != self.arrays.state_view[binding[1]].serial
            or (may_evict and not binding[1])
        ):
            if may_evict and self.table.is_full:
                self.next_eviction_us = now_us + EVICTION_INTERVAL_US
            self.table.bind_device(device_slot, now_us, may_evict)
        slot: cython.int = cython.cast(cython.int, binding[1])
        if slot:
            self.arrays.advance_clock(slot, now_us)
        return slot

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def learn_inbound(self, observation: cython.pointer[Observation]) -> cython.int:
        """A server's connections are not judged. Its outside clients count as varied peers."""
        record, slot, arrays = observation.record, observation.slot, self.arrays
        increment, client = cython.address(observation.increment), cython.address(record.key.source)
        arrays.add_traffic(
            slot, self.get_wall_seconds(record), increment.received_bytes, increment.sent_bytes
        )
        if not observation.is_first or not record.server_totals.payload_bytes:
            return 0
        is_local: cython.bint = observation.is_local or self.observer.home_networks.contains_address(client)
        peer_key, service_key = (
            get_peer_key(client, 0, is_local),
            get_service_key(cython.address(record.key), True),
        )
        if not arrays.is_blocked(slot, peer_key, service_key):
            arrays.learn_service(slot, service_key, 1)
            # Under another key, so that an attacker who logs in does not become a known destination.
            if not is_local and not arrays.find_fingerprint(slot, mix_key(4, peer_key), True):
                arrays.baseline_view[slot].new_peer_count += 1
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def process_outbound(self, observation: cython.pointer[Observation]) -> cython.int:
        record, slot, arrays = observation.record, observation.slot, self.arrays
        increment, address = cython.address(observation.increment), cython.address(record.key.destination)
        arrays.add_traffic(
            slot, self.get_wall_seconds(record), increment.sent_bytes, increment.received_bytes
        )
        if is_multicast(address):
            return 0
        self.observer.describe_record(observation)
        is_learning: cython.bint = arrays.is_learning(slot)
        peer = self.update_usage(observation)
        # NTP pools change their servers. Local UDP is mostly discovery, whose replies look like requests.
        is_exempt: cython.bint = is_time_request(record) or (
            observation.is_local and (observation.is_infrastructure or not record.has_handshake)
        )
        is_known: cython.bint = is_exempt or self.is_known_peer(observation, peer)
        is_matched: cython.bint = False
        observation.distance = -1
        if observation.is_comparable and not is_exempt and arrays.take_token(slot, not is_known):
            write_connection_inputs(record, False, observation.inputs)
            is_matched = arrays.match_exemplar(slot, observation.inputs)
            is_scored: cython.bint = not is_matched and self.needs_score(observation, is_known)
            observation.distance = self.score_inputs(observation) if is_scored else 0
        is_unusual: cython.bint = observation.distance >= KNOWN_PEER_DISTANCE
        if not is_learning and (is_unusual or not is_known):
            if observation.is_first or increment.sent_bytes or increment.received_bytes:
                self.deviations.add_observation(observation, not is_known)
            return 0
        if peer and not (observation.is_local or observation.is_infrastructure):
            self.update_cadence(observation, peer)
        if arrays.is_blocked(slot, observation.peer_key, observation.service_key):
            return 0
        if not is_known and (observation.is_answered or observation.is_comparable):
            is_counted: cython.bint = observation.is_answered and not observation.is_local
            arrays.baseline_view[slot].new_peer_count += is_counted
            arrays.learn_peer(slot, observation.peer_key, observation.is_local, observation.is_named)
        if observation.is_first and (
            observation.is_answered or (observation.is_comparable and not is_exempt)
        ):
            arrays.learn_service(slot, observation.service_key, 1)
        if not observation.is_local:
            arrays.add_upload(slot, increment.sent_bytes)
            if observation.is_named and not is_exempt and not arrays.has_varied_peers(slot):
                arrays.find_fingerprint(slot, get_address_key(address), True)
        if observation.distance >= 0 and not is_matched:
            arrays.add_exemplar(slot, observation.inputs)
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def update_usage(self, observation: cython.pointer[Observation]) -> cython.pointer[Peer]:
        record = observation.record
        peer: cython.pointer[Peer] = self.arrays.find_peer(
            observation.slot, observation.peer_key, observation.is_answered
        )
        if peer:
            if not peer.has_name:
                memcpy(peer.label, cython.address(record.key.destination), cython.sizeof(Address))
            peer.connection_count += observation.is_first
            peer.sent_bytes += observation.increment.sent_bytes
            peer.received_bytes += observation.increment.received_bytes
            peer.last_seen_seconds = self.get_wall_seconds(record)
        return peer

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_known_peer(
        self, observation: cython.pointer[Observation], peer: cython.pointer[Peer]
    ) -> cython.bint:
        """A peer stays known when its name appears or expires, as it does when the sensor starts."""
        if peer and peer.is_known:
            return True
        arrays, slot, address = (
            self.arrays,
            observation.slot,
            cython.address(observation.record.key.destination),
        )
        is_known: cython.bint = arrays.find_fingerprint(slot, observation.peer_key, False)
        if not (is_known or observation.is_local):
            alias = get_network_key(address) if observation.is_named else get_address_key(address)
            if arrays.find_fingerprint(slot, alias, False):
                is_known = True
                arrays.find_fingerprint(slot, observation.peer_key, True)
        if peer:
            peer.is_known = is_known
        return is_known

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def needs_score(self, observation: cython.pointer[Observation], is_known: cython.bint) -> cython.bint:
        """With a known peer, only new connections count. The usual one carries the owner's commands."""
        if self.arrays.is_learning(observation.slot) or self.arrays.has_varied_peers(observation.slot):
            return False
        if not is_known or observation.is_local or observation.is_infrastructure:
            return not is_known
        if observation.is_first:
            return bool(observation.record.has_handshake or observation.record.key.protocol == UDP)
        return bool(self.deviations.has_connection(observation))

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def score_inputs(self, observation: cython.pointer[Observation]) -> cython.float:
        self.scored_count += 1
        memcpy(cython.address(self.input_view[0]), observation.inputs, CONNECTION_INPUT_COUNT)
        distance: cython.float = self.compute_distance(observation.slot, self.inputs)
        return distance

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def update_cadence(
        self, observation: cython.pointer[Observation], peer: cython.pointer[Peer]
    ) -> cython.int:
        """Follow whether the device's usual traffic goes on, which tells an attack from an outage."""
        record, slot = observation.record, observation.slot
        clock: cython.double = self.arrays.baseline_view[slot].clock
        is_failure: cython.bint = observation.is_first and record.state < STATE_MIDSTREAM
        if is_failure or (record.is_final and record.record_index >= LONG_CONNECTION_RECORDS):
            peer.last_disruption_clock = cython.cast(uint32_t, clock)
            if is_failure and is_regular(peer) and clock - peer.last_routine_clock < MAX_UPSET_SECONDS:
                self.arrays.state_view[slot].last_upset_us = record.time
        elif observation.is_answered and observation.increment.received_packets:
            age_seconds: cython.double = (record.time - record.stats.start) * (1.0 / SECOND_US)
            start_clock: cython.double = max(clock - age_seconds, 0)
            if observation.is_first:
                record_routine(peer, cython.cast(uint32_t, start_clock))
            elif not record.is_final:
                if start_clock < peer.last_routine_clock < peer.last_disruption_clock:
                    peer.last_disruption_clock = 0  # this connection has outlasted it
                record_routine(peer, cython.cast(uint32_t, clock))
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def get_wall_seconds(self, record: cython.pointer[cython.const[ConnectionRecord]]) -> uint32_t:
        return cython.cast(uint32_t, max(record.time + self.wall_offset_us, 0) // SECOND_US)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_multicast(address: cython.pointer[cython.const[Address]]) -> cython.bint:
    """Or the limited broadcast address."""
    return bool(address.low >> 29 & 7 == 7 if is_ipv4(address) else address.high >> 56 == 0xFF)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_time_request(record: cython.pointer[cython.const[ConnectionRecord]]) -> cython.bint:
    if record.key.protocol != UDP or record.key.destination_port != 123:
        return False
    return bool(record.client_totals.payload_bytes <= MAX_NTP_BYTES * record.client_totals.packet_count)
