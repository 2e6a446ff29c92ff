"""The memory of all baselines, and the operations by which one of them learns.

Each baseline has a fixed size. Its exemplars, peers and services are replaced by the CLOCK algorithm: each
use earns a row a credit, and each candidate for insertion takes one credit from the next row.
"""

from collections.abc import Iterable

import cython
import numpy as np
from cython.cimports.flowwarden.models.connection_features import CONNECTION_INPUT_COUNT
from cython.cimports.flowwarden.schema.records import SECOND_US
from cython.cimports.flowwarden.site.baselines.keys import get_peer_key
from cython.cimports.flowwarden.site.baselines.records import (
    FINGERPRINTS_PER_BUCKET,
    MAX_BLOCKED_KEYS,
    MAX_EXEMPLARS,
    MAX_FINGERPRINTS,
    MAX_PEERS,
    MAX_REPORTS,
    MAX_SERVICES,
    TRAFFIC_HOURS,
    Baseline,
    Peer,
)
from cython.cimports.libc.math import exp2, expf, log2
from cython.cimports.libc.stdint import uint8_t, uint16_t, uint32_t
from cython.cimports.libc.string import memcpy, memset

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.models.connection_features import STEPS_PER_DOUBLING
from flowwarden.schema.arrays import PackedInputs
from flowwarden.site.baselines import records

LEARNING_SECONDS = cython.declare(cython.double, records.LEARNING_SECONDS)
MAX_SILENCE_SECONDS = cython.declare(cython.double, records.MAX_SILENCE_SECONDS)
MIN_VARIED_PEER_COUNT = cython.declare(cython.float, records.MIN_VARIED_PEER_COUNT)
REPORT_TIMEOUT_SECONDS = cython.declare(cython.double, records.REPORT_TIMEOUT_SECONDS)
MAX_REGULAR_GAP_SECONDS = cython.declare(cython.uint, records.MAX_REGULAR_GAP_SECONDS)
MIN_REGULAR_SECONDS = cython.declare(cython.uint, records.MIN_REGULAR_SECONDS)
SILENCE_FACTOR = cython.declare(cython.float, records.SILENCE_FACTOR)
SILENCE_MARGIN_SECONDS = cython.declare(cython.float, records.SILENCE_MARGIN_SECONDS)
VOLUME_STEPS_PER_DOUBLING = cython.declare(cython.double, records.VOLUME_STEPS_PER_DOUBLING)

# Time constants of exponential decay.
HOUR_MINUTES = cython.declare(cython.float, 60)
WEEK_MINUTES = cython.declare(cython.float, 7 * 24 * 60)
MONTH_MINUTES = cython.declare(cython.float, 30 * 24 * 60)
DAY_SECONDS = cython.declare(cython.float, 86400)

# Inputs within one doubling of an exemplar are familiar without the encoder, and add nothing to learn.
MATCH_RADIUS = cython.declare(cython.int, STEPS_PER_DOUBLING)
SENT_BYTES_INPUT = cython.declare(cython.int, 3)
# A token bucket limits the comparisons, so that a busy device costs little more than a quiet one.
MAX_TOKENS = cython.declare(cython.float, 48)
JUDGED_TOKENS_PER_SECOND = cython.declare(cython.float, 1.0 / 4)
LEARNING_TOKENS_PER_SECOND = cython.declare(cython.float, 1.0 / 30)
MAX_EXEMPLAR_CREDITS = cython.declare(cython.int, 15)
MAX_CREDITS = cython.declare(cython.int, 255)


