"""Send alerts to the systemd journal, as structured entries."""

import syslog
from collections.abc import Callable

from flowwarden.common.errors import FlowwardenError
from flowwarden.common.text import escape_control_characters
from flowwarden.outputs.eve import encode_record
from flowwarden.outputs.summaries import summarize_alert
from flowwarden.schema.alerts import Alert
from flowwarden.schema.families import Severity
from flowwarden.schema.incident_ids import format_incident_id

_PRIORITIES = {
    Severity.HIGH: syslog.LOG_CRIT,
    Severity.MEDIUM: syslog.LOG_WARNING,
    Severity.LOW: syslog.LOG_NOTICE,
    Severity.INFO: syslog.LOG_INFO,
}


def open_journal() -> Callable[[Alert], None]:
    try:
        from systemd import journal
    except ImportError as error:
        raise FlowwardenError(
            "alerts.journal needs systemd-python; install Flowwarden with the extra `journal`, "
            "or use the Debian package"
        ) from error
    return lambda alert: journal.send(**build_journal_entry(alert))


def build_journal_entry(alert: Alert) -> dict[str, str]:
    optional_fields = {
        "FLOWWARDEN_DEVICE": alert.context.device,
        "FLOWWARDEN_DOMAIN": alert.context.domain,
        "FLOWWARDEN_SOURCE_MAC": alert.link.source_mac if alert.link else None,
    }
    return {
        "MESSAGE": f"{alert.details.signature}: {alert.source} -> {alert.destination}",
        "PRIORITY": str(_PRIORITIES[alert.severity]),
        "SYSLOG_IDENTIFIER": "flowwarden",
        "FLOWWARDEN_FAMILY": alert.family,
        "FLOWWARDEN_SEVERITY": str(alert.severity),
        "FLOWWARDEN_SIGNATURE_ID": str(alert.details.signature_id),
        "FLOWWARDEN_SOURCE": alert.source,
        "FLOWWARDEN_TARGET": alert.destination,
        "FLOWWARDEN_INCIDENT": format_incident_id(alert.incident_id),
        "FLOWWARDEN_SUMMARY": escape_control_characters(summarize_alert(alert)),
        **{name: escape_control_characters(text) for name, text in optional_fields.items() if text},
        "FLOWWARDEN_EVE": encode_record(alert).rstrip(),
    }
