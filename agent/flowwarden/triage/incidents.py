"""Find stored incidents. Every text in an `Incident` is one line without control characters."""

import sqlite3
from typing import Literal

from msgspec import Struct

from flowwarden.common.errors import FlowwardenError
from flowwarden.common.text import escape_control_characters
from flowwarden.outputs.summaries import apply_device_names, get_title, summarize_alert
from flowwarden.schema.alerts import Alert
from flowwarden.schema.families import SEVERITY_NAMES, Severity
from flowwarden.schema.incident_ids import (
    FULL_ID_LENGTH,
    SHORT_ID_LENGTH,
    format_incident_id,
    parse_id_prefix,
)
from flowwarden.storage.database import read_transaction
from flowwarden.storage.device_store import load_device
from flowwarden.storage.incident_scope import resolve_device_id
from flowwarden.storage.incident_store import load_snapshot
from flowwarden.triage.incident_filter import STATUS_EXPRESSION, IncidentFilter, Status, build_condition
from flowwarden.triage.local_time import format_local_time

_ORDERS = {"latest": "last_seen_us DESC", "severity": "severity, last_seen_us DESC"}
_MAX_LISTED_CANDIDATES = 5


class IncidentNotFoundError(FlowwardenError):
    """The id is malformed, unknown or ambiguous."""


class Incident(Struct, frozen=True, kw_only=True):
    id: str
    """The short id, lengthened if another incident shares it."""
    flow_id: int
    signature_id: int
    signature_offset: int
    title: str
    family: str
    severity: Severity
    status: Status
    label: str | None
    mute_id: int | None
    first_seen_us: int
    last_seen_us: int
    summary: str
    device_id: str | None
    device: str | None
    """The current name."""
    source: str
    destination: str
    destination_port: int | None
    protocol: str
    direction: str
    domain: str | None
    mac: str | None

    @property
    def severity_name(self) -> str:
        return SEVERITY_NAMES[self.severity]


class IncidentPage(Struct, frozen=True):
    incidents: list[Incident]
    total_count: int
    """Of all pages."""


def list_incidents(
    connection: sqlite3.Connection,
    incident_filter: IncidentFilter,
    limit: int = 50,
    offset: int = 0,
    order: Literal["latest", "severity"] = "latest",
) -> IncidentPage:
    with read_transaction(connection):
        condition, parameters = build_condition(connection, incident_filter)
        rows = f"FROM incidents WHERE {condition}"
        query = f"SELECT id {rows} ORDER BY {_ORDERS[order]}, id LIMIT ? OFFSET ?"
        flow_ids = connection.execute(query, [*parameters, limit, min(offset, 2**62)]).fetchall()
        if (total_count := len(flow_ids)) == limit or offset:  # otherwise this page has them all
            (total_count,) = connection.execute(f"SELECT count(*) {rows}", parameters).fetchone()
        return IncidentPage([load_incident(connection, flow_id) for (flow_id,) in flow_ids], total_count)


def find_incident(connection: sqlite3.Connection, id_prefix: str) -> Incident:
    try:
        id_range = parse_id_prefix(id_prefix)
    except ValueError as error:
        raise IncidentNotFoundError(str(error)) from error
    query = "SELECT id FROM incidents WHERE id BETWEEN ? AND ? LIMIT ?"
    with read_transaction(connection):
        rows = connection.execute(query, (*id_range, _MAX_LISTED_CANDIDATES)).fetchall()
        incidents = [load_incident(connection, flow_id) for (flow_id,) in rows]
    if not incidents:
        raise IncidentNotFoundError(f"no stored incident has the id {id_prefix}; see `flowwarden incidents`")
    if len(incidents) > 1:
        lines = (
            f"\n  {each.id}  {format_local_time(each.last_seen_us)}  {each.summary}" for each in incidents
        )
        raise IncidentNotFoundError(f"the id {id_prefix} is ambiguous; use a longer one:{''.join(lines)}")
    return incidents[0]


def load_incident(connection: sqlite3.Connection, flow_id: int) -> Incident:
    query = f"""
        SELECT signature_offset, severity, first_seen_us, last_seen_us, device_id, label, mute_id,
            {STATUS_EXPRESSION}
        FROM incidents WHERE id = ?
    """
    with read_transaction(connection):
        if not (row := connection.execute(query, (flow_id,)).fetchone()):
            raise IncidentNotFoundError(f"no stored incident has the flow_id {flow_id}")
        alert = apply_current_names(connection, load_snapshot(connection, flow_id).alert)
        unique_id = get_unique_id(connection, flow_id)
    offset, severity, first_seen_us, last_seen_us, device_id, label, mute_id, status = row
    context = alert.context
    return Incident(
        id=unique_id,
        flow_id=flow_id,
        signature_id=alert.details.signature_id,
        signature_offset=offset,
        title=escape_control_characters(get_title(alert)),
        family=alert.family,
        severity=Severity(severity),
        status=status,
        label=label,
        mute_id=mute_id if status == "muted" else None,
        first_seen_us=first_seen_us,
        last_seen_us=last_seen_us,
        summary=escape_control_characters(summarize_alert(alert)),
        device_id=device_id,
        device=context.device and escape_control_characters(context.device),
        source=alert.source,
        destination=alert.destination,
        destination_port=alert.destination_port,
        protocol=alert.protocol,
        direction=context.direction,
        domain=context.domain and escape_control_characters(context.domain),
        mac=alert.link.source_mac if alert.link else None,
    )


def apply_current_names(connection: sqlite3.Connection, alert: Alert) -> Alert:
    """Follow the renames and merges of the alert's devices. A forgotten device keeps its last name."""
    device_ids = alert.context.device_id, alert.context.target_device_id
    return apply_device_names(alert, *(_load_name(connection, device_id) for device_id in device_ids))


def _load_name(connection: sqlite3.Connection, device_id: str | None) -> str | None:
    device_id = device_id and resolve_device_id(connection, device_id)
    device = load_device(connection, device_id) if device_id else None
    return device.display_name if device else None


def get_unique_id(connection: sqlite3.Connection, flow_id: int) -> str:
    query = "SELECT 1 FROM incidents WHERE id BETWEEN ? AND ? AND id != ?"
    for length in range(SHORT_ID_LENGTH, FULL_ID_LENGTH):
        prefix = format_incident_id(flow_id, length)
        if not connection.execute(query, (*parse_id_prefix(prefix), flow_id)).fetchone():
            return prefix
    return format_incident_id(flow_id, FULL_ID_LENGTH)
