"""An incident, as the sensor and the store exchange it. Times are wall times in microseconds."""

from msgspec import Struct

from flowwarden.schema.alerts import Alert


class ConnectionSample(Struct, frozen=True, kw_only=True, array_like=True):
    time_us: int
    source: str
    destination: str
    source_port: int
    destination_port: int
    protocol: int


class IncidentSnapshot(Struct, frozen=True, kw_only=True):
    alert: Alert
    """The current state. Its `incident_id` identifies the incident."""
    signature_offset: int
    joined_offsets: list[int] = []
    """The other signatures that found the same attack."""
    first_seen_us: int
    last_seen_us: int
    closing_time_us: int
    """The incident is open until then, unless a later finding extends it."""
    connections: list[ConnectionSample]
    resume_state: bytes
    """What `Sensor.resume_incidents` needs to continue the incident after a restart."""