@cython.final
@cython.cclass
class BaselineArrays:
    """Each array has one row for each baseline slot. Slot 0 means none."""

    def __init__(self, capacity: int) -> None:
        row_count = capacity + 1
        self.blocked_slots: set[int] = set()
        self.baseline_view = self.baselines = allocate_lazy_zeros(row_count, records.BASELINE)
        self.state_view = self.states = allocate_lazy_zeros(row_count, records.BASELINE_STATE)
        self.peer_view = self.peers = allocate_lazy_zeros((row_count, MAX_PEERS), records.PEER)
        self.report_view = self.reports = allocate_lazy_zeros((row_count, MAX_REPORTS), records.REPORT)
        self.exemplar_view = self.exemplars = allocate_lazy_zeros(
            (row_count, MAX_EXEMPLARS, CONNECTION_INPUT_COUNT), np.uint8
        )

    def reset_slot(self, slot: cython.int, serial: cython.longlong) -> None:
        """Start an empty baseline, or free the slot if `serial` is 0. A peer is cleared at insertion."""
        memset(cython.address(self.baseline_view[slot]), 0, cython.sizeof(self.baseline_view[slot]))
        memset(cython.address(self.report_view[slot, 0]), 0, MAX_REPORTS * self.reports.itemsize)
        state = cython.address(self.state_view[slot])
        memset(state, 0, cython.sizeof(state[0]))
        state.serial = serial
        state.tokens[0] = state.tokens[1] = MAX_TOKENS / 4

    def replace_blocked_keys(self, keys: Iterable[tuple[int, int]]) -> None:
        """Each item is a slot, and a peer key or a service key."""
        slot: cython.int
        for slot in self.blocked_slots:
            self.state_view[slot].blocked_count = 0
        self.blocked_slots.clear()
        for slot, key in keys:
            state = cython.address(self.state_view[slot])
            if state.blocked_count < MAX_BLOCKED_KEYS:
                state.blocked_keys[state.blocked_count] = key
            state.blocked_count += 1
            self.blocked_slots.add(slot)
            if self.is_learning(slot):  # it learned the peer at once, before the incident opened
                self.forget_peer(slot, key)

    def get_exemplars(self, slot: cython.int) -> PackedInputs:
        exemplars: PackedInputs = self.exemplars[slot, : self.baseline_view[slot].exemplar_count]
        return exemplars

    def list_knowing_slots(self, peer_key: uint32_t) -> list[int]:
        """Return the baselines that have the peer among their most used, and know it."""
        slots = []
        for slot in range(len(self.baseline_view)):
            for row in range(MAX_PEERS):
                if self.baseline_view[slot].peer_keys[row] == peer_key and self.peer_view[slot, row].is_known:
                    slots.append(slot)
        return slots

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def advance_clock(self, slot: cython.int, now_us: cython.longlong) -> cython.int:
        """Call this for each record of the device, before any other method."""
        baseline, state = cython.address(self.baseline_view[slot]), cython.address(self.state_view[slot])
        if not state.changed_us:
            state.changed_us = now_us
        if now_us <= state.last_seen_us:
            return 0
        seconds: cython.double = (now_us - state.last_seen_us) * (1.0 / SECOND_US)
        seconds = min(seconds, MAX_SILENCE_SECONDS) if state.last_seen_us else 0
        state.last_seen_us = now_us
        baseline.clock += seconds
        is_judged: cython.bint = not (self.is_learning(slot) or self.has_varied_peers(slot))
        refill: cython.float = seconds * (
            JUDGED_TOKENS_PER_SECOND if is_judged else LEARNING_TOKENS_PER_SECOND
        )
        state.tokens[0] = min(state.tokens[0] + refill, MAX_TOKENS)
        state.tokens[1] = min(state.tokens[1] + refill, MAX_TOKENS)
        minute: uint32_t = cython.cast(uint32_t, baseline.clock * (1.0 / 60)) + 1
        if minute > baseline.clock_minute:
            minutes: cython.float = minute - baseline.clock_minute
            week_decay: cython.float = expf(-minutes / WEEK_MINUTES)
            baseline.clock_minute = minute
            baseline.activity = baseline.activity * week_decay + 1
            baseline.new_peer_count *= week_decay
            baseline.hour_upload *= expf(-minutes / HOUR_MINUTES)
            baseline.peak_upload *= expf(-minutes / MONTH_MINUTES)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_learning(self, slot: cython.int) -> cython.bint:
        return bool(self.baseline_view[slot].clock < LEARNING_SECONDS)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def has_varied_peers(self, slot: cython.int) -> cython.bint:
        return bool(self.baseline_view[slot].new_peer_count >= MIN_VARIED_PEER_COUNT)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_blocked(self, slot: cython.int, peer_key: uint32_t, service_key: uint32_t) -> cython.bint:
        """Return whether the traffic belongs to an open incident, so that nothing may be learned from it."""
        state = cython.address(self.state_view[slot])
        if state.blocked_count > MAX_BLOCKED_KEYS:
            return True
        for i in range(cython.cast(cython.int, state.blocked_count)):
            if state.blocked_keys[i] in (peer_key, service_key):
                return True
        return self.find_report(slot, peer_key) >= 0

    @cython.cfunc
    @cython.exceptval(-2, check=False)
    def find_report(self, slot: cython.int, peer_key: uint32_t) -> cython.int:
        """Return the row of the peer's unexpired report, or -1."""
        if self.state_view[slot].has_reports:
            for row in range(MAX_REPORTS):
                report = cython.address(self.report_view[slot, row])
                age: cython.double = self.baseline_view[slot].clock - report.last_clock
                if report.peer_key == peer_key and age < REPORT_TIMEOUT_SECONDS:
                    return cython.cast(cython.int, row)
        return -1

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def take_token(self, slot: cython.int, is_new_peer: cython.bint) -> cython.bint:
        tokens = cython.address(self.state_view[slot].tokens[1 if is_new_peer else 0])
        if tokens[0] < 1:
            return False
        tokens[0] -= 1
        return True

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_traffic(
        self, slot: cython.int, wall_seconds: uint32_t, sent: cython.float, received: cython.float
    ) -> cython.int:
        baseline = cython.address(self.baseline_view[slot])
        hour: uint32_t = wall_seconds // 3600
        if hour != baseline.current_hour:
            switch_hour(baseline, hour)
        baseline.current_sent_bytes += sent
        baseline.current_received_bytes += received
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_upload(self, slot: cython.int, sent: cython.float) -> cython.int:
        baseline = cython.address(self.baseline_view[slot])
        baseline.hour_upload += sent
        baseline.peak_upload = max(baseline.peak_upload, baseline.hour_upload)
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_peer(self, slot: cython.int, key: uint32_t, may_insert: cython.bint) -> cython.pointer[Peer]:
        """Return the peer's usage, or NULL. The rows hold only the most used peers, known or not."""
        baseline = cython.address(self.baseline_view[slot])
        row: cython.int
        for row in range(MAX_PEERS):
            if baseline.peer_keys[row] == key:
                baseline.peer_credits[row] = min(baseline.peer_credits[row] + 1, MAX_CREDITS)
                return cython.address(self.peer_view[slot, row])
        if not may_insert:
            return cython.cast(cython.pointer[Peer], cython.NULL)
        row = baseline.peer_hand % MAX_PEERS
        baseline.peer_hand = row + 1
        if baseline.peer_credits[row]:
            baseline.peer_credits[row] -= 1
            return cython.cast(cython.pointer[Peer], cython.NULL)
        baseline.peer_keys[row] = key
        peer = cython.address(self.peer_view[slot, row])
        memset(peer, 0, cython.sizeof(Peer))
        return peer

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def find_fingerprint(self, slot: cython.int, key: uint32_t, may_insert: cython.bint) -> cython.bint:
        """Return whether `key` was in the set. Each bucket drops its least recently used fingerprint."""
        bucket = cython.address(self.baseline_view[slot].fingerprints[get_bucket_offset(key)])
        fingerprint: uint16_t = key >> 15 & 0xFFFF or 1
        position: cython.int = 0
        while position < FINGERPRINTS_PER_BUCKET - 1 and bucket[position] != fingerprint:
            position += 1
        is_found: cython.bint = bucket[position] == fingerprint
        if is_found or may_insert:
            while position:
                bucket[position] = bucket[position - 1]
                position -= 1
            bucket[0] = fingerprint
        return is_found

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def learn_peer(
        self, slot: cython.int, key: uint32_t, is_local: cython.bint, is_named: cython.bint
    ) -> cython.int:
        if not self.find_fingerprint(slot, key, True) and not is_local:
            self.baseline_view[slot].known_peer_count += 1
            self.baseline_view[slot].named_peer_count += is_named
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def forget_peer(self, slot: cython.int, key: uint32_t) -> cython.int:
        baseline = cython.address(self.baseline_view[slot])
        if self.find_fingerprint(slot, key, False):  # which moves it to the front
            baseline.fingerprints[get_bucket_offset(key)] = 0
            baseline.known_peer_count -= baseline.known_peer_count > 0
        if peer := self.find_peer(slot, key, False):
            peer.is_known = False
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def find_service(self, slot: cython.int, key: uint32_t) -> cython.bint:
        baseline = cython.address(self.baseline_view[slot])
        row: cython.int = 0
        while row < MAX_SERVICES and baseline.service_keys[row] != key:
            row += 1
        return bool(row < MAX_SERVICES)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def learn_service(self, slot: cython.int, key: uint32_t, connection_count: uint32_t) -> cython.int:
        baseline = cython.address(self.baseline_view[slot])
        row: cython.int
        for row in range(MAX_SERVICES):
            if baseline.service_keys[row] == key:
                baseline.service_counts[row] += connection_count
                baseline.service_credits[row] = min(baseline.service_credits[row] + 1, MAX_CREDITS)
                return 0
        row = baseline.service_hand % MAX_SERVICES
        baseline.service_hand = row + 1
        if baseline.service_credits[row]:
            baseline.service_credits[row] -= 1
        else:
            baseline.service_keys[row], baseline.service_counts[row] = key, connection_count
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def match_exemplar(self, slot: cython.int, inputs: cython.pointer[cython.const[uint8_t]]) -> cython.bint:
        """Return whether an exemplar is within `MATCH_RADIUS`, and credit it."""
        baseline, state = cython.address(self.baseline_view[slot]), cython.address(self.state_view[slot])
        exemplars = cython.address(self.exemplar_view[slot, 0, 0])
        row_count: cython.int = min(baseline.exemplar_count, MAX_EXEMPLARS)
        row: cython.int = state.last_exemplar
        for _ in range(row_count):
            if row >= row_count:
                row = 0
            if is_near(inputs, exemplars + row * CONNECTION_INPUT_COUNT):
                baseline.exemplar_credits[row] = min(baseline.exemplar_credits[row] + 1, MAX_EXEMPLAR_CREDITS)
                state.last_exemplar = row
                return True
            row += 1
        return False

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_exemplar(self, slot: cython.int, inputs: cython.pointer[cython.const[uint8_t]]) -> cython.int:
        baseline = cython.address(self.baseline_view[slot])
        row: cython.int = baseline.exemplar_count
        if row < MAX_EXEMPLARS:
            baseline.exemplar_count += 1
        else:
            row = baseline.exemplar_hand % MAX_EXEMPLARS
            while baseline.exemplar_credits[row]:
                baseline.exemplar_credits[row] -= 1
                row = (row + 1) % MAX_EXEMPLARS
            baseline.exemplar_hand = row + 1
        memcpy(cython.address(self.exemplar_view[slot, row, 0]), inputs, CONNECTION_INPUT_COUNT)
        return 0


