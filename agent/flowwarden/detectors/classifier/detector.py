"""Score flows and connection sequences, and report the clients whose verdicts add up."""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import ClassVar, NamedTuple

import numpy as np
from msgspec.structs import replace

from flowwarden.detectors.classifier.connection_history import ConnectionHistory, select_first_records
from flowwarden.detectors.classifier.guessing_rules import (
    find_guessing_sequences,
    find_one_way_web_sequences,
    find_polling_sequences,
)
from flowwarden.detectors.classifier.score_accumulator import ScoreAccumulator
from flowwarden.detectors.classifier.service_history import ServiceHistory
from flowwarden.detectors.classifier.signatures import (
    DISTRIBUTED_GUESSING,
    FAMILY_SIGNATURES,
    PASSWORD_GUESSING,
    SIGNATURES,
    STEADY_RETRIES,
)
from flowwarden.detectors.classifier.steady_retries import RetryTracker, find_steady_retries
from flowwarden.detectors.classifier.verdict_weights import VerdictWeights, compute_sequence_multipliers
from flowwarden.detectors.core.base import DetectorContext
from flowwarden.detectors.core.probe_tracker import ProbeTracker
from flowwarden.models.explanation import Prediction
from flowwarden.models.flow_scoring import score_flows
from flowwarden.models.hybrid import VERDICT_NAMES, Scores, Verdict
from flowwarden.models.sequence_features import ConnectionSequences, compute_sequence_inputs
from flowwarden.models.spec import ModelName
from flowwarden.schema.arrays import Column, Mask, Records, Values
from flowwarden.schema.events import EventBatch
from flowwarden.schema.families import Family
from flowwarden.schema.findings import Endpoints, Finding, ModelEvidence
from flowwarden.schema.records import FLOW_KEY
from flowwarden.schema.signatures import Signature

_MODEL_LABELS: dict[ModelName, str] = {"flow": "flow model", "conversation": "conversation model"}
_OPAQUE_KEY = np.dtype((np.void, FLOW_KEY.itemsize))  # NumPy copies structured records field by field


class _ScoredRows(NamedTuple):
    """What one model scored in one batch."""

    model_name: ModelName
    records: Records
    record_indexes: Column
    times: Column
    values: Values
    scores: Scores
    multipliers: Column
    is_distributed: bool = False
    """The rows are sequences of a service's clients together."""

    def get_keys(self) -> Records:
        """Return the keys under which the rows' verdicts accumulate."""
        keys: Records = self.records["key"].view(_OPAQUE_KEY)[self.record_indexes]
        if self.is_distributed:
            keys.view(FLOW_KEY)["source"] = 0
        return keys


