"""IP protocol scans: one source tries many IP protocol numbers on one host."""

import cython
from cython.cimports.flowwarden.detectors.core.decaying_counters import DecayingCounters
from cython.cimports.flowwarden.detectors.core.probe_tracker import ProbeTracker
from cython.cimports.flowwarden.detectors.core.threshold_detector import ThresholdDetector
from cython.cimports.flowwarden.schema.records import TCP, UDP, ConnectionEvent, Probe

from flowwarden.containers.key_masks import BY_HOST_PAIR_ANY_PROTOCOL
from flowwarden.detectors.core.probe_tracker import SCAN_TIME_CONSTANT_SECONDS
from flowwarden.schema.families import Severity
from flowwarden.schema.signatures import GroupBy, Signature

PROTOCOL_SCAN = Signature(
    id_offset=5,
    title="IP protocol scan",
    family="scan",
    severity=Severity.LOW,
    group_by=GroupBy.SOURCE,
    count_label="IP protocols probed",
)

PROTOCOL_COUNT = 12
MIN_IDLE_SECONDS = cython.declare(cython.float, SCAN_TIME_CONSTANT_SECONDS)


@cython.final
@cython.cclass
class ProtocolScanDetector(ThresholdDetector):
    signatures = (PROTOCOL_SCAN,)
    protocols: DecayingCounters

    def __init__(self, table_capacity: int, probes: ProbeTracker) -> None:
        super().__init__(probes)
        self.protocols = self.create_counters(
            PROTOCOL_SCAN,
            BY_HOST_PAIR_ANY_PROTOCOL,
            PROTOCOL_COUNT,
            SCAN_TIME_CONSTANT_SECONDS,
            table_capacity // 4,
        )

    @cython.cfunc
    def record_failure(
        self, event: cython.pointer[ConnectionEvent], probe: cython.pointer[Probe]
    ) -> cython.void:
        if probe.idle_seconds >= MIN_IDLE_SECONDS and event.key.protocol not in (TCP, UDP):
            self.protocols.increment_counter(event, 1)