def compute_domain_key(domain_hash: cython.ulonglong) -> int:
    return int(get_peer_key(cython.NULL, domain_hash, False))


@cython.cfunc
@cython.exceptval(check=False)
def switch_hour(baseline: cython.pointer[Baseline], hour: uint32_t) -> cython.void:
    index: cython.longlong = baseline.current_hour % TRAFFIC_HOURS
    baseline.hourly_sent[index] = pack_volume(baseline.current_sent_bytes)
    baseline.hourly_received[index] = pack_volume(baseline.current_received_bytes)
    if hour > baseline.latest_hour or hour + TRAFFIC_HOURS <= baseline.latest_hour:
        # After a large step back of the wall clock, the unsigned difference clears every hour.
        elapsed_hours: cython.longlong = cython.cast(uint32_t, hour - baseline.latest_hour)
        for age in range(min(elapsed_hours, TRAFFIC_HOURS)):
            index = (hour + TRAFFIC_HOURS - age) % TRAFFIC_HOURS
            baseline.hourly_sent[index] = baseline.hourly_received[index] = 0
        baseline.latest_hour = hour
    baseline.current_hour, index = hour, hour % TRAFFIC_HOURS
    baseline.current_sent_bytes = unpack_volume(baseline.hourly_sent[index])
    baseline.current_received_bytes = unpack_volume(baseline.hourly_received[index])


