"""The findings that a device's history can give."""

from msgspec.structs import replace

from flowwarden.common.time_units import SECOND_US
from flowwarden.schema.families import Severity
from flowwarden.schema.signatures import GroupBy, Signature
from flowwarden.site.baselines.records import REPORT_TIMEOUT_SECONDS

DETECTOR_LABEL = "device baseline"

BEACON = Signature(
    id_offset=80,
    title="Regular contacts that are new for this device",
    family="beacon",
    severity=Severity.LOW,
    group_by=GroupBy.DESTINATION,
    count_label="connection records",
    detector_label=DETECTOR_LABEL,
    idle_timeout_us=REPORT_TIMEOUT_SECONDS * SECOND_US,
    alerts_per_destination=True,
)
UPLOAD = replace(BEACON, id_offset=81, title="Upload that is unusual for this device", family="exfiltration")
UNUSUAL_TRAFFIC = replace(
    BEACON, id_offset=82, title="Traffic that is unusual for this device, for review", family="unknown"
)
SIGNATURES: tuple[Signature, ...] = (BEACON, UPLOAD, UNUSUAL_TRAFFIC)
