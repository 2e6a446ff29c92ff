"""Slow denial of service: clients hold many connections to one service open without progress."""

import cython
from cython.cimports.flowwarden.detectors.core.decaying_counters import DecayingCounters
from cython.cimports.flowwarden.detectors.core.probe_tracker import ProbeTracker
from cython.cimports.flowwarden.detectors.core.threshold_detector import ThresholdDetector
from cython.cimports.flowwarden.schema.records import STALL_ENDED, STALL_STARTED, ConnectionEvent
from msgspec.structs import replace

from flowwarden.containers.key_masks import BY_SERVICE, BY_SOURCE_AND_SERVICE
from flowwarden.schema.families import Severity
from flowwarden.schema.signatures import GroupBy, Signature

SLOW_CONNECTIONS = Signature(
    id_offset=20,
    title="Connections held open",
    family="slow-dos",
    severity=Severity.MEDIUM,
    group_by=GroupBy.DESTINATION,
    count_label="connections held without progress",
    escalation_count=500,
)
DISTRIBUTED_SLOW_CONNECTIONS = replace(
    SLOW_CONNECTIONS, id_offset=21, title="Connections held open by many sources", is_multi_source=True
)

STALLED_CONNECTION_COUNT = 29.5  # 30, with a margin for rounding
# Only a source's 2nd to 25th stalled connections count towards a distributed attack. One may be a telemetry
# stream, and one source must not suffice. Unused connections, such as a browser's, do not count at all.
MAX_CONNECTIONS_PER_SOURCE = cython.declare(cython.float, 25.5)
MIN_DISTRIBUTED_STALL_PERCENT = cython.declare(cython.int, 50)
_NO_DECAY_SECONDS = 1e9
MAX_EMPTY_VALUE = cython.declare(cython.double, 0.1)


@cython.final
@cython.cclass
class SlowDosDetector(ThresholdDetector):
    """Each counter is a gauge: the summed weight of the connections that are stalled now."""

    signatures = (SLOW_CONNECTIONS, DISTRIBUTED_SLOW_CONNECTIONS)
    clients: DecayingCounters
    services: DecayingCounters
    stall_counts: DecayingCounters

    def __init__(self, table_capacity: int, probes: ProbeTracker) -> None:
        super().__init__(probes)
        self.clients = self.create_counters(
            SLOW_CONNECTIONS,
            BY_SOURCE_AND_SERVICE,
            STALLED_CONNECTION_COUNT,
            _NO_DECAY_SECONDS,
            table_capacity,
        )
        self.services = self.create_counters(
            DISTRIBUTED_SLOW_CONNECTIONS,
            BY_SERVICE,
            STALLED_CONNECTION_COUNT,
            _NO_DECAY_SECONDS,
            table_capacity // 4,
        )
        self.stall_counts = self.create_counters(
            SLOW_CONNECTIONS, BY_SOURCE_AND_SERVICE, float("inf"), _NO_DECAY_SECONDS, table_capacity
        )

    @cython.cfunc
    def record_stall(self, event: cython.pointer[ConnectionEvent]) -> cython.void:
        weight: cython.float = event.stall_percent / 100.0
        if event.stall_percent >= MIN_DISTRIBUTED_STALL_PERCENT:
            self.update_service(event, weight)
        if event.event_type == STALL_ENDED:
            self.clients.decrement_counter(event, weight, 0)
            return
        client = self.clients.get_or_insert(event)
        is_new: cython.bint = event.event_type == STALL_STARTED
        if not is_new and client.value < weight:
            return  # the counter was evicted since this stall started
        if client.value < MAX_EMPTY_VALUE:
            client.event_count = client.packet_count = 0
        self.clients.add_event(client, event, weight if is_new else 0, is_new)

    @cython.cfunc
    def update_service(self, event: cython.pointer[ConnectionEvent], weight: cython.float) -> cython.void:
        count = self.stall_counts.get_or_insert(event)
        is_new: cython.bint = event.event_type == STALL_STARTED
        count.value += is_new
        is_counted: cython.bint = 1.5 < count.value < MAX_CONNECTIONS_PER_SOURCE
        if event.event_type == STALL_ENDED:
            count.value = max(count.value - 1, 0)
            self.services.decrement_counter(event, weight if is_counted else 0, 0)
        elif is_counted:
            service = self.services.get_or_insert(event)
            service.source_count += is_new and count.value < 2.5
            self.services.add_event(service, event, weight if is_new else 0, is_new)
