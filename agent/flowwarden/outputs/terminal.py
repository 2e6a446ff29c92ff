"""Format alerts for a terminal."""

import os
from textwrap import wrap
from typing import TextIO

from flowwarden.common.text import escape_control_characters
from flowwarden.outputs.reasons import ReasonText, describe_reasons
from flowwarden.outputs.summaries import format_addresses, get_title, has_traffic, summarize_alert
from flowwarden.schema.alerts import Alert
from flowwarden.schema.families import SEVERITY_NAMES, Severity
from flowwarden.schema.incident_ids import format_incident_id

_COLOR_CODES = {Severity.HIGH: "1;31", Severity.MEDIUM: "1;33", Severity.LOW: "1;36", Severity.INFO: "1"}
_BAR_WIDTH = 10
_LINE_WIDTH = 76


def supports_color(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR")


def color_by_severity(text: str, severity: Severity, use_color: bool) -> str:
    return f"\x1b[{_COLOR_CODES[severity]}m{text}\x1b[0m" if use_color else text


def format_alert(alert: Alert, use_color: bool = False) -> str:
    """Return a title line, the summary, the context, any further addresses, and a line for each reason."""
    title = f"{SEVERITY_NAMES[alert.severity].upper():6} {alert.family}: {get_title(alert)}"
    title = color_by_severity(escape_control_characters(title), alert.severity, use_color)
    time, context = escape_control_characters(alert.timestamp[:19].replace("T", " ")), alert.context
    lines = [
        summarize_alert(alert),
        *([_format_context(alert)] if has_traffic(alert) else []),
        *_format_names(alert),
        *_wrap_addresses("sources", context.sources, context.counts.source_count),
        *_wrap_addresses("targets", context.destinations, context.counts.destination_count or 0),
        *map(format_reason, describe_reasons(alert)),
    ]
    body = "".join(f"    {escape_control_characters(line)}\n" for line in lines)
    return f"{time}Z  {title}  [{format_incident_id(alert.incident_id)}]\n{body}"


def format_bar(weight: float) -> str:
    """A solid bar supports the alert, and a light bar opposes it."""
    return (("█" if weight > 0 else "░") * max(round(abs(weight) * _BAR_WIDTH), 1)).ljust(_BAR_WIDTH)


def format_reason(reason: ReasonText) -> str:
    if reason.contribution is None:
        return reason.measurement
    return f"{format_bar(reason.weight)} {reason.contribution:<+7.2g} {reason.measurement}"


def _format_context(alert: Alert) -> str:
    context, port = alert.context, "" if alert.destination_port is None else f" port {alert.destination_port}"
    parts = [
        f"{alert.source} -> {alert.destination}{port}",
        alert.protocol,
        context.direction,
        f"by {context.detector}",
    ]
    if context.confidence is not None:
        parts.append(f"{context.verdict} at {context.confidence:.0%}")
    if context.update_index:
        parts.append(f"update {context.update_index}")
    return ", ".join(parts)


def _format_names(alert: Alert) -> list[str]:
    context = alert.context
    names = {
        "device": None if context.device in (alert.source, alert.destination) else context.device,
        "MAC": alert.link and alert.link.source_mac,
        "domain": context.domain,
    }
    line = ", ".join(f"{label} {name}" for label, name in names.items() if name)
    return [line] if line else []


def _wrap_addresses(label: str, addresses: tuple[str, ...], total: int) -> list[str]:
    if len(addresses) < 2:
        return []
    return wrap(f"{label}: {format_addresses(addresses, total)}", _LINE_WIDTH, subsequent_indent="  ")
