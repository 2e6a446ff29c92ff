"""Incidents and mutes as text for a terminal."""

from collections.abc import Iterable
from textwrap import wrap

from flowwarden.common.text import escape_control_characters, format_count
from flowwarden.outputs.reasons import ReasonText
from flowwarden.outputs.terminal import color_by_severity, format_bar
from flowwarden.triage.details import IncidentDetails, format_connection
from flowwarden.triage.incidents import Incident
from flowwarden.triage.local_time import format_duration, format_local_time
from flowwarden.triage.mutes import MuteDescription

_LINE_WIDTH = 100
_FIELD_WIDTH = 11


def format_table(incidents: list[Incident], use_color: bool) -> list[str]:
    """Return one line for each incident, with aligned columns."""
    rows = [
        (
            each.id,
            format_local_time(each.last_seen_us),
            each.severity_name.upper(),
            each.family,
            _format_state(each),
        )
        for each in incidents
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for incident, row in zip(incidents, rows, strict=True):
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        cells[2] = color_by_severity(cells[2], incident.severity, use_color)
        lines.append("  ".join([*cells, incident.summary]))
    return lines


def format_details(details: IncidentDetails, use_color: bool) -> str:
    incident = details.incident
    title = f"{incident.severity_name.upper()} {incident.family}: {incident.title}"
    sections = {
        "Evidence": [line for reason in details.reasons for line in _format_reason(reason)],
        "Sample of its connections": list(map(format_connection, details.connections)),
        "Related incidents": format_table(details.related, use_color),
        "Likely benign causes": _format_bullets(details.benign_causes),
        "What to do": _format_bullets(details.next_steps),
        "Capture it": [details.capture_command],
        "If it is harmless": [] if details.mutes else [f"flowwarden incidents label {incident.id} benign"],
    }
    lines = [f"{incident.id}  {color_by_severity(title, incident.severity, use_color)}", incident.summary, ""]
    for label, text in _list_fields(details):
        line = label.ljust(_FIELD_WIDTH) + escape_control_characters(text)
        lines += wrap(line, _LINE_WIDTH, subsequent_indent=" " * _FIELD_WIDTH)
    for heading, section_lines in sections.items():
        lines += ["", heading, *(f"  {line}" for line in section_lines)] if section_lines else []
    return "\n".join(lines)


def format_mute(description: MuteDescription) -> str:
    mute = description.mute
    if mute.expires_us is None:
        term = "labelled benign" if mute.is_accepted else "no expiry"
    else:
        term = f"{'expired' if description.is_expired else 'until'} {format_local_time(mute.expires_us)}"
    hits = format_count(mute.hit_count, "hit")
    hits += f", last {format_local_time(mute.last_hit_us)}" if mute.last_hit_us else ""
    return f"{description.id}  {description.scope} ({term}; {hits})" + (
        f": {mute.reason}" if mute.reason else ""
    )


def _format_state(incident: Incident) -> str:
    if incident.status == "acknowledged":
        return incident.label or "acked"
    return incident.status


def _list_fields(details: IncidentDetails) -> list[tuple[str, str]]:
    incident, device, context = details.incident, details.device, details.alert.context
    start = format_local_time(incident.first_seen_us, "%Y-%m-%d %H:%M:%S %Z")
    device_fields = [
        f"the {context.device_role}",
        f"id {incident.device_id}",
        *(device.macs[:1] if device else ()),
    ]
    confidence = "" if context.confidence is None else f", {context.confidence:.0%} confident"
    fields = [
        ("Status", incident.status + (f", labelled {incident.label}" if incident.label else "")),
        *(("Mute", format_mute(mute)) for mute in details.mutes),
        ("Time", f"{start}, for {format_duration(incident.last_seen_us - incident.first_seen_us)}"),
        ("Device", incident.device and f"{incident.device} ({', '.join(device_fields)})"),
        ("Vendor", device.vendor if device else None),
        ("Source", details.sources_text),
        ("MAC", incident.mac),
        ("Target", details.targets_text),
        ("Domain", incident.domain),
        ("Traffic", details.traffic_text),
        ("Found by", context.detector + confidence),
        ("flow_id", str(incident.flow_id)),
    ]
    hidden_labels = () if details.has_traffic else ("Source", "Target", "Traffic")
    return [(label, text) for label, text in fields if text and label not in hidden_labels]


def _format_reason(reason: ReasonText) -> list[str]:
    if reason.contribution is None:
        return [reason.measurement]
    bar = format_bar(reason.weight)
    note = " This counts against the alert." if reason.contribution < 0 else ""
    if not reason.meaning:
        return [f"{bar}  {reason.measurement}"]
    return [f"{bar}  {reason.meaning}{note}", f"{' ' * len(bar)}  {reason.measurement}"]


def _format_bullets(texts: Iterable[str]) -> list[str]:
    return [
        line
        for text in texts
        for line in wrap(text, _LINE_WIDTH, initial_indent="- ", subsequent_indent="  ")
    ]