@cython.cfunc
@cython.exceptval(check=False)
def pack_volume(byte_count: cython.double) -> uint16_t:
    return cython.cast(uint16_t, min(VOLUME_STEPS_PER_DOUBLING * log2(1 + max(byte_count, 0)) + 0.5, 0xFFFF))


@cython.ccall
@cython.exceptval(check=False)
def unpack_volume(packed: uint16_t) -> cython.double:
    byte_count: cython.double = exp2(packed / VOLUME_STEPS_PER_DOUBLING) - 1
    return byte_count


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def get_bucket_offset(key: uint32_t) -> cython.int:
    return cython.cast(cython.int, key * FINGERPRINTS_PER_BUCKET % MAX_FINGERPRINTS)


@cython.cfunc
@cython.exceptval(check=False)
def is_near(
    first: cython.pointer[cython.const[uint8_t]], second: cython.pointer[cython.const[uint8_t]]
) -> cython.bint:
    difference: cython.int = first[SENT_BYTES_INPUT] - second[SENT_BYTES_INPUT]
    if not -MATCH_RADIUS <= difference <= MATCH_RADIUS:  # one input rules out most exemplars
        return False
    squared_distance: cython.int = 0
    for i in range(CONNECTION_INPUT_COUNT):
        difference = first[i] - second[i]
        squared_distance += difference * difference
    return squared_distance <= MATCH_RADIUS * MATCH_RADIUS


