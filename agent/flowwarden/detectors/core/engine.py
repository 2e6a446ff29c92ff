"""Run a set of detectors on each batch."""

from collections.abc import Iterable

from flowwarden.detectors.core.base import Detector, DetectorContext
from flowwarden.detectors.core.probe_tracker import ProbeTracker
from flowwarden.schema.events import EventBatch
from flowwarden.schema.findings import Finding


class DetectorEngine:
    def __init__(self, detector_classes: Iterable[type[Detector]], table_capacity: int) -> None:
        self._probes = ProbeTracker(table_capacity)
        self._detectors = [cls(table_capacity, self._probes) for cls in detector_classes]
        self._shed_flow_count = 0
        self.signatures = [signature for detector in self._detectors for signature in detector.signatures]

    def configure(self, context: DetectorContext) -> None:
        self._allowlist = context.allowlist
        self._probes.configure(context.home_networks, context.allowlist)
        for detector in self._detectors:
            detector.configure(context)

    def process_batch(self, batch: EventBatch, is_overloaded: bool = False) -> list[Finding]:
        findings = self._probes.dispatch_events(batch.connection_events, batch.watermark_us)
        flows, events, records = map(self._allowlist.remove_allowed, batch[:3])
        batch = batch._replace(flows=flows, connection_events=events, connection_records=records)
        for detector in self._detectors:
            if not (is_overloaded and detector.is_sheddable):
                findings += detector.process_batch(batch)
        if is_overloaded:
            self._shed_flow_count += len(batch.flows)
        return findings

    def flush_findings(self, now_us: int) -> list[Finding]:
        findings = self._probes.flush_findings(now_us)
        for detector in self._detectors:
            findings += detector.flush_findings(now_us)
        return findings

    def get_counters(self) -> dict[str, int]:
        counters = {name: value for each in self._detectors for name, value in each.get_counters().items()}
        return counters | {"flows_shed": self._shed_flow_count} | self._probes.get_counters()
