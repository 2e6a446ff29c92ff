"""Build the finding for a reported deviation."""

from functools import partial

import numpy as np

from flowwarden.detectors.baseline.anomaly import compute_distance, explain_distance
from flowwarden.detectors.baseline.continuity import Continuity
from flowwarden.detectors.baseline.review_state import ReviewState
from flowwarden.detectors.baseline.rules import is_large_upload
from flowwarden.detectors.baseline.signatures import BEACON, DETECTOR_LABEL, SIGNATURES, UPLOAD
from flowwarden.detectors.baseline.summary import build_summary, list_evidence
from flowwarden.detectors.baseline.thresholds import (
    KNOWN_PEER_DISTANCE,
    MIN_STEADY_INTERVALS,
    NEW_PEER_DISTANCE,
)
from flowwarden.detectors.core.base import DetectorContext
from flowwarden.models.hybrid import VERDICT_NAMES, Verdict
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Endpoints, Finding, ModelEvidence
from flowwarden.schema.signatures import Signature
from flowwarden.site.public_suffixes import get_registered_domain

_MIN_MEDIUM_SECONDS = 30 * 60
_SIGNATURES_BY_OFFSET = {signature.id_offset: signature for signature in SIGNATURES}


def build_finding(review: ReviewState, report: np.void, context: DetectorContext) -> Finding:
    deviation, signs, site = review.deviation, review.signs, context.site
    endpoints, totals = Endpoints.from_key(deviation["key"]), deviation["totals"]
    signature = _SIGNATURES_BY_OFFSET[report["signature_offset"]]
    device = site.inventory.find_device(endpoints.source)
    name = site.find_peer_domain(endpoints) if signs.is_named else None
    return Finding(
        signature=signature,
        endpoints=endpoints,
        first_seen_us=min(int(deviation["first_us"]), review.now_us),
        last_seen_us=review.now_us,
        event_count=int(deviation["event_count"]),
        packet_count=int(totals["sent_packets"]),
        payload_bytes=int(totals["sent_bytes"]),
        reply_packet_count=int(totals["received_packets"]),
        reply_bytes=int(totals["received_bytes"]),
        model_evidence=_build_model_evidence(deviation, context),
        evidence=list_evidence(signs),
        summary=build_summary(
            device.display_name if device else str(endpoints.source),
            (get_registered_domain(name) or name) if name else str(endpoints.destination),
            signs,
        ),
        severity=_select_severity(review, signature, report["first_clock"]),
        group_key=f"{site.baselines.get_device_id(deviation['slot'])} {report['group_key']:08x}",
    )


def _build_model_evidence(deviation: np.void, context: DetectorContext) -> ModelEvidence | None:
    """If no connection is unusual, the score explains nothing, and the counts are the reasons."""
    encoder, inputs = context.bundle.encoder, deviation["worst_inputs"].copy()
    exemplars = context.site.baselines.arrays.get_exemplars(deviation["slot"]).copy()
    if not (inputs.any() and len(exemplars)):
        return None
    distance = compute_distance(encoder, exemplars, inputs)
    threshold = NEW_PEER_DISTANCE if deviation["is_new_peer"] else KNOWN_PEER_DISTANCE
    if distance < threshold:
        return None
    return ModelEvidence(
        model_label=DETECTOR_LABEL,
        verdict=VERDICT_NAMES[Verdict.ESCALATED],
        is_weak=False,
        confidence=None,
        anomaly_score=distance,
        anomaly_threshold=threshold,
        explain=partial(explain_distance, encoder, exemplars, inputs),
    )


def _select_severity(review: ReviewState, signature: Signature, first_clock: float) -> Severity:
    """Only a working beacon beside the device's usual traffic has no common benign cause."""
    signs = review.signs
    is_beacon = signature is BEACON or (signature is not UPLOAD and signs.is_steady)
    if not (is_beacon and signs.is_new_peer and signs.is_answered) or signs.is_local:
        return Severity.LOW
    if signs.has_varied_peers:
        return Severity.MEDIUM if signs.is_unresolved else Severity.LOW
    is_long_run = signs.steady_count >= MIN_STEADY_INTERVALS and signs.is_steady
    seconds = signs.steady_seconds if is_long_run else signs.heartbeat_seconds and signs.active_seconds
    if not (seconds >= _MIN_MEDIUM_SECONDS or signs.is_unresolved or signs.is_obscure):
        return Severity.LOW
    if review.assess_continuity(first_clock) is not Continuity.CONTINUING:
        return Severity.LOW
    return Severity.HIGH if is_large_upload(signs) else Severity.MEDIUM
