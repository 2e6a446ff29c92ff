"""Host sweeps: one source fails on one port of many hosts, or its pings to them go unanswered."""

from typing import Any

import cython
from cython.cimports.flowwarden.detectors.core.decaying_counters import DecayingCounters
from cython.cimports.flowwarden.detectors.core.probe_tracker import ProbeTracker
from cython.cimports.flowwarden.detectors.core.threshold_detector import ThresholdDetector
from cython.cimports.flowwarden.schema.records import (
    FAILED,
    ICMP,
    ICMP6,
    SECOND_US,
    STATE_HALF_OPEN,
    STATE_REJECTED,
    TCP,
    UDP,
    ConnectionEvent,
    ConnectionEventView,
    Probe,
)
from cython.cimports.flowwarden.site.inventory.device_index import DeviceIndex
from cython.cimports.flowwarden.site.network_set import NetworkSet
from msgspec.structs import replace

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.containers.key_masks import BY_SOURCE_AND_PORT, BY_SOURCE_AND_SUBNET_PORT
from flowwarden.detectors.core.probe_tracker import SCAN_TIME_CONSTANT_SECONDS
from flowwarden.schema.families import Severity
from flowwarden.schema.records import CONNECTION_EVENT
from flowwarden.schema.signatures import GroupBy, Signature
from flowwarden.site.home_networks import PRIVATE_NETWORKS

SUBNET_SWEEP = Signature(
    id_offset=2,
    title="Host sweep",
    family="scan",
    severity=Severity.LOW,
    group_by=GroupBy.SOURCE,
    count_label="neighbouring hosts probed",
    escalation_count=1000,
    counts_hosts=True,
)
WIDE_SWEEP = replace(
    SUBNET_SWEEP, id_offset=3, title="Sweep across networks", count_label="scattered hosts probed"
)

