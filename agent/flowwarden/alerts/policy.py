"""The rules for an incident's severity, its update schedule, and duplicate findings."""

from flowwarden.alerts.incident import Incident, Service, get_finding_severity
from flowwarden.common.time_units import HOUR_US, MINUTE_US, SECOND_US
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Finding

FIRST_UPDATE_INTERVAL_US = MINUTE_US
ONGOING_WINDOW_US = MINUTE_US
_MAX_UPDATE_INTERVAL_US = 6 * HOUR_US
_MIN_MEMBER_ALERT_INTERVAL_US = 5 * SECOND_US
_MAX_STORM_MEMBER_DELAY_US = 25 * MINUTE_US
_UPDATE_BACKOFF_FACTOR = 5
_MAX_ALERTED_DESTINATIONS = 5
_MAX_SERVICES = 64
_MASS_SCAN_HOST_COUNT = 1000


def get_severity(incident: Incident) -> Severity:
    signature = incident.signature
    if _is_worm(incident):
        return Severity.HIGH  # a worm or a bot, on a local device
    if incident.family_count > 1:
        return Severity.HIGH  # independent signs that one device is compromised
    if signature.escalation_count and incident.event_counts.total() >= signature.escalation_count:
        return min(Severity(signature.severity - 1), incident.initial_severity)
    return incident.initial_severity


def back_off_updates(incident: Incident, now_us: int) -> None:
    interval_us = min(incident.update_interval_us * _UPDATE_BACKOFF_FACTOR, _MAX_UPDATE_INTERVAL_US)
    incident.update_interval_us, incident.next_update_us = interval_us, now_us + interval_us


def schedule_new_member(incident: Incident, finding: Finding) -> None:
    """Bring forward the update of a shared incident: to within seconds, unless its members are a storm."""
    now_us = finding.last_seen_us
    due_us = now_us + _MAX_STORM_MEMBER_DELAY_US
    if incident.member_limit.admit_event(now_us):
        due_us = max(now_us, incident.last_alert_us + _MIN_MEMBER_ALERT_INTERVAL_US)
        incident.update_interval_us = FIRST_UPDATE_INTERVAL_US // _UPDATE_BACKOFF_FACTOR
        incident.unreported_member = finding
    incident.next_update_us = min(incident.next_update_us, due_us)


def get_closing_time(incident: Incident) -> int:
    if incident.signature.is_summary:
        return incident.next_update_us
    return incident.last_seen_us + incident.signature.idle_timeout_us


def record_change(incident: Incident, finding: Finding, service: Service | None) -> bool:
    """Return whether `finding`, which is about to be added, must be reported before the next update."""
    signature, destination = finding.signature, finding.endpoints.destination
    # A model's verdict only confirms the attack that is already reported.
    is_new_signature = signature not in incident.event_counts and not finding.model_evidence
    is_new_destination = (
        signature.alerts_per_destination
        and not incident.key.is_shared
        and destination not in incident.alerted_destinations
        and len(incident.alerted_destinations) < _MAX_ALERTED_DESTINATIONS
    )
    if is_new_destination:
        incident.alerted_destinations.add(destination)
    is_new_service = service is not None and _record_service(incident, finding, service)
    return is_new_service or is_new_signature or is_new_destination


def _record_service(incident: Incident, finding: Finding, service: Service) -> bool:
    counts = incident.service_counts
    counts[service] = counts.pop(service, 0) + 1
    if len(counts) > _MAX_SERVICES:
        del counts[next(iter(counts))]
    # A flood's finding has the port of its latest packet. Unless that port recurs, it is a random one.
    is_flood = finding.signature.family == "flood" and not finding.model_evidence
    if not incident.alert_count:
        counts[service] += is_flood
        return False
    return counts[service] == 1 + is_flood and incident.service_limit.admit_event(finding.last_seen_us)


def can_join(finding: Finding, incident: Incident) -> bool:
    """Return whether an ongoing `incident` with the same family and addresses may take `finding`."""
    return get_finding_severity(finding) >= get_severity(incident) or finding.signature == incident.signature


def is_duplicate(finding: Finding, incident: Incident) -> bool:
    """Return whether the same source's ongoing `incident`, of another family, covers `finding`.

    Several detectors may find one attack. The first family keeps it, for as long as it continues.
    """
    family, incident_family = finding.signature.family, incident.signature.family
    if incident_family == "unknown":
        return False
    is_same_port = incident.endpoints.destination_port == finding.endpoints.destination_port
    # Password guessing after a scan is a new attack, but a worm's logins are part of its sweep.
    is_plain_scan = incident_family == "scan" and not _is_worm(incident)
    return family == "unknown" or (is_same_port and not is_plain_scan)


def _is_worm(incident: Incident) -> bool:
    is_outbound_scan = incident.signature.family == "scan" and incident.key.direction == "outbound"
    return is_outbound_scan and incident.destination_count >= _MASS_SCAN_HOST_COUNT
