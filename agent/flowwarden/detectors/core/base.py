"""The interface that every detector implements."""

from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar, NamedTuple, Protocol

from flowwarden.bundles.loader import Bundle
from flowwarden.detectors.core.probe_tracker import ProbeTracker
from flowwarden.models.hybrid import HybridModel
from flowwarden.models.spec import ModelName
from flowwarden.schema.events import EventBatch
from flowwarden.schema.findings import Finding
from flowwarden.schema.signatures import Signature
from flowwarden.site.allowlist import Allowlist
from flowwarden.site.network_set import NetworkSet
from flowwarden.site.state import SiteState


class DetectorContext(NamedTuple):
    """What can change while the sensor runs."""

    home_networks: NetworkSet
    allowlist: Allowlist
    models: Mapping[ModelName, HybridModel]
    """The bundle's models, with the site's calibration."""
    bundle: Bundle
    site: SiteState
    list_open_incidents: Callable[[], Iterable[Finding]]
    """Returns the first finding of each open incident."""


class Detector(Protocol):
    """A detector does no I/O and reads no clock, and its memory is bounded by `table_capacity`."""

    signatures: ClassVar[tuple[Signature, ...]]
    is_sheddable: ClassVar[bool]
    """Whether an overloaded daemon may skip its batches."""

    def __init__(self, table_capacity: int, probes: ProbeTracker) -> None: ...

    def configure(self, context: DetectorContext) -> None:
        """Called before the first batch, and after each reload. It must keep the detector's state."""

    def process_batch(self, batch: EventBatch) -> list[Finding]:
        """Also called with empty batches, as time passes."""

    def flush_findings(self, now_us: int) -> list[Finding]:
        """Return the findings that are still buffered at the end of the input."""

    def get_counters(self) -> Mapping[str, int]:
        """Return running totals for `stats.flowwarden`, under their public names."""
