"""Collect the evidence about each pair of a device and a peer that deviates from the device's baseline.

Nothing is learned from a deviation until it is accepted, so an attack cannot make itself familiar.
"""

from collections.abc import Callable

import cython
import numpy as np
from cython.cimports.flowwarden.containers.lru_index import LruIndex
from cython.cimports.flowwarden.containers.timer_queues import TimerQueues
from cython.cimports.flowwarden.detectors.baseline.records import (
    SAMPLE_BYTES,
    Deviation,
    Observation,
    create_detector_views,
)
from cython.cimports.flowwarden.models.connection_features import CONNECTION_INPUT_COUNT
from cython.cimports.flowwarden.schema.records import SECOND_US, ConnectionStats, FlowKey
from cython.cimports.flowwarden.site.baselines.arrays import BaselineArrays, is_near
from cython.cimports.flowwarden.site.baselines.keys import get_service_key
from cython.cimports.libc.math import expf
from cython.cimports.libc.string import memcpy, memset

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.common.time_units import HOUR_US, MINUTE_US
from flowwarden.detectors.baseline import thresholds

DEVIATION, OPEN_CONNECTION = (np.asarray(view).dtype for view in create_detector_views())

NEW_PEER_DISTANCE = cython.declare(cython.float, thresholds.NEW_PEER_DISTANCE)
MIN_STEADY_INTERVALS = cython.declare(cython.uint, thresholds.MIN_STEADY_INTERVALS)
MIN_UPLOAD_BYTES = cython.declare(cython.float, thresholds.MIN_UPLOAD_BYTES)
MIN_VARIED_STEADY_SECONDS = cython.declare(cython.float, thresholds.MIN_VARIED_STEADY_SECONDS)
MIN_VARIED_UPLOAD_BYTES = cython.declare(cython.float, thresholds.MIN_VARIED_UPLOAD_BYTES)

# A deviation without a finding is accepted when it has been idle for this long, or has reached this age.
IDLE_TIMEOUT_US = cython.declare(cython.longlong, 4 * HOUR_US)
MAX_AGE_US = cython.declare(cython.longlong, 24 * HOUR_US)
REVIEW_DELAY_US = cython.declare(cython.longlong, 30 * SECOND_US)
# With a known peer, the evidence starts anew after this long without an unusual record.
MAX_KNOWN_PEER_PAUSE_US = cython.declare(cython.longlong, 45 * MINUTE_US)
DECAY_SECONDS = cython.declare(cython.float, 3600)

MIN_INTERVAL_SECONDS = cython.declare(cython.float, 2)
# A steady interval is within this factor of the mean. It earns 1 credit, and any other costs 2, so that
# 50% jitter continues a run, and random arrivals end it.
MAX_INTERVAL_RATIO = cython.declare(cython.float, 1.6)
MAX_STEADY_CREDIT = cython.declare(cython.int, 8)
MIN_DIALOGUE_MESSAGES = cython.declare(cython.int, 4)
UPSET_UNUSUAL_COUNT = cython.declare(cython.uint, 3)
TIMER_QUEUE = cython.declare(cython.int, 1)


