"""The contract of `Detector`, for every registered detector and for one that is defined here."""

import msgspec
import numpy as np
import pytest

from flowwarden.detectors.core.base import DetectorContext
from flowwarden.detectors.core.engine import DetectorEngine
from flowwarden.detectors.registry import DETECTORS
from flowwarden.flows import batch_buffer
from flowwarden.pipeline.batch_reader import read_batches
from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.schema.events import EventBatch
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Endpoints, Finding
from flowwarden.schema.records import CONNECTION_EVENT, CONNECTION_RECORD, FLOW_RECORD
from flowwarden.schema.signatures import GroupBy, Signature
from flowwarden.settings.schema import Settings
from flowwarden.site.allowlist import Allowlist
from flowwarden.site.home_networks import build_home_networks
from flowwarden.site.state import SiteState
from packets import build_connection
from sensor import baseline_attacks, covert_attacks, inventory_attacks, lan_attacks
from sensor.attacks import ATTACKS
from sensor_runner import load_default_bundle, write_temporary_capture
from traffic import IPV4, build_background_scan, build_port_scan

PUBLISHED_SIGNATURES = {
    1: ("scan", "Port scan"),
    2: ("scan", "Host sweep"),
    3: ("scan", "Sweep across networks"),
    4: ("scan", "Digest of background probing"),
    10: ("flood", "Flood from one source"),
    11: ("flood", "Flood from many sources"),
    20: ("slow-dos", "Connections held open"),
    30: ("scan", "Flows like a scan"),
    31: ("flood", "Flood of requests"),
    32: ("slow-dos", "Slow requests"),
    33: ("brute-force", "Password guessing"),
    34: ("web-attack", "Web scanning or attack"),
    35: ("botnet", "Botnet traffic"),
    36: ("infiltration", "Infiltration"),
    37: ("unknown", "Unusual traffic, for review"),
    40: ("brute-force", "Repeated failed logins: a stale password, or slow password guessing"),
    41: ("brute-force", "Password guessing from many sources"),
    42: ("brute-force", "Password guessing in one connection"),
}
"""Users' SIEM rules match these, so an entry never changes. A new signature needs no entry until release."""

TELNET_SIGNATURE = Signature(
    id_offset=999,
    title="Telnet connection",
    family="infiltration",
    severity=Severity.HIGH,
    group_by=GroupBy.DESTINATION,
    count_label="Telnet connections",
)


class TelnetDetector:
    signatures = (TELNET_SIGNATURE,)
    is_sheddable = False

    def __init__(self, table_capacity, probes):
        self.connection_count = 0

    def configure(self, context):
        pass

    def process_batch(self, batch):
        records = batch.connection_records
        records = records[(records["key"]["destination_port"] == 23) & (records["has_handshake"] == 1)]
        self.connection_count += len(records)
        return [
            Finding(
                signature=TELNET_SIGNATURE,
                endpoints=Endpoints.from_key(record["key"]),
                first_seen_us=int(record["stats"]["start"]),
                last_seen_us=int(record["time"]),
                event_count=1,
                packet_count=int(record["stats"]["packet_count"]),
                payload_bytes=int(record["stats"]["client"]["payload_bytes"]),
            )
            for record in records
        ]

    def flush_findings(self, now_us):
        return []

    def get_counters(self):
        return {"telnet_connections": self.connection_count}


for_each_detector = pytest.mark.parametrize("detector_class", DETECTORS, ids=lambda cls: cls.__name__)


@pytest.fixture(scope="module")
def capture_path():
    """Every attack in each `ATTACKS`, each with its own hosts, during an hour of background scanning."""
    packets = build_background_scan(IPV4, IPV4.victim, hours=1)
    for index, build_attack in enumerate(ATTACKS.values(), 10):
        packets += build_attack(IPV4._replace(attacker=f"10.{index}.1.66", victim=f"10.{index}.2.10"))
    for module in (lan_attacks, covert_attacks, inventory_attacks, baseline_attacks):
        packets += [packet for build_attack in module.ATTACKS.values() for packet in build_attack()]
    with write_temporary_capture(packets) as path:
        yield path


