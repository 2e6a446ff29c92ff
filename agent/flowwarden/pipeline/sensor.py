"""The path from decoded packets to alerts. It does no I/O and reads no clock."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from flowwarden.alerts.aggregator import IncidentAggregator, Updates
from flowwarden.alerts.builder import AlertBuilder
from flowwarden.bundles.loader import Bundle
from flowwarden.common.addresses import IPNetwork
from flowwarden.common.time_units import HOUR_US, format_timestamp
from flowwarden.decode.decoder import Decoder
from flowwarden.detectors.core.base import Detector, DetectorContext
from flowwarden.detectors.core.engine import DetectorEngine
from flowwarden.detectors.registry import DETECTORS
from flowwarden.flows.meter import FlowMeter
from flowwarden.models.hybrid import HybridModel
from flowwarden.models.spec import ModelName
from flowwarden.schema.alerts import Alert
from flowwarden.schema.arrays import Records
from flowwarden.schema.events import EventBatch
from flowwarden.schema.findings import Explanation, Finding
from flowwarden.schema.incidents import IncidentSnapshot
from flowwarden.schema.stats import Counters, StatsRecord
from flowwarden.settings.schema import Settings
from flowwarden.site.allowlist import Allowlist
from flowwarden.site.calibration import Calibration
from flowwarden.site.home_networks import build_home_networks
from flowwarden.site.state import SiteState

_FLOWS_PER_DETECTOR_SLOT = 16


class SensorConfig(NamedTuple):
    bundle: Bundle
    settings: Settings
    calibration: Calibration | None = None
    interface_networks: Sequence[IPNetwork] = ()
    host: str | None = None
    interface: str | None = None

    def get_calibrated_model(self, name: ModelName) -> HybridModel:
        model = self.bundle.models[name]
        return self.calibration.calibrate_model(name, model) if self.calibration else model


class LoadPolicy:
    """Decides which work to skip under load. This base class skips nothing."""

    is_overloaded = False

    def run_explanation(self, explain: Callable[[], Explanation]) -> Explanation | None:
        return explain()


class Sensor:
    """Times are microseconds since 1970. Each method that advances time returns the alerts that are due.

    `on_batch` receives every batch, including the flows that no detector uses. With `tracks_incidents`,
    the caller must call `take_changed_incidents` regularly.
    """

    def __init__(
        self,
        config: SensorConfig,
        *,
        detector_classes: Iterable[type[Detector]] = DETECTORS,
        load_policy: LoadPolicy | None = None,
        on_batch: Callable[[EventBatch], None] | None = None,
        tracks_incidents: bool = False,
    ) -> None:
        flow_capacity = config.settings.limits.flows
        self.decoder = Decoder()
        self._meter = FlowMeter(flow_capacity, self.decoder, requests_only=on_batch is None)
        self.site = SiteState(self._meter.clock.get_wall_time)
        self._detectors = DetectorEngine(detector_classes, flow_capacity // _FLOWS_PER_DETECTOR_SLOT)
        self._incidents = IncidentAggregator(self._detectors.signatures, self.site, tracks_incidents)
        self._load_policy, self._on_batch = load_policy or LoadPolicy(), on_batch
        self._pending_alerts: list[Alert] = []
        self._alert_count = self._suppressed_count = self._shed_explanation_count = 0
        self.configure(config)

    def configure(self, config: SensorConfig) -> None:
        """Apply new models and settings, except table capacities. All flows and incidents are kept."""
        detection, calibration = config.settings.detection, config.calibration
        home_networks = build_home_networks(detection, config.interface_networks)
        models = {name: config.get_calibrated_model(name) for name in config.bundle.models}
        known_services = calibration.known_services if calibration else ()
        self._allowlist = Allowlist(
            detection.allowlist, known_services, self.site, detection.first_signature_id
        )
        self.site.configure(home_networks)
        self._detectors.configure(
            DetectorContext(
                home_networks,
                self._allowlist,
                models,
                config.bundle,
                self.site,
                self._incidents.list_findings,
            )
        )
        self._incidents.home_networks = home_networks
        self._incidents.summary_interval_us = int(detection.summary_interval_hours * HOUR_US)
        self._alert_builder = AlertBuilder(
            config.host,
            config.interface,
            home_networks,
            detection.first_signature_id,
            config.bundle.manifest.version,
            self.site,
        )

    def process_packets(self, packets: Records) -> list[Alert]:
        """Take packets from `decoder`. Detectors run when a batch is full, and on `advance_time`."""
        self._process_batches(self._meter.add_packets(packets))
        return self._take_alerts()

    def advance_time(self, wall_time_us: int | None = None) -> list[Alert]:
        self._process_batches(self._meter.advance_time(wall_time_us))
        return self._take_alerts()

    def flush_alerts(self) -> list[Alert]:
        """End every flow, and close every incident."""
        self._process_batches(self._meter.flush_flows())
        now_us = self._meter.clock.now_us
        self._process_findings(self._detectors.flush_findings(now_us), now_us)
        self._build_alerts(self._incidents.close_all(now_us))
        return self._take_alerts()

    def take_changed_incidents(self) -> list[IncidentSnapshot]:
        return [self._alert_builder.build_snapshot(incident) for incident in self._incidents.take_changed()]

    def resume_incidents(self, snapshots: Iterable[IncidentSnapshot]) -> None:
        """An attack that is found again within the idle timeout continues its stored incident."""
        self._incidents.resumable.add_snapshots(snapshots)

    def record_clock_step(self, step_us: int) -> None:
        self._meter.clock.record_step(step_us)

    def get_wall_time(self) -> int:
        """Return the time of the latest packet, or of the latest `advance_time`."""
        return self._meter.clock.get_wall_time(self._meter.clock.now_us)

    def build_stats_record(self, wall_time_us: int, uptime_seconds: float) -> StatsRecord:
        return StatsRecord(
            timestamp=format_timestamp(wall_time_us),
            event_type="stats",
            host=self._alert_builder.host,
            interface=self._alert_builder.interface,
            counters={"uptime": int(uptime_seconds), **self.get_counters()},
        )

    def get_counters(self) -> Counters:
        table, outcomes = self._meter.table, self.decoder.get_outcome_counts()
        return {
            "decoder": self.decoder.get_counters(),
            "flow": {
                "total": table.flow_count,
                "active": table.active_count,
                "spare": table.capacity - table.active_count,
            },
            "detect": {"alert": self._alert_count, "alerts_suppressed": self._suppressed_count},
            "flowwarden": {
                "bundle": self._alert_builder.bundle_version,
                "packets_metered": outcomes.pop("metered"),
                "packets_skipped": outcomes,
                **self.decoder.get_message_counters(),
                "flows_evicted": table.eviction_count,
                "one_way_capture": int(table.is_one_way),
                **self._detectors.get_counters(),
                **self.site.get_counters(),
                "explanations_shed": self._shed_explanation_count,
                "episodes_open": len(self._incidents),
                "incidents_evicted": self._incidents.eviction_count,
            },
        }

    def _process_batches(self, batches: Iterable[EventBatch]) -> None:
        for batch in batches:
            if self._on_batch:
                self._on_batch(batch)
            self.site.process_batch(batch)
            findings = self._detectors.process_batch(batch, self._load_policy.is_overloaded)
            self._process_findings(findings, batch.watermark_us)

    def _process_findings(self, findings: list[Finding], now_us: int) -> None:
        reportable = [finding for finding in findings if not self._allowlist.matches_finding(finding)]
        self._suppressed_count += len(findings) - len(reportable)
        self._build_alerts(self._incidents.add_findings(reportable, now_us))

    def _build_alerts(self, updates: Updates) -> None:
        for update in updates:
            incident = update.incident
            if (evidence := incident.first_finding.model_evidence) and not incident.explanation:
                incident.explanation = self._load_policy.run_explanation(evidence.explain)
                self._shed_explanation_count += incident.explanation is None
            self._pending_alerts.append(self._alert_builder.build_alert(update))
            self._alert_count += 1

    def _take_alerts(self) -> list[Alert]:
        alerts, self._pending_alerts = self._pending_alerts, []
        return alerts