@cython.final
@cython.cclass
class DeviationTable:
    """`review(row, now_us)` judges a deviation, and returns whether it must be called again later."""

    def __init__(self, capacity: int, arrays: BaselineArrays, review: Callable[[int, int], bool]) -> None:
        self.deviations = self.rows = allocate_lazy_zeros(capacity + 1, DEVIATION)
        self.index, self.arrays, self.review = LruIndex(capacity), arrays, review
        self.expiries, self.reviews = TimerQueues(capacity), TimerQueues(capacity)
        self.eviction_count = self.next_timer_us = 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def has_connection(self, observation: cython.pointer[Observation]) -> cython.bint:
        """Return whether the record's connection was opened during a deviation with its peer."""
        key = build_key(self.arrays.state_view[observation.slot].serial, observation.peer_key)
        deviation = cython.address(self.deviations[self.index.find_slot(cython.address(key))])
        return bool(deviation.serial and 0 < deviation.first_us <= observation.record.stats.start)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_observation(
        self, observation: cython.pointer[Observation], is_new_peer: cython.bint
    ) -> cython.int:
        key = build_key(self.arrays.state_view[observation.slot].serial, observation.peer_key)
        row: cython.int = self.index.get_or_insert(cython.address(key))
        deviation, now_us = cython.address(self.deviations[row]), observation.record.time
        self.eviction_count += self.index.was_evicted and deviation.serial != 0
        if self.index.was_inserted or not deviation.serial:
            self.open_deviation(row, observation, is_new_peer)
        elif not deviation.is_new_peer and now_us - deviation.last_record_us > MAX_KNOWN_PEER_PAUSE_US:
            clear_evidence(deviation)
        if (
            deviation.first_us and observation.is_first
        ):  # a short connection's record can overtake a long one's
            deviation.first_us = min(deviation.first_us, observation.activity_us)
        elif not deviation.first_us:
            deviation.first_us = observation.activity_us or now_us
            age_seconds: cython.double = (now_us - deviation.first_us) * (1.0 / SECOND_US)
            deviation.first_clock = self.arrays.baseline_view[observation.slot].clock - age_seconds
            deviation.last_record_us = now_us
        deviation.has_new_service |= not self.arrays.find_service(observation.slot, observation.service_key)
        add_evidence(deviation, observation)
        if deviation.unusual_count == UPSET_UNUSUAL_COUNT and not deviation.is_reported:
            self.arrays.state_view[observation.slot].last_upset_us = now_us
        self.expiries.schedule_slot(TIMER_QUEUE, row, now_us + IDLE_TIMEOUT_US)
        if not self.reviews.queue_ids[row] and self.needs_review(deviation):
            self.reviews.schedule_slot(TIMER_QUEUE, row, now_us + REVIEW_DELAY_US)
        if now_us - deviation.created_us > MAX_AGE_US and not deviation.is_reported:
            self.accept_deviation(row)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def open_deviation(
        self, row: cython.int, observation: cython.pointer[Observation], is_new_peer: cython.bint
    ) -> cython.int:
        deviation, slot = cython.address(self.deviations[row]), observation.slot
        state = cython.address(self.arrays.state_view[slot])
        memset(deviation, 0, cython.sizeof(Deviation))
        self.reviews.remove_slot(row)
        deviation.slot, deviation.serial, deviation.peer_key = slot, state.serial, observation.peer_key
        deviation.created_us, deviation.is_new_peer = observation.record.time, is_new_peer
        deviation.is_local, deviation.is_named = observation.is_local, observation.is_named
        deviation.is_infrastructure = observation.is_infrastructure
        deviation.had_varied_peers = self.arrays.has_varied_peers(slot)
        if is_new_peer:
            state.last_upset_us = observation.record.time
            deviation.is_reported = self.arrays.find_report(slot, observation.peer_key) >= 0
            is_counted: cython.bint = observation.is_answered and not observation.is_local
            self.arrays.baseline_view[slot].new_peer_count += is_counted and not deviation.is_reported
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def needs_review(self, deviation: cython.pointer[Deviation]) -> cython.bint:
        """A necessary condition for every rule, which keeps the rest of the traffic out of Python."""
        if deviation.is_held or deviation.is_reported:
            return not deviation.is_held
        if deviation.had_varied_peers:
            seconds: cython.float = (deviation.last_activity_us - deviation.first_us) * (1.0 / SECOND_US)
            return bool(
                deviation.steady_seconds >= MIN_VARIED_STEADY_SECONDS
                or (deviation.has_new_service and seconds >= MIN_VARIED_STEADY_SECONDS)
                or deviation.recent_sent_bytes >= MIN_VARIED_UPLOAD_BYTES
            )
        return bool(
            (deviation.unusual_count and (deviation.answered_count or deviation.unusual_count > 1))
            or (deviation.has_new_service and deviation.answered_count > 1)
            or deviation.steady_count >= MIN_STEADY_INTERVALS
            or deviation.recent_sent_bytes >= MIN_UPLOAD_BYTES
        )

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def expire_timers(self, now_us: cython.longlong) -> cython.int:
        if now_us < self.next_timer_us:
            return 0
        self.next_timer_us = now_us + SECOND_US
        while row := self.reviews.get_first_expired(TIMER_QUEUE, now_us):
            deadline_us: cython.longlong = self.reviews.deadlines[row]
            self.reviews.remove_slot(row)
            if self.is_active(row) and self.review(row, deadline_us):
                self.reviews.schedule_slot(TIMER_QUEUE, row, deadline_us + REVIEW_DELAY_US)
        while row := self.expiries.get_first_expired(TIMER_QUEUE, now_us):
            self.expiries.remove_slot(row)
            self.accept_deviation(row)
            self.deviations[row].serial = 0
        return 0

    def take_pending_rows(self) -> list[int]:
        """Return the deviations that wait for a review, and cancel their timers."""
        rows = []
        while row := self.reviews.get_first(TIMER_QUEUE):
            self.reviews.remove_slot(row)
            if self.is_active(row):
                rows.append(row)
        return rows

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def is_active(self, row: cython.int) -> cython.bint:
        deviation = cython.address(self.deviations[row])
        return bool(deviation.serial and deviation.serial == self.arrays.state_view[deviation.slot].serial)

    def restart_evidence(self, row: cython.int) -> None:
        clear_evidence(cython.address(self.deviations[row]))

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def accept_deviation(self, row: cython.int) -> cython.int:
        """Learn the peer, its service and its samples, unless they belong to an open incident."""
        deviation, arrays = cython.address(self.deviations[row]), self.arrays
        slot, service_key = deviation.slot, get_service_key(cython.address(deviation.key), False)
        if not self.is_active(row) or deviation.is_held:
            return 0
        if arrays.is_blocked(slot, deviation.peer_key, service_key):
            return 0
        deviation.serial = 0
        if not (deviation.answered_count or deviation.sample_count):
            return 0  # an operator's server that was down must still be new when it comes up
        arrays.learn_peer(slot, deviation.peer_key, deviation.is_local, deviation.is_named)
        arrays.learn_service(slot, service_key, deviation.connection_count)
        if not deviation.is_local:
            baseline = cython.address(arrays.baseline_view[slot])
            baseline.peak_upload = max(baseline.peak_upload, deviation.recent_sent_bytes)
        for i in range(deviation.sample_count):
            sample = cython.address(deviation.samples[i * CONNECTION_INPUT_COUNT])
            if not arrays.match_exemplar(slot, sample):
                arrays.add_exemplar(slot, sample)
        return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def build_key(serial: cython.longlong, peer_key: cython.uint) -> FlowKey:
    key = cython.declare(FlowKey)
    memset(cython.address(key), 0, cython.sizeof(FlowKey))
    key.source.low, key.destination.low = serial, peer_key
    return key


