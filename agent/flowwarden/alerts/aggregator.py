"""Group findings into incidents, and decide when each incident raises an alert."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import count

from flowwarden.alerts import policy
from flowwarden.alerts.family_history import record_family
from flowwarden.alerts.incident import Incident, IncidentKey, Update, get_finding_severity
from flowwarden.alerts.incident_table import IncidentTable
from flowwarden.alerts.resumption import ResumableIncidents
from flowwarden.alerts.sinkhole_retries import is_sinkhole_retry
from flowwarden.common.time_units import HOUR_US
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Finding
from flowwarden.schema.incidents import ConnectionSample
from flowwarden.schema.signatures import Signature
from flowwarden.site.home_networks import get_direction
from flowwarden.site.network_set import NetworkSet
from flowwarden.site.state import SiteState

MAX_OPEN_INCIDENTS = 1024

type Updates = Iterator[Update]
"""Build each alert before the iterator advances."""


class IncidentAggregator:
    """An incident raises an alert when it opens, when its attack changes, and at growing intervals."""

    def __init__(
        self, signatures: Sequence[Signature], site: SiteState, tracks_changes: bool = False
    ) -> None:
        self._site, self._tracks_changes = site, tracks_changes
        self._changed: dict[int, Incident] = {}
        self.resumable = ResumableIncidents(signatures, site.get_wall_time)
        self._table = IncidentTable(signatures)
        self._timers: list[tuple[int, int, Incident]] = []
        self._timer_ids = count()
        self.home_networks = NetworkSet(())
        self.summary_interval_us = 24 * HOUR_US
        self.eviction_count = 0

    def __len__(self) -> int:
        return len(self._table.incidents)

    def list_findings(self) -> list[Finding]:
        """Return the first finding of each open incident."""
        return [incident.first_finding for incident in self._table.incidents.values()]

    def add_findings(self, findings: Iterable[Finding], now_us: int) -> Updates:
        for finding in sorted(findings, key=lambda finding: finding.last_seen_us):
            yield from self._expire_timers(finding.last_seen_us)
            direction = get_direction(finding.endpoints, self.home_networks)
            if is_sinkhole_retry(finding, direction, self._site):
                continue
            if finding.group_key or not self._table.is_duplicate(finding, direction):
                yield from self._add_finding(finding, IncidentKey.from_finding(finding, direction))
        yield from self._expire_timers(now_us)

    def take_changed(self) -> list[Incident]:
        """Return the incidents that gained findings. One that has raised no alert yet is kept for later."""
        changed = [incident for incident in self._changed.values() if incident.alert_count]
        self._changed = {
            incident.id: incident
            for incident in self._changed.values()
            if not incident.alert_count and self._table.is_open(incident)
        }
        return changed

    def close_all(self, now_us: int) -> Updates:
        for incident in list(self._table.incidents.values()):
            yield from self._close_incident(incident, now_us)
        self._timers.clear()

    def _add_finding(self, finding: Finding, key: IncidentKey) -> Updates:
        now_us = finding.last_seen_us
        if not (incident := self._table.find_incident(key, finding)):
            incident_key = self._table.select_key(key, finding)
            if incident_key not in self._table.incidents and len(self) >= MAX_OPEN_INCIDENTS:
                # The widest keys are exempt from the limit: there are only a few for each signature.
                if incident_key != key.drop_endpoints() and (evictable := self._select_evictable(finding)):
                    self.eviction_count += 1
                    yield from self._close_incident(evictable, now_us)
                else:
                    incident_key = key.drop_endpoints()
            incident = self._table.incidents.get(incident_key) or self._open_incident(incident_key, finding)
            if incident_key.is_shared:
                policy.schedule_new_member(incident, finding)
        self._table.record_finding(key, finding, incident)
        is_change = policy.record_change(incident, finding, key.service)
        previous_severity = policy.get_severity(incident)
        incident.add_finding(finding)
        self._track_change(incident, finding)
        severity = policy.get_severity(incident)
        is_escalated = severity < previous_severity and severity in (Severity.HIGH, finding.severity)
        if not finding.signature.is_summary and (is_change or is_escalated or not incident.alert_count):
            yield from _emit_alert(incident, now_us, finding if is_change else None)
            incident.next_update_us = max(incident.next_update_us, now_us + policy.FIRST_UPDATE_INTERVAL_US)
        self._schedule_timer(incident)

    def _select_evictable(self, finding: Finding) -> Incident | None:
        """Return the stalest of the least severe incidents, unless it is more severe than `finding`."""
        incident = max(
            self._table.incidents.values(), key=lambda each: (policy.get_severity(each), -each.last_seen_us)
        )
        return incident if policy.get_severity(incident) >= get_finding_severity(finding) else None

    def _open_incident(self, key: IncidentKey, finding: Finding) -> Incident:
        now_us = next_update_us = finding.last_seen_us
        if finding.signature.is_summary:
            next_update_us = max(finding.first_seen_us + self.summary_interval_us, now_us)
        incident = self._table.incidents[key] = Incident(
            key, finding, finding.endpoints, now_us, next_update_us, policy.FIRST_UPDATE_INTERVAL_US
        )
        self.resumable.resume_incident(incident)
        if not (key.is_shared or incident.alert_count):
            incident.family_count = record_family(self._site, finding)
        return incident

    def _track_change(self, incident: Incident, finding: Finding) -> None:
        if not self._tracks_changes:
            return
        source, destination, source_port, destination_port, protocol = finding.endpoints
        sample = ConnectionSample(
            time_us=self._site.get_wall_time(finding.last_seen_us),
            source=str(source),
            destination=str(destination),
            source_port=source_port,
            destination_port=destination_port,
            protocol=protocol,
        )
        incident.connections.append(sample)
        self._changed[incident.id] = incident

    def _close_incident(self, incident: Incident, now_us: int) -> Updates:
        del self._table.incidents[incident.key]
        yield from _emit_alert(incident, now_us)

    def _schedule_timer(self, incident: Incident) -> None:
        """A timer that is too early stays, and is rescheduled when it expires."""
        deadline_us = min(incident.next_update_us, policy.get_closing_time(incident))
        if incident.timer_us is None or deadline_us < incident.timer_us:
            incident.timer_us = deadline_us
            heappush(self._timers, (deadline_us, next(self._timer_ids), incident))

    def _expire_timers(self, now_us: int) -> Updates:
        while self._timers and self._timers[0][0] <= now_us:
            time_us, _, incident = heappop(self._timers)
            if time_us != incident.timer_us or not self._table.is_open(incident):
                continue
            if time_us >= policy.get_closing_time(incident):
                yield from self._close_incident(incident, time_us)
                continue
            if time_us >= incident.next_update_us:
                yield from _emit_alert(incident, time_us)
                policy.back_off_updates(incident, time_us)
            incident.timer_us = None
            self._schedule_timer(incident)


def _emit_alert(incident: Incident, now_us: int, change: Finding | None = None) -> Updates:
    if incident.has_pending_update:
        yield Update(incident, now_us, change or incident.unreported_member or incident.latest_finding)
        incident.mark_reported(now_us)
