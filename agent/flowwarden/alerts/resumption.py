"""Continue the incidents of an earlier process under the same id."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from ipaddress import ip_address

import msgspec
from msgspec import Struct

from flowwarden.alerts.incident import Incident, IncidentKey, Service
from flowwarden.schema.families import Severity
from flowwarden.schema.incidents import IncidentSnapshot
from flowwarden.schema.signatures import Signature


class _ResumeState(Struct, kw_only=True):
    """What the incident's alert does not hold."""

    family_key: str
    alert_count: int
    event_counts: dict[int, int]
    """By signature offset."""
    services: list[Service]
    family_count: int


def encode_resume_state(incident: Incident) -> bytes:
    state = _ResumeState(
        family_key=_format_family_key(incident.key),
        alert_count=incident.alert_count,
        event_counts={signature.id_offset: count for signature, count in incident.event_counts.items()},
        services=list(incident.service_counts),
        family_count=incident.family_count,
    )
    return msgspec.msgpack.encode(state)


def _format_family_key(key: IncidentKey) -> str:
    """After a restart, another detector may be the first to find the attack."""
    return f"{key.family} {key.direction} {key.source} {key.destination} {key.group_key} {key.is_shared}"


class ResumableIncidents:
    def __init__(self, signatures: Iterable[Signature], get_wall_time: Callable[[int], int]) -> None:
        self._signatures = {signature.id_offset: signature for signature in signatures}
        self._get_wall_time = get_wall_time
        self._candidates: dict[str, list[tuple[IncidentSnapshot, _ResumeState]]] = defaultdict(list)

    def add_snapshots(self, snapshots: Iterable[IncidentSnapshot]) -> None:
        for snapshot in snapshots:
            state = msgspec.msgpack.decode(snapshot.resume_state, type=_ResumeState)
            self._candidates[state.family_key].append((snapshot, state))

    def resume_incident(self, incident: Incident) -> None:
        """If the new `incident` continues an earlier one, give it that one's id and totals."""
        key, now_us = incident.key, self._get_wall_time(incident.last_seen_us)
        candidates = self._candidates.get(_format_family_key(key), [])
        for index, (snapshot, state) in enumerate(candidates):
            is_same_service = key.service is None or key.family == "flood" or key.service in state.services
            is_recent = snapshot.last_seen_us < now_us < snapshot.closing_time_us
            if key.signature_id in state.event_counts and is_same_service and is_recent:
                del candidates[index]
                incident.first_seen_us = incident.last_seen_us - (now_us - snapshot.first_seen_us)
                self._restore_totals(incident, snapshot, state)
                return

    def _restore_totals(self, incident: Incident, snapshot: IncidentSnapshot, state: _ResumeState) -> None:
        alert, flow = snapshot.alert, snapshot.alert.flow
        incident.id, incident.alert_count = alert.incident_id, state.alert_count
        incident.initial_severity = Severity(min(incident.initial_severity, alert.severity))
        incident.family_count = state.family_count
        incident.packet_count, incident.payload_bytes = flow.packets_to_server, flow.bytes_to_server
        incident.reply_packet_count = flow.packets_to_client or 0
        incident.reply_bytes = flow.bytes_to_client or 0
        incident.service_counts = dict.fromkeys(state.services, 2)  # all were reported
        incident.connections.extend(snapshot.connections)
        for offset in state.event_counts.keys() & self._signatures.keys():
            incident.event_counts[self._signatures[offset]] = state.event_counts[offset]
        for source in alert.context.sources:
            incident.sources.add_address(ip_address(source))
        for destination in alert.context.destinations:
            incident.destinations.add_address(ip_address(destination))
