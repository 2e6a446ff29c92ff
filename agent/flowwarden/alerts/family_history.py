"""Which kinds of incident each local device has caused within the last day."""

import msgspec

from flowwarden.common.time_units import HOUR_US
from flowwarden.schema.families import Family, Severity
from flowwarden.schema.findings import Finding
from flowwarden.site.state import SiteState

_WINDOW_US = 24 * HOUR_US
_MAX_ENTRIES = 512
_STATE_NAME = "incident_families"
_DECODER = msgspec.msgpack.Decoder(list[tuple[str, Family, int]])


def record_family(site: SiteState, finding: Finding) -> int:
    """Record an incident's first finding. Return the number of families that its source now has."""
    device = site.find_source_device(finding)
    signature = finding.signature
    if not device or signature.severity == Severity.INFO or signature.is_summary or signature.is_multi_source:
        return 0
    now_us, state = site.get_wall_time(finding.last_seen_us), site.detector_state.get(_STATE_NAME)
    entries = [
        (device_id, family, time_us)
        for device_id, family, time_us in (_DECODER.decode(state) if state else [])
        if abs(now_us - time_us) < _WINDOW_US and (device_id, family) != (device.id, signature.family)
    ]
    entries.append((device.id, signature.family, now_us))
    site.detector_state[_STATE_NAME] = msgspec.msgpack.encode(entries[-_MAX_ENTRIES:])
    return sum(device_id == device.id for device_id, _, _ in entries)