@cython.cfunc
@cython.exceptval(check=False)
def clear_evidence(deviation: cython.pointer[Deviation]) -> cython.void:
    start = cython.cast(cython.p_char, cython.address(deviation.first_us))
    memset(start, 0, cython.cast(cython.p_char, cython.address(deviation.sample_count)) - start)


@cython.cfunc
@cython.exceptval(check=False)
def add_evidence(
    deviation: cython.pointer[Deviation], observation: cython.pointer[Observation]
) -> cython.void:
    record, increment = observation.record, cython.address(observation.increment)
    decay: cython.float = expf(min(deviation.last_record_us - record.time, 0) / (DECAY_SECONDS * SECOND_US))
    deviation.key, deviation.last_record_us = record.key, record.time
    deviation.last_activity_us = max(deviation.last_activity_us, observation.activity_us)
    deviation.event_count += 1
    deviation.totals.sent_packets += increment.sent_packets
    deviation.totals.received_packets += increment.received_packets
    deviation.totals.sent_bytes += increment.sent_bytes
    deviation.totals.received_bytes += increment.received_bytes
    deviation.sent_bytes += increment.sent_bytes
    deviation.received_bytes += increment.received_bytes
    deviation.recent_sent_bytes = deviation.recent_sent_bytes * decay + increment.sent_bytes
    deviation.recent_received_bytes = deviation.recent_received_bytes * decay + increment.received_bytes
    deviation.unusual_weight *= decay
    deviation.answered_count += observation.is_answered
    if observation.is_first:
        deviation.connection_count += 1
        add_contact(deviation, record.stats.start)
    elif record.stats.client_repeated_sizes >= 2:
        max_pause: cython.float = get_max_pause(cython.address(record.stats))
        if SECOND_US <= max_pause <= record.stats.duration / 2:
            deviation.heartbeat_seconds = max_pause / SECOND_US
    if observation.distance >= 0:
        add_sample(deviation, observation)


