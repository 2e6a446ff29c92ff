"""A signature describes one kind of finding, and how its findings become incidents."""

from enum import Flag, auto

from msgspec import Struct

from flowwarden.common.time_units import MINUTE_US
from flowwarden.schema.families import Family, Severity


class GroupBy(Flag):
    """The addresses in an incident's key. A signature that is not multi-source always adds the source."""

    NONE = 0
    SOURCE = auto()
    DESTINATION = auto()


class Signature(Struct, frozen=True, kw_only=True):
    id_offset: int
    """Added to `detection.first_signature_id`. It is public, and never changes its meaning."""
    title: str
    family: Family
    severity: Severity
    group_by: GroupBy
    count_label: str
    """What `Finding.event_count` counts, as an alert's reasons name it."""
    detector_label: str = "counts"
    """For `alert.context.detector`, unless a model raised the finding."""
    escalation_count: int | None = None
    """From this many events, an incident is one level more severe."""
    idle_timeout_us: int = 30 * MINUTE_US
    """An incident closes after this long without a finding."""
    is_summary: bool = False
    """It reports background noise, once every `detection.digest_hours`, and is not an attack."""
    is_multi_source: bool = False
    """A finding's source is only one of many."""
    counts_hosts: bool = False
    """Each event is another probed host, as in a sweep."""
    alerts_per_destination: bool = False
    """Each of an incident's first destinations raises an alert at once."""

    @property
    def message(self) -> str:
        return f"FLOWWARDEN {self.title}"
