"""The base class of the detectors that count connection events."""

from typing import Any, ClassVar

import cython
from cython.cimports.flowwarden.detectors.core.decaying_counters import DecayingCounters
from cython.cimports.flowwarden.schema.records import ConnectionEvent, Probe

from flowwarden.containers.key_masks import KeyMask
from flowwarden.schema.events import EventBatch
from flowwarden.schema.findings import Finding
from flowwarden.schema.signatures import Signature
from flowwarden.site.allowlist import FAMILY_BITS


@cython.cclass
class ThresholdDetector:
    """The probe tracker calls the `record_*` methods for each event, and returns the counters' findings."""

    signatures: ClassVar[tuple[Signature, ...]]
    """All of one family."""
    is_sheddable = False

    def __init__(self, probes: Any) -> None:
        self.findings, self.tables = probes.add_subscriber(self), list[DecayingCounters]()
        self.family_bit = FAMILY_BITS[self.signatures[0].family]

    def create_counters(
        self,
        signature: Signature,
        key_mask: KeyMask,
        threshold: float,
        time_constant_seconds: float,
        capacity: int,
    ) -> DecayingCounters:
        table = DecayingCounters(
            signature, key_mask, threshold, time_constant_seconds, capacity, self.findings
        )
        self.tables.append(table)
        return table

    def configure(self, context: Any) -> None:
        pass

    def process_batch(self, batch: EventBatch) -> list[Finding]:
        return []

    def flush_findings(self, now_us: int) -> list[Finding]:
        return []

    def get_counters(self) -> dict[str, int]:
        return {}

    def count_evictions(self) -> int:
        return sum([table.eviction_count for table in self.tables])

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_flood_traffic(self, event: cython.pointer[ConnectionEvent]) -> cython.bint:
        """Called before `record_failure`. If any detector returns true, the event is not a probe."""
        return False

    @cython.cfunc
    def record_success(self, event: cython.pointer[ConnectionEvent]) -> cython.void:
        pass

    @cython.cfunc
    def record_failure(
        self, event: cython.pointer[ConnectionEvent], probe: cython.pointer[Probe]
    ) -> cython.void:
        pass

    @cython.cfunc
    def record_stall(self, event: cython.pointer[ConnectionEvent]) -> cython.void:
        pass

    @cython.cfunc
    def report_pending(self, now: cython.longlong) -> cython.void:
        table: DecayingCounters
        for table in self.tables:
            table.report_pending(now)
