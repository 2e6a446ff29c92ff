"""The text of the messages about incidents."""

import sqlite3
from collections import Counter

from flowwarden.common.text import escape_control_characters
from flowwarden.notifications.state import Message
from flowwarden.schema.families import SEVERITY_NAMES, Severity
from flowwarden.storage.coverage import list_blind_intervals
from flowwarden.storage.device_store import load_devices
from flowwarden.storage.incident_changes import IncidentChange
from flowwarden.triage.guides import get_guide
from flowwarden.triage.incident_filter import IncidentFilter
from flowwarden.triage.incidents import Incident, list_incidents, load_incident
from flowwarden.triage.local_time import format_duration, format_zoned_time
from flowwarden.triage.statistics import count_incidents

_MAX_LISTED_ITEMS = 5


def build_incident_message(connection: sqlite3.Connection, change: IncidentChange) -> Message:
    incident = load_incident(connection, change.incident_id)
    prefix = "Now " if change.kind == "worsened" else ""
    title = f"{prefix}{incident.severity_name.upper()}: {incident.title}"
    paragraphs = [
        f"{incident.summary} It began at {format_zoned_time(incident.first_seen_us)}.",
        *get_guide(incident.signature_offset).next_steps[:1],
        f"Details: flowwarden incidents show {incident.id}\nSilence: flowwarden mute {incident.id}",
    ]
    return _build_message(title, "\n\n".join(paragraphs), incident.severity)


def build_digest(connection: sqlite3.Connection, changes: list[IncidentChange]) -> Message:
    worst = sorted(changes, key=lambda change: change.severity)[:_MAX_LISTED_ITEMS]
    lines = _format_incidents([load_incident(connection, each.incident_id) for each in worst], len(changes))
    title = f"{len(changes):,} incidents: {_format_counts(Counter(each.severity for each in changes))}"
    return _build_message(title, "\n".join([*lines, "", "All: flowwarden incidents"]), worst[0].severity)


def build_summary(connection: sqlite3.Connection, since_us: int, until_us: int) -> Message:
    incident_filter = IncidentFilter(max_severity=Severity.LOW, since_us=since_us, until_us=until_us)
    page = list_incidents(connection, incident_filter, _MAX_LISTED_ITEMS, order="severity")
    counts = _format_counts(count_incidents(connection, incident_filter).by_severity)
    devices = load_devices(connection, since_us)
    names = ", ".join(
        escape_control_characters(device.display_name) for device in devices[:_MAX_LISTED_ITEMS]
    )
    blind_us = sum(
        each.end_us - each.start_us for each in list_blind_intervals(connection, since_us, until_us)
    )
    lines = [
        f"Incidents: {counts or 'none'}",
        *_format_incidents(page.incidents, page.total_count),
        f"New devices: {len(devices):,} ({names})" if devices else "New devices: none",
        f"Not watching: {format_duration(blind_us)}" if blind_us else "Watching: all the time",
    ]
    return Message(title="Weekly summary", body="\n".join(lines))


def _build_message(title: str, body: str, severity: Severity) -> Message:
    if severity == Severity.INFO:
        return Message(title=title, body=body)
    return Message(title=title, body=body, level="failure" if severity == Severity.HIGH else "warning")


def _format_incidents(incidents: list[Incident], total_count: int) -> list[str]:
    lines = [f"{each.severity_name.upper()} [{each.id}] {each.summary}" for each in incidents]
    return [*lines, f"And {total_count - len(lines):,} more."] if total_count > len(lines) else lines


def _format_counts(counts: Counter[Severity]) -> str:
    return ", ".join(f"{count:,} {SEVERITY_NAMES[severity]}" for severity, count in sorted(counts.items()))
