"""Everything that is known about one incident."""

import shlex
import sqlite3

from msgspec import Struct
from msgspec.structs import replace

from flowwarden.common.mac_vendors import find_vendor
from flowwarden.common.text import escape_control_characters, format_count, format_quantity
from flowwarden.common.time_units import HOUR_US
from flowwarden.outputs.reasons import ReasonText, describe_reasons
from flowwarden.outputs.summaries import format_addresses, has_traffic
from flowwarden.schema.alerts import Alert
from flowwarden.schema.devices import Device
from flowwarden.schema.incidents import ConnectionSample
from flowwarden.schema.protocol_names import format_protocol
from flowwarden.schema.protocols import TCP, UDP
from flowwarden.storage.database import read_transaction
from flowwarden.storage.device_store import load_device
from flowwarden.storage.incident_scope import SEVERAL
from flowwarden.storage.incident_store import load_snapshot
from flowwarden.triage.capture_filter import build_capture_filter
from flowwarden.triage.guides import get_guide
from flowwarden.triage.incidents import Incident, apply_current_names, find_incident, load_incident
from flowwarden.triage.local_time import format_local_time
from flowwarden.triage.mutes import MuteDescription, list_incident_mutes

_RELATED_WINDOW_US = 7 * 24 * HOUR_US
_MAX_RELATED = 8


class IncidentDetails(Struct, frozen=True, kw_only=True):
    incident: Incident
    alert: Alert
    """The latest EVE record. This and `device` have names from the wire, with any control characters."""
    device: Device | None
    reasons: list[ReasonText]
    connections: list[ConnectionSample]
    related: list[Incident]
    benign_causes: tuple[str, ...]
    next_steps: tuple[str, ...]
    capture_filter: str
    mutes: list[MuteDescription]
    """Those that match the incident, and the one that its benign label made."""

    @property
    def has_traffic(self) -> bool:
        return has_traffic(self.alert)

    @property
    def sources_text(self) -> str:
        context = self.alert.context
        return format_addresses(context.sources or (self.alert.source,), context.counts.source_count)

    @property
    def targets_text(self) -> str:
        context = self.alert.context
        addresses = context.destinations or (self.alert.destination,)
        return format_addresses(addresses, context.counts.destination_count)

    @property
    def traffic_text(self) -> str:
        incident, flow = self.incident, self.alert.flow
        port = "" if incident.destination_port is None else f" port {incident.destination_port}"
        packets, size = (
            format_count(flow.packets_to_server, "packet"),
            format_quantity(flow.bytes_to_server, "bytes"),
        )
        return f"{incident.protocol}{port}, {incident.direction}; {packets} and {size} sent"

    @property
    def capture_command(self) -> str:
        interface = escape_control_characters(shlex.quote(self.alert.interface or "INTERFACE"))
        return f"sudo tcpdump -n -i {interface} '{self.capture_filter}'"


def load_details(connection: sqlite3.Connection, id_prefix: str) -> IncidentDetails:
    with read_transaction(connection):
        incident = find_incident(connection, id_prefix)
        snapshot, guide = load_snapshot(connection, incident.flow_id), get_guide(incident.signature_offset)
        device = load_device(connection, incident.device_id) if incident.device_id else None
        return IncidentDetails(
            incident=incident,
            alert=apply_current_names(connection, snapshot.alert),
            device=replace(device, vendor=find_vendor(device.macs)) if device else None,
            reasons=describe_reasons(snapshot.alert),
            connections=_drop_repeated_connections(
                snapshot.connections if has_traffic(snapshot.alert) else []
            ),
            related=list_related_incidents(connection, incident),
            benign_causes=guide.benign_causes,
            next_steps=guide.next_steps,
            capture_filter=build_capture_filter(snapshot.alert, guide),
            mutes=list_incident_mutes(connection, incident.flow_id),
        )


def list_related_incidents(connection: sqlite3.Connection, incident: Incident) -> list[Incident]:
    """Return the incidents nearest in time, within a week, that share a device, source or destination."""
    query = """
        SELECT other.id FROM incidents AS this, incidents AS other
        WHERE this.id = ?1 AND other.id != ?1 AND abs(other.last_seen_us - this.last_seen_us) < ?2 AND (
            other.device_id = this.device_id
            OR this.source_key != ?4 AND this.source_key IN (other.source_key, other.destination_key)
            OR this.destination_key != ?4
                AND this.destination_key IN (other.source_key, other.destination_key)
        )
        ORDER BY abs(other.last_seen_us - this.last_seen_us) LIMIT ?3
    """
    rows = connection.execute(query, (incident.flow_id, _RELATED_WINDOW_US, _MAX_RELATED, SEVERAL)).fetchall()
    related = (load_incident(connection, flow_id) for (flow_id,) in rows)
    return sorted(related, key=lambda each: -each.last_seen_us)


def _drop_repeated_connections(samples: list[ConnectionSample]) -> list[ConnectionSample]:
    """One connection can raise several findings."""
    latest_samples = {replace(sample, time_us=0): sample for sample in samples}
    return sorted(latest_samples.values(), key=lambda sample: sample.time_us)


def format_connection(sample: ConnectionSample) -> str:
    """Return text such as `12:00:05  TCP 10.0.0.2:40000 -> 10.0.0.1:22`."""
    ends = (sample.source, sample.source_port), (sample.destination, sample.destination_port)
    texts = (
        (f"[{address}]:{port}" if ":" in address else f"{address}:{port}")
        if sample.protocol in (TCP, UDP)
        else address
        for address, port in ends
    )
    time = format_local_time(sample.time_us, "%H:%M:%S")
    return f"{time}  {format_protocol(sample.protocol)} {' -> '.join(texts)}"
