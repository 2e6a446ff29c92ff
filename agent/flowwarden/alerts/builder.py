"""Build the alert for an incident's current state."""

from dataclasses import dataclass

from msgspec.structs import replace

from flowwarden.alerts.community_id import compute_community_id
from flowwarden.alerts.incident import Incident, Update
from flowwarden.alerts.policy import get_closing_time, get_severity
from flowwarden.alerts.resumption import encode_resume_state
from flowwarden.common.addresses import format_mac
from flowwarden.common.time_units import SECOND_US, format_timestamp
from flowwarden.schema.alerts import (
    Alert,
    AlertContext,
    AlertDetails,
    AlertMetadata,
    FlowTotals,
    IncidentCounts,
    LinkAddresses,
    Measurement,
    Reason,
)
from flowwarden.schema.families import CATEGORIES
from flowwarden.schema.findings import Evidence, Explanation, Finding, ModelEvidence
from flowwarden.schema.incidents import IncidentSnapshot
from flowwarden.schema.protocol_names import PROTOCOL_NAMES
from flowwarden.schema.protocols import ARP, ICMP, ICMP6, TCP, UDP
from flowwarden.site.home_networks import get_direction
from flowwarden.site.network_set import NetworkSet
from flowwarden.site.state import SiteState


@dataclass(frozen=True)
class AlertBuilder:
    host: str | None
    interface: str | None
    home_networks: NetworkSet
    first_signature_id: int
    bundle_version: str
    site: SiteState

    def build_alert(self, update: Update) -> Alert:
        incident, now_us, finding = update
        signature, endpoints = finding.signature, finding.endpoints
        context = self._build_context(update)
        has_ports, is_icmp = endpoints.protocol in (TCP, UDP), endpoints.protocol in (ICMP, ICMP6)
        icmp_type, icmp_code = divmod(endpoints.source_port, 256) if is_icmp else (None, None)
        return Alert(
            timestamp=self._format_time(now_us),
            incident_id=incident.id,
            event_type="alert",
            host=self.host,
            interface=self.interface,
            source=str(endpoints.source),
            destination=str(endpoints.destination),
            source_port=endpoints.source_port if has_ports else None,
            destination_port=endpoints.destination_port if has_ports else None,
            icmp_type=icmp_type,
            icmp_code=icmp_code,
            protocol=PROTOCOL_NAMES.get(endpoints.protocol, f"{endpoints.protocol:03}"),
            community_id=None if endpoints.protocol == ARP else compute_community_id(endpoints),
            link=LinkAddresses(source_mac=format_mac(finding.source_mac)) if finding.source_mac else None,
            details=AlertDetails(
                action="allowed",
                generator_id=1,
                signature_id=self.first_signature_id + signature.id_offset,
                revision=1,
                signature=signature.message,
                category=CATEGORIES[signature.family],
                severity=get_severity(incident),
                metadata=AlertMetadata(family=(signature.family,), direction=(context.direction,)),
                context=context,
            ),
            flow=FlowTotals(
                start=context.first_seen,
                packets_to_server=incident.packet_count,
                bytes_to_server=incident.payload_bytes,
                packets_to_client=incident.reply_packet_count,
                bytes_to_client=incident.reply_bytes,
            ),
        )

    def build_snapshot(self, incident: Incident) -> IncidentSnapshot:
        return IncidentSnapshot(
            alert=self.build_alert(Update(incident, incident.last_seen_us, incident.latest_finding)),
            signature_offset=incident.signature.id_offset,
            joined_offsets=[each.id_offset for each in incident.event_counts if each != incident.signature],
            first_seen_us=self.site.get_wall_time(incident.first_seen_us),
            last_seen_us=self.site.get_wall_time(incident.last_seen_us),
            closing_time_us=self.site.get_wall_time(get_closing_time(incident)),
            connections=list(incident.connections),
            resume_state=encode_resume_state(incident),
        )

    def _build_context(self, update: Update) -> AlertContext:
        """Counts are the reasons, unless a model raised the incident and has explained it."""
        incident, finding = update.incident, update.finding
        source_device = self.site.find_source_device(finding)
        destination_device = self.site.inventory.find_device(finding.endpoints.destination)
        device = source_device or destination_device
        has_peer = finding.signature.family != "inventory"
        target = destination_device if has_peer and destination_device != device else None
        context = AlertContext(
            update_index=incident.alert_count,
            direction=get_direction(finding.endpoints, self.home_networks),
            first_seen=self._format_time(incident.first_seen_us),
            last_seen=self._format_time(incident.last_seen_us),
            summary=finding.summary,
            device=device.display_name if device else None,
            device_id=device.id if device else None,
            device_role=("source" if source_device else "target") if device else None,
            target_device=target.display_name if target else None,
            target_device_id=target.id if target else None,
            domain=finding.domain or (self.site.find_peer_domain(finding.endpoints) if has_peer else None),
            counts=IncidentCounts(
                event_count=incident.event_counts.total(),
                source_count=incident.source_count,
                destination_count=incident.destination_count,
            ),
            sources=tuple(map(str, incident.sources.list_addresses())),
            destinations=tuple(map(str, incident.destinations.list_addresses())),
            bundle_version=self.bundle_version,
            detector=finding.signature.detector_label,
            verdict="attack",
            confidence=None,
            anomaly_score=None,
            reasons=_build_count_reasons(incident, finding),
        )
        if finding.signature != incident.signature:
            return context
        if evidence := incident.first_finding.model_evidence:
            context = _add_model_evidence(context, evidence)
        if not incident.explanation:
            return context
        return _add_explanation(context, incident.explanation, _list_evidence(incident, finding))

    def _format_time(self, sensor_time_us: int) -> str:
        return format_timestamp(self.site.get_wall_time(sensor_time_us))