class ClassifierDetector:
    signatures: ClassVar[tuple[Signature, ...]] = SIGNATURES
    is_sheddable: ClassVar[bool] = True

    def __init__(self, table_capacity: int, probes: ProbeTracker) -> None:
        self._history = ConnectionHistory(table_capacity)
        self._service_history = ServiceHistory(table_capacity)
        self._retries = RetryTracker(table_capacity // 4)
        self._accumulator = ScoreAccumulator(table_capacity, len(FAMILY_SIGNATURES))
        self._flow_count = self._sequence_count = 0

    def configure(self, context: DetectorContext) -> None:
        self._models, self._weights = context.models, VerdictWeights(context.models)

    def process_batch(self, batch: EventBatch) -> list[Finding]:
        parts, findings = [], []
        # Sequences are scored first, because their inputs are smaller to hold while flows are scored.
        records = select_first_records(batch.connection_records)
        if len(records) and "conversation" in self._models:
            indexes, sequences = self._history.add_records(records)
            if len(indexes):
                parts.append(self._score_sequences(records, indexes, sequences))
                findings = self._divert_steady_retries(parts[0], sequences)
                findings += self._apply_guessing_rules(parts[0], sequences)
            if service_sequences := self._service_history.add_records(records):
                parts.append(self._score_service_sequences(records, *service_sequences))
        if len(batch.flows):
            parts.insert(0, self._score_flows(batch.flows))
        return self._accumulate_scores(parts) + findings if parts else []

    def flush_findings(self, now_us: int) -> list[Finding]:
        return []

    def get_counters(self) -> Mapping[str, int]:
        tables = self._history, self._service_history, self._retries
        return {
            "flows_scored": self._flow_count,
            "conversations_scored": self._sequence_count,
            "conversations_evicted": sum(table.eviction_count for table in tables),
        }

    def _score_flows(self, flows: Records) -> _ScoredRows:
        """Other detectors cover failed attempts, and a flow from server to client is uninformative."""
        indexes, values, scores = score_flows(self._models["flow"], flows, flows["is_request"])
        self._flow_count += len(indexes)
        times, multipliers = flows["export_time"][indexes], np.ones(len(indexes), np.float32)
        return _ScoredRows("flow", flows, indexes, times, values, scores, multipliers)

    def _score_sequences(
        self, records: Records, indexes: Column, sequences: ConnectionSequences
    ) -> _ScoredRows:
        model = self._models["conversation"]
        self._sequence_count += len(indexes)
        values = compute_sequence_inputs(sequences, model.spec.inputs)
        scores = model.score_rows(values)
        times, multipliers = records["time"][indexes], compute_sequence_multipliers(sequences, scores)
        if (is_guessing := self._has_family(scores, "brute-force")).any():
            multipliers[is_guessing & find_polling_sequences(sequences)] = 0
        if (needs_replies := is_guessing | self._has_family(scores, "web-attack")).any():
            multipliers[needs_replies & find_one_way_web_sequences(sequences)] = 0
        return _ScoredRows("conversation", records, indexes, times, values, scores, multipliers)

    def _score_service_sequences(
        self, records: Records, indexes: Column, sequences: ConnectionSequences
    ) -> _ScoredRows:
        """Many clients together may resemble any other attack, or nothing that the model has seen."""
        part = self._score_sequences(records, indexes, sequences)
        part.multipliers[~self._has_family(part.scores, "brute-force")] = 0
        return part._replace(is_distributed=True)

    def _has_family(self, scores: Scores, family: Family) -> Mask:
        families = ["benign", *self._models["conversation"].spec.families]
        has_family: Mask = np.equal(families, family)[scores.class_index]
        return has_family

    def _divert_steady_retries(self, part: _ScoredRows, sequences: ConnectionSequences) -> list[Finding]:
        """Count steady retries towards their own signature, and take the weight from their verdicts."""
        findings = []
        ports = part.records["key"]["destination_port"][part.record_indexes]
        is_steady, is_rejected = find_steady_retries(
            sequences, ports, self._has_family(part.scores, "brute-force")
        )
        part.multipliers[is_steady] = 0
        for row in np.flatnonzero(is_rejected).tolist():
            key = part.records["key"][part.record_indexes[row]].copy()
            key["source_port"] = 0
            starts_us = sequences.stats["start"][row, : sequences.lengths[row]].tolist()
            if period := self._retries.add_sequence(key.tobytes(), starts_us):
                findings.append(
                    _build_finding(part, row, STEADY_RETRIES, period.first_seen_us, period.connection_count)
                )
        return findings

    def _apply_guessing_rules(self, part: _ScoredRows, sequences: ConnectionSequences) -> list[Finding]:
        rows = np.flatnonzero(find_guessing_sequences(sequences)).tolist()
        starts_us = sequences.stats["start"][:, 0]
        return [_build_finding(part, row, PASSWORD_GUESSING, int(starts_us[row]), 1) for row in rows]

    def _accumulate_scores(self, parts: list[_ScoredRows]) -> list[Finding]:
        keys = np.concatenate([part.get_keys() for part in parts])
        table_rows = np.concatenate([self._weights.get_table_rows(p.model_name, p.scores) for p in parts])
        reports = self._accumulator.add_verdicts(
            keys.view(FLOW_KEY),
            np.concatenate([part.times for part in parts]),
            table_rows,
            np.concatenate([part.multipliers for part in parts]),
            *self._weights.table,
        )
        findings, offsets = [], [0, *accumulate(len(part.times) for part in parts)]
        for index, first_seen_us, verdict_count in reports:
            part_index = bisect_right(offsets, index) - 1
            part, row = parts[part_index], index - offsets[part_index]
            signature = FAMILY_SIGNATURES[self._weights.table.predicted_families[table_rows[index]]]
            prediction = Prediction.from_scores(self._models[part.model_name], part.values, part.scores, row)
            evidence = _build_evidence(part.model_name, prediction)
            finding = _build_finding(part, row, signature, first_seen_us, verdict_count, evidence)
            findings += self._split_by_source(finding, part, row) if part.is_distributed else [finding]
        return findings

    def _split_by_source(self, finding: Finding, part: _ScoredRows, row: int) -> list[Finding]:
        """Return a finding for each failed login that the service's earlier findings did not cover."""
        key = part.records["key"][part.record_indexes[row]]
        return [
            replace(
                finding,
                signature=DISTRIBUTED_GUESSING,
                endpoints=Endpoints.from_key(record["key"]),
                first_seen_us=int(record["stats"]["start"]),
                event_count=1,
            )
            for record in self._service_history.pop_records(key, finding.last_seen_us)
        ]


def _build_finding(
    part: _ScoredRows,
    row: int,
    signature: Signature,
    first_seen_us: int,
    event_count: int,
    evidence: ModelEvidence | None = None,
) -> Finding:
    record = part.records[part.record_indexes[row]]
    if part.model_name == "flow":
        totals = [record[name][["count", "sum"]].item() for name in ("forward_sizes", "backward_sizes")]
    else:
        totals = [record[name].item() for name in ("client_totals", "server_totals")]
    (packet_count, payload_bytes), (reply_packet_count, reply_bytes) = totals
    return Finding(
        signature=signature,
        endpoints=Endpoints.from_key(record["key"]),
        first_seen_us=first_seen_us,
        last_seen_us=int(part.times[row]),
        event_count=event_count,
        packet_count=packet_count,
        payload_bytes=payload_bytes,
        reply_packet_count=reply_packet_count,
        reply_bytes=reply_bytes,
        model_evidence=evidence,
    )


def _build_evidence(model_name: ModelName, prediction: Prediction) -> ModelEvidence:
    return ModelEvidence(
        model_label=_MODEL_LABELS[model_name],
        # A benign verdict raises a finding only by its anomaly score.
        verdict="anomalous" if prediction.verdict == Verdict.BENIGN else VERDICT_NAMES[prediction.verdict],
        is_weak=prediction.verdict == Verdict.WEAK,
        confidence=prediction.confidence,
        anomaly_score=prediction.anomaly_score,
        anomaly_threshold=prediction.model.spec.anomaly_threshold,
        explain=prediction.build_explanation,
    )