@cython.cfunc
@cython.exceptval(check=False)
def add_contact(deviation: cython.pointer[Deviation], start_us: cython.longlong) -> cython.void:
    """Follow the run of steady intervals, in constant memory however long it lasts."""
    interval: cython.float = (start_us - deviation.last_contact_us) * (1.0 / SECOND_US)
    if deviation.contact_count and interval < MIN_INTERVAL_SECONDS:
        return
    deviation.contact_count += 1
    deviation.last_contact_us = start_us
    if deviation.contact_count == 1:
        return
    mean: cython.float = deviation.interval_seconds
    if mean / MAX_INTERVAL_RATIO <= interval <= mean * MAX_INTERVAL_RATIO:
        deviation.steady_count += 1
        deviation.steady_credit = min(deviation.steady_credit + 1, MAX_STEADY_CREDIT)
        deviation.steady_seconds += interval
        deviation.interval_seconds += (interval - mean) / min(deviation.steady_count, 32)
    elif deviation.steady_credit >= 2:
        deviation.steady_credit -= 2
    else:
        deviation.steady_count, deviation.steady_credit = 1, 0
        deviation.interval_seconds = deviation.steady_seconds = interval


@cython.cfunc
@cython.exceptval(check=False)
def add_sample(deviation: cython.pointer[Deviation], observation: cython.pointer[Observation]) -> cython.void:
    inputs, stats = cython.address(observation.inputs[0]), cython.address(observation.record.stats)
    if observation.distance >= deviation.max_distance:
        deviation.max_distance = observation.distance
        memcpy(deviation.worst_inputs, inputs, CONNECTION_INPUT_COUNT)
    if observation.distance < NEW_PEER_DISTANCE:  # with a known peer, every record here is more distant
        deviation.familiar_count += 1
    else:
        deviation.unusual_count += 1
        deviation.unusual_weight += 1
        if stats.message_count:
            deviation.max_open_seconds = max(deviation.max_open_seconds, stats.duration / SECOND_US)
            # One pause may be the idle time before the connection was closed.
            max_pause: cython.float = get_max_pause(stats)
            if max_pause >= SECOND_US and stats.message_count >= MIN_DIALOGUE_MESSAGES:
                seconds: cython.float = (stats.duration - max_pause) / SECOND_US
                deviation.max_dialogue_seconds = max(deviation.max_dialogue_seconds, seconds)
    for i in range(deviation.sample_count):
        if is_near(inputs, cython.address(deviation.samples[i * CONNECTION_INPUT_COUNT])):
            return
    if (deviation.sample_count + 1) * CONNECTION_INPUT_COUNT <= SAMPLE_BYTES:
        sample = cython.address(deviation.samples[deviation.sample_count * CONNECTION_INPUT_COUNT])
        memcpy(sample, inputs, CONNECTION_INPUT_COUNT)
        deviation.sample_count += 1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def get_max_pause(stats: cython.pointer[cython.const[ConnectionStats]]) -> cython.float:
    """Return the longest time before a message, in microseconds."""
    pause: cython.float = max(stats.client.max_response_time, stats.server.max_response_time)
    return pause
