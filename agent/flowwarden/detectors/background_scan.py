"""Summarize the Internet's background scanning, which reaches every public address."""

import cython
from cython.cimports.flowwarden.detectors.core.decaying_counters import DecayingCounters
from cython.cimports.flowwarden.detectors.core.probe_tracker import ProbeTracker
from cython.cimports.flowwarden.detectors.core.threshold_detector import ThresholdDetector
from cython.cimports.flowwarden.schema.records import FAILED, SECOND_US, ConnectionEvent, FlowKey, Probe

from flowwarden.containers.key_masks import BY_PROTOCOL
from flowwarden.schema.families import Severity
from flowwarden.schema.signatures import GroupBy, Signature

BACKGROUND_SCAN_SUMMARY = Signature(
    id_offset=4,
    title="Digest of background probing",
    family="scan",
    severity=Severity.INFO,
    group_by=GroupBy.NONE,
    count_label="probes from outside",
    is_summary=True,
    is_multi_source=True,
)

SERVICE_COUNT = 30
TIME_CONSTANT_SECONDS = 6 * 3600
MIN_IDLE_SECONDS = cython.declare(cython.float, 3600)
MIN_PROBE_INTERVAL_US = cython.declare(cython.longlong, SECOND_US // 4)


@cython.final
@cython.cclass
class BackgroundScanDetector(ThresholdDetector):
    """Background scanning is slow and hits many ports. A flood is faster, and stale peers try one port."""

    signatures = (BACKGROUND_SCAN_SUMMARY,)
    services: DecayingCounters
    probes: ProbeTracker

    def __init__(self, table_capacity: int, probes: ProbeTracker) -> None:
        super().__init__(probes)
        self.services = self.create_counters(
            BACKGROUND_SCAN_SUMMARY, BY_PROTOCOL, SERVICE_COUNT, TIME_CONSTANT_SECONDS, 1
        )
        self.probes = probes

    @cython.cfunc
    def record_failure(
        self, event: cython.pointer[ConnectionEvent], probe: cython.pointer[Probe]
    ) -> cython.void:
        is_new: cython.bint = probe.idle_seconds >= MIN_IDLE_SECONDS and event.event_type == FAILED
        if is_new and probe.is_external and event.saw_syn and not probe.is_port_scan:
            service: FlowKey = event.key
            service.source.high = service.source.low = 0
            idle_seconds = self.probes.record_attempt(cython.address(service), event.time)
            counter = self.services.get_or_insert(event)
            is_slow: cython.bint = event.time - counter.last_seen >= MIN_PROBE_INTERVAL_US
            self.services.add_event(counter, event, idle_seconds >= MIN_IDLE_SECONDS and is_slow, 1)
