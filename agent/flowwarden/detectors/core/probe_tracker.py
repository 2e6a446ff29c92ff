"""The state that scan and flood detectors share: which failed connections are probes.

A port scan is not a flood, and the sources of a spoofed flood are not scanners. Each decision depends on
the other detector's counters at that moment, so all subscribers see one event before any sees the next.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.flowwarden.containers.lru_index import LruIndex
from cython.cimports.flowwarden.detectors.core.threshold_detector import ThresholdDetector
from cython.cimports.flowwarden.schema.records import (
    ACCEPTED,
    EMPTY_CONNECTION,
    FAILED,
    SECOND_US,
    STALL_CONTINUED,
    STALL_ENDED,
    STALL_STARTED,
    TCP,
    UDP,
    ConnectionEvent,
    ConnectionEventView,
    FlowKey,
    Probe,
)
from cython.cimports.flowwarden.site.allowlist import Allowlist
from cython.cimports.flowwarden.site.network_set import NetworkSet

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.containers.key_masks import BY_HOST_PAIR, BY_SOURCE_AND_PORT, BY_SOURCE_AND_SERVICE
from flowwarden.schema.findings import Finding

SCAN_TIME_CONSTANT_SECONDS = 1800
MAX_CLAIMED_SWEEPS = 256
CLAIM_TIMEOUT_US = cython.declare(cython.longlong, 1800 * SECOND_US)  # as long as an idle incident is open
# A scanner tries a port a few times in a row. More attempts than that are retries or a flood.
MAX_PROBE_ATTEMPTS = cython.declare(cython.int, 4)
RETRY_WINDOW_SECONDS = cython.declare(cython.float, 10)
MAX_PROBE_PACKETS = cython.declare(cython.int, 4)
MAX_UDP_PROBE_BYTES = cython.declare(cython.int, 400)
KNOWN_PEER_TIMEOUT_US = cython.declare(cython.longlong, cython.cast(cython.longlong, 6 * 3600) * SECOND_US)
REPORT_CHECK_INTERVAL_US = cython.declare(cython.longlong, SECOND_US // 4)
MAX_REPORT_DELAY_US = cython.declare(cython.longlong, 10 * SECOND_US)


@cython.final
@cython.cclass
class ProbeTracker:
    def __init__(self, table_capacity: int) -> None:
        self.subscribers, self.findings = list[ThresholdDetector](), list[Finding]()
        self.home_networks, self.allowlist = NetworkSet([]), Allowlist([], [])
        self.next_report_time = self.allowlisted_count = 0
        capacity = 4 * table_capacity
        self.attempts = LruIndex(capacity, BY_SOURCE_AND_SERVICE)
        self.attempt_counts, self.attempt_times = allocate_lazy_zeros((2, capacity + 1), np.longlong)
        self.peers = LruIndex(table_capacity, BY_HOST_PAIR)
        self.success_times = allocate_lazy_zeros(table_capacity + 1, np.longlong)
        self.sweeps = LruIndex(MAX_CLAIMED_SWEEPS, BY_SOURCE_AND_PORT)
        self.sweep_families, self.sweep_times = allocate_lazy_zeros((2, MAX_CLAIMED_SWEEPS + 1), np.longlong)

    def add_subscriber(self, detector: ThresholdDetector) -> list[Finding]:
        """Return the list to which `detector` appends its findings. Subscribers are called in order."""
        self.subscribers.append(detector)
        return self.findings

    def configure(self, home_networks: NetworkSet, allowlist: Allowlist) -> None:
        self.home_networks, self.allowlist = home_networks, allowlist

    def dispatch_events(self, events: ConnectionEventView, watermark_us: int) -> list[Finding]:
        """Return the subscribers' findings, in the order of the events."""
        detector: ThresholdDetector
        for i in range(len(events)):
            event = cython.address(events[i])
            if event.time >= self.next_report_time:
                self.report_pending(event.time)
            subscribers = self.select_subscribers(event)
            if event.event_type == ACCEPTED:
                self.success_times[self.peers.get_or_insert(cython.address(event.key))] = event.time
                for index in range(len(subscribers)):
                    get_subscriber(subscribers, index).record_success(event)
            elif event.event_type in (STALL_STARTED, STALL_CONTINUED, STALL_ENDED):
                for detector in subscribers:
                    detector.record_stall(event)
            elif not event.is_broadcast:  # which expects no response
                self.dispatch_failure(event, subscribers)
        return self._take_findings(watermark_us)

    def flush_findings(self, now_us: int) -> list[Finding]:
        return self._take_findings(now_us + MAX_REPORT_DELAY_US)

    def get_counters(self) -> dict[str, int]:
        return {
            "events_allowlisted": self.allowlisted_count,
            "counters_evicted": sum([detector.count_evictions() for detector in self.subscribers]),
        }

    def _take_findings(self, now_us: int) -> list[Finding]:
        self.report_pending(now_us)
        findings = self.findings.copy()
        self.findings.clear()
        return findings

    @cython.cfunc
    def select_subscribers(self, event: cython.pointer[ConnectionEvent]) -> list[ThresholdDetector]:
        """Return the subscribers for whose family the allowlist does not match `event`."""
        allowed_families = self.allowlist.get_allowed_families(cython.address(event.key))
        # A stall that started before a reload must still end.
        if not allowed_families or event.event_type == STALL_ENDED:
            return self.subscribers
        self.allowlisted_count += 1
        detector: ThresholdDetector
        subscribers = []
        for detector in self.subscribers:
            if not detector.family_bit & allowed_families:
                subscribers.append(detector)
        return subscribers

    @cython.cfunc
    def report_pending(self, now: cython.longlong) -> cython.void:
        self.next_report_time = now + REPORT_CHECK_INTERVAL_US
        detector: ThresholdDetector
        for detector in self.subscribers:
            detector.report_pending(now)

    @cython.cfunc
    def dispatch_failure(
        self, event: cython.pointer[ConnectionEvent], subscribers: list[ThresholdDetector]
    ) -> cython.void:
        probe = Probe(
            is_candidate=is_probe_sized(event),
            is_external=False,
            is_retry=False,
            is_port_scan=False,
            idle_seconds=0,
        )
        if event.event_type == EMPTY_CONNECTION:  # what a connect scan finds open does not make a peer known
            self.success_times[self.peers.find_slot(cython.address(event.key))] = 0
        else:
            for index in range(len(subscribers)):
                if get_subscriber(subscribers, index).is_flood_traffic(event):
                    probe.is_candidate = False
        if probe.is_candidate and subscribers:
            probe.idle_seconds = self.record_attempt(cython.address(event.key), event.time)
            probe.is_retry = self.last_attempt_count > MAX_PROBE_ATTEMPTS
            probe.is_external = not self.home_networks.contains_address(cython.address(event.key.source))
        for index in range(len(subscribers)):
            get_subscriber(subscribers, index).record_failure(event, cython.address(probe))

    @cython.cfunc
    @cython.exceptval(-1, check=True)
    def record_attempt(self, key: cython.pointer[FlowKey], now: cython.longlong) -> cython.float:
        """Return the seconds since the source's previous attempt on this service, or a billion if none."""
        slot = self.attempts.get_or_insert(key)
        gap: cython.float = 1e9 if self.attempts.was_inserted else (now - self.attempt_times[slot]) / 1e6
        is_retry: cython.bint = gap <= RETRY_WINDOW_SECONDS
        self.last_attempt_count = self.attempt_counts[slot] = self.attempt_counts[slot] + 1 if is_retry else 1
        self.attempt_times[slot] = now
        return gap

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def get_attempt_time(self, key: cython.pointer[FlowKey]) -> cython.longlong:
        """Return the time of the source's latest attempt on this service, or 0."""
        time: cython.longlong = self.attempt_times[self.attempts.find_slot(key)]
        return time

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_known_peer(self, event: cython.pointer[ConnectionEvent]) -> cython.bint:
        """Return whether the source has recently used any service of the destination, by this protocol."""
        success_time = self.success_times[self.peers.find_slot(cython.address(event.key))]
        return bool(success_time and event.time - success_time < KNOWN_PEER_TIMEOUT_US)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def claim_sweep(self, event: cython.pointer[ConnectionEvent], family_bit: cython.uint) -> cython.bint:
        """Return whether this family may report the source's probes of one port. The first to ask may."""
        slot = self.sweeps.get_or_insert(cython.address(event.key))
        if self.sweeps.was_inserted or event.time - self.sweep_times[slot] > CLAIM_TIMEOUT_US:
            self.sweep_families[slot] = family_bit
        if self.sweep_families[slot] != family_bit:
            return False
        self.sweep_times[slot] = event.time
        return True


@cython.cfunc
@cython.inline
def get_subscriber(subscribers: list[Any], index: cython.Py_ssize_t) -> ThresholdDetector:
    """Skip the type check, which `add_subscriber` has made, because it searches the class's bases."""
    return cython.cast(ThresholdDetector, subscribers[index])


@cython.cfunc
@cython.exceptval(check=False)
def is_probe_sized(event: cython.pointer[ConnectionEvent]) -> cython.bint:
    """A probe is a few small packets. Anything larger is a stream, or a connection picked up midstream."""
    if event.event_type not in (FAILED, EMPTY_CONNECTION) or event.packet_count > MAX_PROBE_PACKETS:
        return False
    if event.key.protocol == TCP:
        return bool(event.saw_syn or not event.payload_bytes)
    return bool(event.key.protocol != UDP or event.payload_bytes < MAX_UDP_PROBE_BYTES * event.packet_count)