@pytest.fixture(scope="module")
def batches(capture_path):
    """Small batches, so that an attack spans many and a detector must keep state between them."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(batch_buffer, "BATCH_FLOW_COUNT", 8)
        return list(read_batches(capture_path, with_protocol_events=True))


def build_context(site):
    home_networks, bundle = build_home_networks(Settings().detection, ()), load_default_bundle()
    site.configure(home_networks)
    return DetectorContext(home_networks, Allowlist([], []), bundle.models, bundle, site, list)


def build_empty_batch(watermark_us):
    arrays = (np.empty(0, dtype) for dtype in (FLOW_RECORD, CONNECTION_EVENT, CONNECTION_RECORD))
    return EventBatch(*arrays, watermark_us)


def create_engine(detector_class, site=None):
    engine = DetectorEngine([detector_class], 1024)
    engine.configure(build_context(site or SiteState()))
    return engine


def run_detector(detector_class, batches, reconfigure=False):
    """Return the findings, without their `explain` callbacks, and the final counters."""
    site = SiteState()
    engine, findings = create_engine(detector_class, site), []
    for batch in batches:
        site.process_batch(batch)
        findings += engine.process_batch(batch)
        if reconfigure:
            engine.configure(build_context(site))
    findings += engine.flush_findings(batches[-1].watermark_us)
    return list(map(remove_callback, findings)), engine.get_counters()


def remove_callback(finding):
    evidence = finding.model_evidence and msgspec.structs.replace(finding.model_evidence, explain=None)
    return msgspec.structs.replace(finding, model_evidence=evidence)


def create_sensor(detector_classes):
    return Sensor(SensorConfig(load_default_bundle(), Settings()), detector_classes=detector_classes)


def test_signature_ids_and_titles_are_unique():
    signatures = [signature for cls in DETECTORS for signature in cls.signatures]
    assert len({signature.id_offset for signature in signatures}) == len(signatures)
    assert len({signature.title for signature in signatures}) == len(signatures)


def test_published_signatures_keep_their_ids():
    signatures = {each.id_offset: (each.family, each.title) for cls in DETECTORS for each in cls.signatures}
    assert PUBLISHED_SIGNATURES.items() <= signatures.items()


@for_each_detector
def test_findings_use_only_declared_signatures(detector_class, batches):
    findings, _ = run_detector(detector_class, batches)
    assert findings, "add an attack that this detector finds to ATTACKS"
    assert {finding.signature for finding in findings} <= set(detector_class.signatures)
    assert all(finding.first_seen_us <= finding.last_seen_us for finding in findings)


@for_each_detector
def test_empty_batches_and_flushes_raise_no_findings(detector_class):
    engine = create_engine(detector_class)
    for now_us in (0, 10**6, 10**12):
        assert engine.process_batch(build_empty_batch(now_us)) == engine.flush_findings(now_us) == []
    assert not any(engine.get_counters().values())


@for_each_detector
def test_interleaved_empty_batches_change_nothing(detector_class, batches):
    interleaved = [each for batch in batches for each in (batch, build_empty_batch(batch.watermark_us))]
    assert run_detector(detector_class, interleaved) == run_detector(detector_class, batches)


@for_each_detector
def test_a_second_flush_repeats_no_finding(detector_class, batches):
    engine = create_engine(detector_class)
    for batch in batches:
        engine.process_batch(batch)
    engine.flush_findings(batches[-1].watermark_us)
    assert engine.flush_findings(batches[-1].watermark_us) == []


@for_each_detector
def test_the_same_input_gives_the_same_findings(detector_class, batches):
    assert run_detector(detector_class, batches) == run_detector(detector_class, batches)


@for_each_detector
def test_configure_keeps_state(detector_class, batches):
    assert run_detector(detector_class, batches, reconfigure=True) == run_detector(detector_class, batches)


@for_each_detector
def test_counters_are_integers(detector_class, batches):
    _, counters = run_detector(detector_class, batches)
    assert {(type(name), type(value)) for name, value in counters.items()} == {(str, int)}


@for_each_detector
def test_a_detector_raises_alerts_without_the_others(detector_class, capture_path):
    alerts = list(replay_captures([capture_path], create_sensor([detector_class])))
    assert alerts
    assert {alert.details.signature for alert in alerts} <= {
        each.message for each in detector_class.signatures
    }


def test_a_new_detector_needs_only_a_registry_entry():
    host_pairs = [("10.0.0.1", "10.0.1.1"), ("10.0.0.2", "10.0.1.1"), ("10.0.0.1", "10.0.1.2")]
    packets = build_port_scan(IPV4)
    for time, (client, server) in enumerate(host_pairs):
        packets += build_connection(time, (client, 40000), (server, 23))
    sensor = create_sensor([*DETECTORS, TelnetDetector])
    with write_temporary_capture(packets) as path:
        last_alerts = {alert.incident_id: alert for alert in replay_captures([path], sensor)}.values()
    first_id = Settings().detection.first_signature_id
    assert sorted(
        (
            alert.details.signature_id - first_id,
            alert.destination,
            alert.severity,
            alert.context.counts.source_count,
        )
        for alert in last_alerts
    ) == [
        (1, IPV4.victim, Severity.LOW, 1),
        (999, "10.0.1.1", Severity.HIGH, 1),
        (999, "10.0.1.1", Severity.HIGH, 1),
        (999, "10.0.1.2", Severity.HIGH, 1),
    ]
    assert sensor.get_counters()["flowwarden"]["telnet_connections"] == 3