def _build_count_reasons(incident: Incident, finding: Finding) -> list[Reason]:
    rows = [Evidence(signature.count_label, count) for signature, count in incident.event_counts.items()]
    if incident.distributed_source_count:
        rows.append(Evidence("sources", incident.distributed_source_count))
    duration_us = incident.last_seen_us - incident.first_seen_us
    duration = Evidence("time taken", round(duration_us / SECOND_US, 3), "s")
    return _convert_evidence([*rows, *_list_evidence(incident, finding), duration])


def _list_evidence(incident: Incident, finding: Finding) -> list[Evidence]:
    families = Evidence("kinds of incident from this device within a day", incident.family_count)
    return [*finding.evidence, families] if incident.family_count > 1 else [*finding.evidence]


def _convert_evidence(rows: list[Evidence]) -> list[Reason]:
    return [Reason(description=label, value=Measurement(value), unit=unit) for label, value, unit in rows]


def _add_model_evidence(context: AlertContext, evidence: ModelEvidence) -> AlertContext:
    return replace(
        context,
        detector=evidence.model_label,
        verdict=evidence.verdict,
        confidence=None if evidence.confidence is None else Measurement(round(evidence.confidence, 4)),
        anomaly_score=Measurement(round(evidence.anomaly_score, 6)),
        anomaly_threshold=Measurement(round(evidence.anomaly_threshold, 6)),
    )


def _add_explanation(
    context: AlertContext, explanation: Explanation, evidence: list[Evidence]
) -> AlertContext:
    reasons = [
        Reason(
            feature=each.feature,
            description=each.description,
            value=Measurement(each.value),
            unit=each.unit,
            benign_median=Measurement(each.benign_median),
            contribution=Measurement(each.shapley_value),
        )
        for each in explanation.contributions
    ]
    return replace(
        context,
        explained_output=explanation.explained_output,
        score=Measurement(explanation.score),
        baseline=Measurement(explanation.baseline),
        reasons=reasons + _convert_evidence(evidence),
        other_contributions=Measurement(explanation.remainder),
    )
