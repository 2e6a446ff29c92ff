"""The input of the detectors."""

from typing import NamedTuple

from flowwarden.schema.arrays import Records
from flowwarden.schema.protocol_events import NO_PROTOCOL_EVENTS, ProtocolEvents


class EventBatch(NamedTuple):
    """One array for each event type. The arrays are reused, so they are valid until the next batch."""

    flows: Records
    """Of dtype `FLOW_RECORD`."""
    connection_events: Records
    """Of dtype `CONNECTION_EVENT`."""
    connection_records: Records
    """Of dtype `CONNECTION_RECORD`."""
    watermark_us: int
    """Every event before this time is in this batch or an earlier one."""
    protocol_events: ProtocolEvents = NO_PROTOCOL_EVENTS