SUBNET_HOST_COUNT = 20
WIDE_HOST_COUNT = 150
# Busy benign hosts also fail often, but they succeed too.
SUBNET_SUCCESS_CREDIT = cython.declare(cython.float, 0.5)
WIDE_SUCCESS_CREDIT = cython.declare(cython.float, 10)
# Trying a host again within this time is polling.
MIN_IDLE_SECONDS = cython.declare(cython.float, 6 * 3600)
# A host that responds exists, so the source may be monitoring it. Such a probe is counted after a delay,
# unless the source has then tried it again or used another of its services.
RESPONSIVE_HOST_DELAY_US = cython.declare(cython.longlong, 6 * SECOND_US)
MIN_POLL_INTERVAL_US = cython.declare(cython.longlong, 3 * SECOND_US // 2)
_MAX_DELAYED_PROBES = 1024
HALF_OPEN_WEIGHT = cython.declare(cython.float, 0.25)  # the port is open, as for a health check
# A device that cannot reach its vendor tries one address of the pool at a time, and waits for a timeout.
MIN_RETRY_INTERVAL_US = cython.declare(cython.longlong, 3 * SECOND_US)
POOL_RETRY_WEIGHT = cython.declare(cython.float, 0.125)
# While the uplink is down, every client fails on DNS, HTTP, NTP and HTTPS to one host after another.
SUBNET_UPLINK_WEIGHT = cython.declare(cython.float, 0.25)
WIDE_UPLINK_WEIGHT = cython.declare(cython.float, 0.1)


@cython.final
@cython.cclass
class HostSweepDetector(ThresholdDetector):
    signatures = (SUBNET_SWEEP, WIDE_SWEEP)
    subnet_hosts: DecayingCounters
    all_hosts: DecayingCounters
    probes: ProbeTracker
    private_networks: NetworkSet
    devices: DeviceIndex
    delayed_probes: ConnectionEventView
    """A ring buffer."""
    read_count: cython.longlong
    write_count: cython.longlong

    def __init__(self, table_capacity: int, probes: ProbeTracker) -> None:
        super().__init__(probes)
        self.subnet_hosts = self.create_counters(
            SUBNET_SWEEP,
            BY_SOURCE_AND_SUBNET_PORT,
            SUBNET_HOST_COUNT,
            SCAN_TIME_CONSTANT_SECONDS,
            table_capacity,
        )
        self.all_hosts = self.create_counters(
            WIDE_SWEEP, BY_SOURCE_AND_PORT, WIDE_HOST_COUNT, SCAN_TIME_CONSTANT_SECONDS, table_capacity
        )
        self.probes, self.private_networks = probes, NetworkSet(PRIVATE_NETWORKS)
        self.delayed_probes = allocate_lazy_zeros(_MAX_DELAYED_PROBES, CONNECTION_EVENT)

    def configure(self, context: Any) -> None:
        self.devices = context.site.inventory.index

    @cython.cfunc
    def record_success(self, event: cython.pointer[ConnectionEvent]) -> cython.void:
        self.all_hosts.decrement_counter(event, WIDE_SUCCESS_CREDIT, 0)
        self.subnet_hosts.decrement_counter(event, SUBNET_SUCCESS_CREDIT, 0)

    @cython.cfunc
    def record_failure(
        self, event: cython.pointer[ConnectionEvent], probe: cython.pointer[Probe]
    ) -> cython.void:
        if probe.idle_seconds < MIN_IDLE_SECONDS or event.event_type != FAILED or event.is_unconfirmed:
            return
        destination = cython.address(event.key.destination)
        if event.key.protocol not in (TCP, UDP, ICMP, ICMP6) or (
            probe.is_external
            and self.probes.home_networks.contains_address(destination)
            and not self.private_networks.contains_address(destination)  # public ranges are swept constantly
        ):
            return
        if event.key.protocol in (ICMP, ICMP6) and self.devices.find_slot(destination) >= 0:
            return  # the device exists, so its reply was filtered or not captured; answered pings count 0 too
        if event.state not in (STATE_REJECTED, STATE_HALF_OPEN):
            self.count_probe(event)
            return
        if self.write_count - self.read_count == len(self.delayed_probes):
            self.count_delayed_probe()
        self.delayed_probes[self.write_count % len(self.delayed_probes)] = event[0]
        self.write_count += 1

    @cython.cfunc
    def report_pending(self, now: cython.longlong) -> cython.void:
        while self.read_count < self.write_count:
            if (
                now
                < self.delayed_probes[self.read_count % len(self.delayed_probes)].time
                + RESPONSIVE_HOST_DELAY_US
            ):
                break
            self.count_delayed_probe()
        ThresholdDetector.report_pending(self, now)

    @cython.cfunc
    def count_delayed_probe(self) -> cython.void:
        event = cython.address(self.delayed_probes[self.read_count % len(self.delayed_probes)])
        self.read_count += 1
        if self.probes.get_attempt_time(cython.address(event.key)) - event.time < MIN_POLL_INTERVAL_US:
            self.count_probe(event)

    @cython.cfunc
    def count_probe(self, event: cython.pointer[ConnectionEvent]) -> cython.void:
        if self.probes.is_known_peer(event):
            return
        subnet = self.subnet_hosts.get_or_insert(event)
        wide_weight: cython.float = HALF_OPEN_WEIGHT if event.state == STATE_HALF_OPEN else 1
        subnet_weight: cython.float = wide_weight
        home_networks = self.probes.home_networks
        if not home_networks.contains_address(cython.address(event.key.destination)):
            if event.key.destination_port in (53, 80, 123, 443):
                subnet_weight, wide_weight = SUBNET_UPLINK_WEIGHT, WIDE_UPLINK_WEIGHT
            is_slow: cython.bint = subnet.last_seen and event.time - subnet.last_seen >= MIN_RETRY_INTERVAL_US
            if is_slow and home_networks.contains_address(cython.address(event.key.source)):
                subnet_weight = POOL_RETRY_WEIGHT
        self.subnet_hosts.add_event(subnet, event, subnet_weight, 1)
        wide = self.all_hosts.get_or_insert(event)
        is_exceeded: cython.bint = wide.value + wide_weight >= self.all_hosts.threshold
        if not is_exceeded or self.probes.claim_sweep(event, self.family_bit):
            self.all_hosts.add_event(wide, event, wide_weight, 1)