@cython.cfunc
@cython.exceptval(check=False)
def is_regular(peer: cython.pointer[cython.const[Peer]]) -> cython.bint:
    is_established: cython.bint = peer.last_routine_clock - peer.first_routine_clock >= MIN_REGULAR_SECONDS
    return is_established and peer.max_gap_seconds <= MAX_REGULAR_GAP_SECONDS


@cython.cfunc
@cython.exceptval(check=False)
def record_routine(peer: cython.pointer[Peer], clock: uint32_t) -> cython.void:
    """Learn the longest usual gap. One outage raises it only a little."""
    if not peer.last_routine_clock:
        peer.first_routine_clock = peer.last_routine_clock = max(clock, 1)
    if clock <= peer.last_routine_clock:
        return
    gap: cython.float = clock - peer.last_routine_clock
    timeout: cython.float = peer.max_gap_seconds * SILENCE_FACTOR + SILENCE_MARGIN_SECONDS
    if gap > timeout and is_regular(peer):
        peer.last_disruption_clock, gap = clock, timeout
    decayed_gap: cython.float = peer.max_gap_seconds * max(1 - gap / DAY_SECONDS, 0)
    peer.max_gap_seconds = cython.cast(uint16_t, min(max(gap, decayed_gap + 0.5), 0xFFFF))
    peer.last_routine_clock = clock
