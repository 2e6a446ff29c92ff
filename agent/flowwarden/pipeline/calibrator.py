"""Build a calibration from a sample of a site's traffic."""

from collections import Counter

import numpy as np

from flowwarden.common.errors import FlowwardenError
from flowwarden.common.time_units import SECOND_US, format_timestamp
from flowwarden.detectors.classifier.connection_history import ConnectionHistory, select_first_records
from flowwarden.detectors.registry import DETECTORS
from flowwarden.flows.cic_features import COLUMNS, create_column_getter
from flowwarden.models.preprocessing import compute_flow_inputs, is_scorable
from flowwarden.models.sequence_features import SEQUENCE_FEATURES, SEQUENCE_LENGTH, compute_sequence_inputs
from flowwarden.schema.alerts import Alert
from flowwarden.schema.arrays import Records, Values
from flowwarden.schema.events import EventBatch
from flowwarden.schema.findings import Endpoints
from flowwarden.schema.records import FLOW_KEY
from flowwarden.site.calibration import Calibration, InputSample, get_client_service

MIN_DURATION_SECONDS = 600
MIN_FLOW_COUNT = 300
KNOWN_SERVICE_FLOW_COUNT = 8
# The first and last packets of a capture are inside the period that was recorded.
_DURATION_TOLERANCE_SECONDS = 30
_MAX_KNOWN_SERVICES = 20_000
_SUMMARY_MESSAGES = {each.message for cls in DETECTORS for each in cls.signatures if each.is_summary}


class _Reservoir:
    """A uniform sample of bounded size: the rows with the smallest random priorities."""

    def __init__(self, capacity: int, columns: list[str], steps: int) -> None:
        self._capacity, self._columns, self._random = capacity, columns, np.random.default_rng(0)
        self._priorities, self._keys = np.empty(0), np.empty(0, FLOW_KEY)
        self._values = np.empty((0, steps, len(columns)), np.float32)

    def add_rows(self, keys: Records, values: Values) -> None:
        priorities = np.append(self._priorities, self._random.random(len(keys)))
        indexes = np.argsort(priorities)[: self._capacity]
        self._priorities, self._keys = priorities[indexes], np.concatenate([self._keys, keys])[indexes]
        self._values = np.concatenate([self._values, values])[indexes]

    def build_sample(self, excluded_hosts: set[str]) -> InputSample:
        mask = [not _involves_host(Endpoints.from_key(key), excluded_hosts) for key in self._keys]
        values = self._values[np.flatnonzero(mask)]
        return InputSample(self._columns, values.shape[1], values.astype("<f4").tobytes())


class Calibrator:
    """Pass `add_batch` to a sensor as `on_batch`, and that sensor's alerts to `build_calibration`."""

    def __init__(self) -> None:
        self._flows = _Reservoir(4000, list(COLUMNS), 1)
        self._sequences = _Reservoir(600, list(SEQUENCE_FEATURES), SEQUENCE_LENGTH)
        self._history = ConnectionHistory(4096)
        self._service_counts: Counter[bytes] = Counter()
        self._start_us, self._end_us = np.inf, -np.inf
        self._flow_count = 0

    def add_batch(self, batch: EventBatch) -> None:
        flows = batch.flows[is_scorable(create_column_getter(batch.flows))]
        values = compute_flow_inputs(create_column_getter(flows), COLUMNS, normalize_lengths=False)
        self._flows.add_rows(flows["key"], values)
        records = select_first_records(batch.connection_records)
        indexes, sequences = self._history.add_records(records)
        values = compute_sequence_inputs(sequences, list(SEQUENCE_FEATURES))
        self._sequences.add_rows(records["key"][indexes], values)
        self._flow_count += len(flows)
        if len(batch.flows):
            self._start_us = min(self._start_us, int(batch.flows["start"].min()))
            self._end_us = max(self._end_us, int(batch.flows["export_time"].max()))
        services = flows["key"].copy()
        services["source_port"] = 0
        self._service_counts.update(services.view(f"V{FLOW_KEY.itemsize}").tolist())
        if len(self._service_counts) > 2 * _MAX_KNOWN_SERVICES:
            self._service_counts = Counter(dict(self._service_counts.most_common(_MAX_KNOWN_SERVICES)))

    def build_calibration(
        self, attacks: list[Alert], target_anomaly_rate: float, now_us: int, live_seconds: float = 0
    ) -> Calibration:
        """`live_seconds` is the duration of a live sample, which includes idle time at either end."""
        excluded_hosts = {host for alert in attacks for host in _list_excluded_hosts(alert)}
        flow_sample = self._flows.build_sample(excluded_hosts)
        seconds = int(max((self._end_us - self._start_us) / SECOND_US, live_seconds))
        row_count = len(flow_sample.get_values())
        if seconds < MIN_DURATION_SECONDS - _DURATION_TOLERANCE_SECONDS or row_count < MIN_FLOW_COUNT:
            raise FlowwardenError(
                f"the sample is too short: it has {row_count:,} usable flows in {seconds // 60} minutes, "
                f"and needs {MIN_FLOW_COUNT} in {MIN_DURATION_SECONDS // 60} minutes or more; a day is best"
            )
        frequent = (
            Endpoints.from_key(np.frombuffer(key, FLOW_KEY)[0])
            for key, count in self._service_counts.items()
            if count >= KNOWN_SERVICE_FLOW_COUNT
        )
        return Calibration(
            created_at=format_timestamp(now_us),
            duration_seconds=seconds,
            flow_count=self._flow_count,
            target_anomaly_rate=target_anomaly_rate,
            known_services=[
                get_client_service(each) for each in frequent if not _involves_host(each, excluded_hosts)
            ],
            samples={"flow": flow_sample, "conversation": self._sequences.build_sample(excluded_hosts)},
        )


def is_attack(alert: Alert) -> bool:
    """A calibration is meant to learn unusual traffic, and background scanning is always present."""
    return alert.family != "unknown" and alert.details.signature not in _SUMMARY_MESSAGES


def _list_excluded_hosts(alert: Alert) -> tuple[str, ...]:
    """Return the attacker or, if the attack has many sources, its victims."""
    if alert.context.counts.source_count > 1:
        return alert.destination, *alert.context.destinations
    return (alert.source,)


def _involves_host(endpoints: Endpoints, hosts: set[str]) -> bool:
    return str(endpoints.source) in hosts or str(endpoints.destination) in hosts
