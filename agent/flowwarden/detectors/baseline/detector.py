"""Judge each device against its own baseline (docs/baselines.md)."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from flowwarden.common.time_units import SECOND_US
from flowwarden.detectors.baseline.anomaly import compute_distance
from flowwarden.detectors.baseline.deviations import DeviationTable
from flowwarden.detectors.baseline.observations import Observer
from flowwarden.detectors.baseline.record_filter import RecordFilter
from flowwarden.detectors.baseline.reviewer import Reviewer
from flowwarden.detectors.baseline.signatures import SIGNATURES
from flowwarden.detectors.core.base import DetectorContext
from flowwarden.detectors.core.probe_tracker import ProbeTracker
from flowwarden.schema.arrays import PackedInputs
from flowwarden.schema.events import EventBatch
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Finding
from flowwarden.schema.signatures import GroupBy, Signature

_MIN_DEVIATIONS, _MAX_DEVIATIONS = 256, 2048
_INCIDENT_POLL_INTERVAL_US = 10 * SECOND_US


class BaselineDetector:
    signatures: ClassVar[tuple[Signature, ...]] = SIGNATURES
    is_sheddable: ClassVar[bool] = False

    def __init__(self, table_capacity: int, probes: ProbeTracker) -> None:
        self._capacity = min(max(table_capacity, _MIN_DEVIATIONS), _MAX_DEVIATIONS)
        self._is_configured = False
        self._next_poll_us = 0

    def configure(self, context: DetectorContext) -> None:
        if not self._is_configured:  # the site is the same in every context
            self._is_configured, self._arrays = True, context.site.baselines.arrays
            self._deviations = DeviationTable(self._capacity, self._arrays, self._review_deviation)
            self._observer = Observer(context.site.domains, context.home_networks)
            self._filter = RecordFilter(
                context.site, self._observer, self._deviations, self._compute_distance
            )
            self._reviewer = Reviewer(self._deviations, context)
        self._context = self._reviewer.context = context
        self._observer.home_networks = context.home_networks

    def process_batch(self, batch: EventBatch) -> list[Finding]:
        now_us = batch.watermark_us
        if now_us >= self._next_poll_us:
            self._next_poll_us = now_us + _INCIDENT_POLL_INTERVAL_US
            self._block_open_incidents()
        self._filter.process_records(
            batch.connection_records, self._context.site.get_wall_time(now_us) - now_us
        )
        self._deviations.expire_timers(now_us)
        return self._reviewer.take_findings()

    def flush_findings(self, now_us: int) -> list[Finding]:
        for row in self._deviations.take_pending_rows():
            self._reviewer.review_deviation(row, now_us, is_last_review=True)
        return self._reviewer.take_findings()

    def get_counters(self) -> Mapping[str, int]:
        return {
            "baseline_records_scored": self._filter.scored_count,
            "deviations_evicted": self._deviations.eviction_count,
        }

    def _review_deviation(self, row: int, now_us: int) -> bool:
        return self._reviewer.review_deviation(row, now_us)

    def _compute_distance(self, slot: int, inputs: PackedInputs) -> float:
        return compute_distance(self._context.bundle.encoder, self._arrays.get_exemplars(slot), inputs)

    def _block_open_incidents(self) -> None:
        """Keep the traffic of the other detectors' incidents out of the baselines of both ends."""
        findings = filter(self._is_blocking, self._context.list_open_incidents())
        self._arrays.replace_blocked_keys({key for each in findings for key in self._iterate_keys(each)})

    def _is_blocking(self, finding: Finding) -> bool:
        signature = finding.signature
        if signature in SIGNATURES or signature.is_summary or signature.severity == Severity.INFO:
            return False
        # A link-layer attack has no connections, and its addresses may be the victim's.
        return not (finding.source_mac or self._context.allowlist.matches_finding(finding))

    def _iterate_keys(self, finding: Finding) -> Iterator[tuple[int, int]]:
        """An incident that can have many peers, such as a sweep, also blocks its service."""
        site, signature, endpoints = self._context.site, finding.signature, finding.endpoints
        for is_server, address in enumerate((endpoints.source, endpoints.destination)):
            if (device := site.inventory.find_device(address)) and (
                slot := site.baselines.find_slot(device.id)
            ):
                peer_key, service_key = self._filter.compute_keys(endpoints, is_server)
                yield slot, peer_key
                if signature.is_multi_source or GroupBy.DESTINATION not in signature.group_by:
                    yield slot, service_key
