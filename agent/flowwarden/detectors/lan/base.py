"""The base class of the detectors that read ARP, neighbour discovery and DHCP."""

from contextlib import suppress
from typing import Any, ClassVar

import cython
from cython.cimports.flowwarden.detectors.lan.host_roles import HostRoles
from cython.cimports.flowwarden.detectors.lan.record_table import RecordTable
from cython.cimports.flowwarden.detectors.lan.throttle import Throttle
from cython.cimports.flowwarden.schema.protocol_events import (
    AddressEvent,
    AddressEventView,
    DhcpEvent,
    DhcpEventView,
    NeighborEvent,
    NeighborEventView,
    RouterEvent,
    RouterEventView,
)
from cython.cimports.flowwarden.schema.records import SECOND_US, Address
from cython.cimports.libc.limits import LLONG_MAX
from msgspec import DecodeError
from msgspec.structs import replace

from flowwarden.common.addresses import join_address
from flowwarden.schema.events import EventBatch
from flowwarden.schema.findings import Finding
from flowwarden.schema.signatures import Signature

MAX_OPEN_GROUPS = 8
"""For each signature. Further attackers share one incident, because forged MACs cost nothing."""


@cython.cclass
class LanDetector:
    """Calls the `process_*` methods in time order, so that results do not depend on batch boundaries.

    `expire_timers` is called once time reaches `deadline`, and must then set the next one.
    """

    signatures: ClassVar[tuple[Signature, ...]]
    name: ClassVar[str]
    """Names its counter, and its entry in `SiteState.detector_state`."""
    is_sheddable = False

    def __init__(self, table_capacity: int) -> None:
        self.roles, self.is_restored = HostRoles(table_capacity), False
        self.deadline: int = LLONG_MAX
        self.findings: list[Finding] = []
        self.tables = [self.roles.hosts]
        self.open_groups: dict[Signature, dict[str, int]] = {signature: {} for signature in self.signatures}

    def create_table(self, capacity: int, record_size: int) -> RecordTable:
        table = RecordTable(capacity, record_size)
        self.tables.append(table)
        return table

    def create_throttle(self) -> Throttle:
        throttle = Throttle(SECOND_US)
        self.tables.append(throttle.entries)
        return throttle

    def configure(self, context: Any) -> None:
        self.roles.home_networks, self.stored_state = context.home_networks, context.site.detector_state

    def restore_state(self, state: bytes) -> None:
        pass

    def store_state(self, state: bytes) -> None:
        self.stored_state[self.name] = state

    def process_batch(self, batch: EventBatch) -> list[Finding]:
        if not self.is_restored:
            self.is_restored = True
            if state := self.stored_state.get(self.name):
                with suppress(DecodeError):  # a damaged state is learned again
                    self.restore_state(state)
        dispatch_events(self, batch.protocol_events)
        if batch.watermark_us >= self.deadline:
            self.expire_timers(batch.watermark_us)
        return self.take_findings()

    def flush_findings(self, now_us: int) -> list[Finding]:
        self.expire_timers(LLONG_MAX)
        return self.take_findings()

    def take_findings(self) -> list[Finding]:
        findings, self.findings = self.findings, []
        return findings

    def add_finding(self, finding: Finding) -> None:
        if group_key := finding.group_key:
            groups, now_us = self.open_groups[finding.signature], finding.last_seen_us
            for expired_key in [key for key, closing_time in groups.items() if closing_time < now_us]:
                del groups[expired_key]
            if group_key in groups or len(groups) < MAX_OPEN_GROUPS:
                groups[group_key] = now_us + finding.signature.idle_timeout_us
            else:
                finding = replace(finding, group_key="overflow")
        self.findings.append(finding)

    def get_counters(self) -> dict[str, int]:
        return {f"{self.name}_records_evicted": sum([table.eviction_count for table in self.tables])}

    @cython.cfunc
    def schedule_timer(self, deadline: cython.longlong) -> cython.void:
        self.deadline = min(self.deadline, deadline)

    @cython.cfunc
    def process_address(self, event: cython.pointer[AddressEvent]) -> cython.void:
        self.roles.record_source(event)

    @cython.cfunc
    def process_neighbor(self, event: cython.pointer[NeighborEvent]) -> cython.void:
        pass

    @cython.cfunc
    def process_router(self, event: cython.pointer[RouterEvent]) -> cython.void:
        pass

    @cython.cfunc
    def process_dhcp(self, event: cython.pointer[DhcpEvent]) -> cython.void:
        pass

    @cython.cfunc
    def expire_timers(self, now: cython.longlong) -> cython.void:
        pass


@cython.cfunc
def dispatch_events(detector: LanDetector, events: Any) -> cython.void:
    # Acquiring a view parses its struct's format, which is slow enough to avoid for an empty array.
    address_count: cython.Py_ssize_t = len(events.addresses)
    neighbor_count: cython.Py_ssize_t = len(events.neighbors)
    router_count: cython.Py_ssize_t = len(events.routers)
    dhcp_count: cython.Py_ssize_t = len(events.dhcp)
    addresses: AddressEventView = events.addresses if address_count else None
    neighbors: NeighborEventView = events.neighbors if neighbor_count else None
    routers: RouterEventView = events.routers if router_count else None
    dhcp: DhcpEventView = events.dhcp if dhcp_count else None
    address_index: cython.Py_ssize_t = 0
    neighbor_index: cython.Py_ssize_t = 0
    router_index: cython.Py_ssize_t = 0
    dhcp_index: cython.Py_ssize_t = 0
    for _ in range(address_count + neighbor_count + router_count + dhcp_count):
        address_time = addresses[address_index].time if address_index < address_count else LLONG_MAX
        neighbor_time = neighbors[neighbor_index].time if neighbor_index < neighbor_count else LLONG_MAX
        router_time = routers[router_index].time if router_index < router_count else LLONG_MAX
        dhcp_time = dhcp[dhcp_index].time if dhcp_index < dhcp_count else LLONG_MAX
        now: cython.longlong = min(address_time, neighbor_time, router_time, dhcp_time)
        if now >= detector.deadline:
            detector.expire_timers(now)
        if address_time == now:
            detector.process_address(cython.address(addresses[address_index]))
            address_index += 1
        elif neighbor_time == now:
            detector.process_neighbor(cython.address(neighbors[neighbor_index]))
            neighbor_index += 1
        elif router_time == now:
            detector.process_router(cython.address(routers[router_index]))
            router_index += 1
        else:
            detector.process_dhcp(cython.address(dhcp[dhcp_index]))
            dhcp_index += 1


@cython.cfunc
def convert_address(address: cython.pointer[cython.const[Address]]) -> Any:
    return join_address(address.high, address.low)
