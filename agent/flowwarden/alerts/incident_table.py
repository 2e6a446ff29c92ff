"""The open incidents, and the rules that assign a finding to one."""

from collections import OrderedDict
from collections.abc import Iterable
from weakref import ref

from flowwarden.alerts import policy
from flowwarden.alerts.burst_limit import BurstLimit
from flowwarden.alerts.incident import Incident, IncidentKey
from flowwarden.schema.findings import Finding
from flowwarden.schema.signatures import GroupBy, Signature

_MAX_CACHE_ENTRIES = 8192
_MAX_INCIDENTS_PER_ADDRESS = 3
_MAX_INCIDENTS_PER_SIGNATURE = 5


class _LruCache[Value](OrderedDict[IncidentKey, Value]):
    def store_value(self, key: IncidentKey, value: Value) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > _MAX_CACHE_ENTRIES:
            self.popitem(last=False)


class IncidentTable:
    """Every lookup takes constant time. A storm may flush the caches, but not `incidents`."""

    def __init__(self, signatures: Iterable[Signature]) -> None:
        self.incidents: dict[IncidentKey, Incident] = {}
        self._groupings = {(signature.family, signature.group_by) for signature in signatures}
        self._members = _LruCache[ref[Incident]]()
        """The incident of each key that has none of its own."""
        self._activity = _LruCache[tuple[ref[Incident], int]]()
        """By family and addresses, the incident and the time of the latest finding."""
        self._burst_limits = _LruCache[BurstLimit]()

    def is_duplicate(self, finding: Finding, direction: str) -> bool:
        """No other family covers a scan."""
        return finding.signature.family != "scan" and any(
            policy.is_duplicate(finding, incident)
            for family, group_by in self._groupings
            if family != finding.signature.family
            and (
                incident := self._get_ongoing(
                    IncidentKey.for_family(family, group_by, direction, finding.endpoints), finding
                )
            )
        )

    def find_incident(self, key: IncidentKey, finding: Finding) -> Incident | None:
        """Return the incident that has `key`, or the ongoing one that another detector or port opened."""
        if incident := self.incidents.get(key) or self._resolve_reference(self._members.get(key)):
            return incident
        if key.group_key:
            return None
        family_key = key._replace(signature_id=None, service=None)
        incident = self._get_ongoing(family_key, finding)
        if not incident and finding.model_evidence and finding.signature.group_by == GroupBy.DESTINATION:
            # A model also flags the single sources of a distributed attack.
            incident = self._get_ongoing(family_key._replace(source=None), finding)
            incident = incident if incident and key.service in incident.service_counts else None
        return incident if incident and policy.can_join(finding, incident) else None

    def select_key(self, key: IncidentKey, finding: Finding) -> IncidentKey:
        """Return `key` for a new attack or, during a burst of similar ones, the key that they share."""
        if finding.signature.is_summary or key.group_key:
            return key
        by_source = key._replace(destination=None, service=None, is_shared=True)
        by_destination = by_source._replace(source=None, destination=finding.endpoints.destination)
        for shared_key in (by_source, by_destination) if key.source else (by_destination,):
            if not self._admit_incident(shared_key, _MAX_INCIDENTS_PER_ADDRESS, finding):
                key = shared_key
                break
        if key in self.incidents or self._admit_incident(
            key.drop_endpoints(), _MAX_INCIDENTS_PER_SIGNATURE, finding
        ):
            return key
        return key.drop_endpoints()

    def record_finding(self, key: IncidentKey, finding: Finding, incident: Incident) -> None:
        if key != incident.key:
            self._members.store_value(key, ref(incident))
        if not (finding.signature.is_summary or key.group_key):
            for source in {key.source, finding.endpoints.source}:
                family_key = IncidentKey(key.family, key.direction, source, key.destination)
                self._activity.store_value(family_key, (ref(incident), finding.last_seen_us))

    def is_open(self, incident: Incident) -> bool:
        return self.incidents.get(incident.key) is incident

    def _admit_incident(self, shared_key: IncidentKey, max_count: int, finding: Finding) -> bool:
        limit = self._burst_limits.get(shared_key) or BurstLimit(max_count)
        self._burst_limits.store_value(shared_key, limit)
        return limit.admit_event(finding.last_seen_us)

    def _get_ongoing(self, family_key: IncidentKey, finding: Finding) -> Incident | None:
        reference, time_us = self._activity.get(family_key, (None, 0))
        is_ongoing = finding.last_seen_us - time_us < policy.ONGOING_WINDOW_US
        return self._resolve_reference(reference) if is_ongoing else None

    def _resolve_reference(self, reference: ref[Incident] | None) -> Incident | None:
        incident = reference() if reference else None
        return incident if incident and self.is_open(incident) else None
