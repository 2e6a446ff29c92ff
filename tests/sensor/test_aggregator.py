"""No attack hides behind an open incident, and a storm of findings raises few alerts."""

import json
from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from flowwarden.alerts import aggregator
from flowwarden.alerts.address_summary import MAX_LISTED_ADDRESSES, AddressSummary
from flowwarden.alerts.builder import AlertBuilder
from flowwarden.common.time_units import SECOND_US, format_timestamp
from flowwarden.detectors.registry import DETECTORS
from flowwarden.outputs.eve import encode_record
from flowwarden.outputs.log_filter import AlertFilter
from flowwarden.outputs.terminal import format_alert
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Endpoints, Finding, ModelEvidence
from flowwarden.schema.protocols import ICMP, TCP, UDP
from flowwarden.site.home_networks import PRIVATE_NETWORKS
from flowwarden.site.network_set import NetworkSet
from flowwarden.site.state import SiteState

SIGNATURES = {each.id_offset: each for detector in DETECTORS for each in detector.signatures}
PORT_SCAN, SWEEP, WIDE_SWEEP, FLOOD, DISTRIBUTED_FLOOD, REQUEST_FLOOD, GUESSING = 1, 2, 3, 10, 11, 31, 33
ATTACKER, OTHER_ATTACKER, VICTIM = "10.0.0.66", "10.0.0.67", "10.0.0.1"
EVIDENCE = ModelEvidence(
    model_label="flow model",
    verdict="attack",
    is_weak=False,
    confidence=1,
    anomaly_score=0,
    anomaly_threshold=1,
    explain=None,
)


def get_outside_address(index):
    return str(ip_address("198.18.0.1") + index)


def build_finding(seconds, id_offset, source=ATTACKER, destination=VICTIM, port=80, event_count=30):
    return Finding(
        signature=SIGNATURES[id_offset],
        endpoints=Endpoints(ip_address(source), ip_address(destination), 40000, port, TCP),
        first_seen_us=int(seconds * SECOND_US),
        last_seen_us=int(seconds * SECOND_US),
        event_count=event_count,
        packet_count=event_count,
        payload_bytes=0,
        model_evidence=EVIDENCE if id_offset in (REQUEST_FLOOD, GUESSING) else None,
    )


def create_aggregator():
    return aggregator.IncidentAggregator(list(SIGNATURES.values()), SiteState())


def aggregate_findings(findings, incidents=None):
    if incidents is None:
        incidents = create_aggregator()
    incidents.home_networks = NetworkSet(PRIVATE_NETWORKS)
    builder = AlertBuilder(None, None, incidents.home_networks, 0, "test", SiteState())
    end_us = max(finding.last_seen_us for finding in findings) + 3600 * SECOND_US
    alerts = [builder.build_alert(update) for update in incidents.add_findings(findings, end_us)]
    assert len(incidents) == 0
    return alerts


def count_incidents(alerts):
    return len({alert.incident_id for alert in alerts})


@pytest.mark.parametrize("interval_seconds", [30, 600], ids=["ongoing", "recurring"])
@pytest.mark.parametrize(
    ("open_id", "new_finding"),
    [
        (FLOOD, build_finding(10_000, FLOOD, source=OTHER_ATTACKER)),
        (FLOOD, build_finding(10_000, DISTRIBUTED_FLOOD, source=get_outside_address(0), port=443)),
        (SWEEP, build_finding(10_000, SWEEP, port=445)),
        (SWEEP, build_finding(10_000, PORT_SCAN)),
        (PORT_SCAN, build_finding(10_000, SWEEP, port=445)),
        (GUESSING, build_finding(10_000, GUESSING, port=21)),
    ],
)
def test_a_new_attacker_service_or_signature_is_reported_at_once(open_id, new_finding, interval_seconds):
    findings = [build_finding(time, open_id, event_count=1) for time in range(0, 11_000, interval_seconds)]
    alerts = aggregate_findings([*findings, new_finding])
    (alert,) = [alert for alert in alerts if alert.timestamp == format_timestamp(new_finding.last_seen_us)]
    assert (alert.details.signature_id, alert.source, alert.destination_port) == (
        new_finding.signature.id_offset,
        str(new_finding.endpoints.source),
        new_finding.endpoints.destination_port,
    )


def test_a_flood_that_moves_to_another_port_is_reported_within_seconds():
    alerts = aggregate_findings([build_finding(n, FLOOD, port=80 if n < 500 else 443) for n in range(510)])
    assert next(a.timestamp for a in alerts if a.destination_port == 443) <= format_timestamp(502 * SECOND_US)


@pytest.mark.parametrize(
    ("source", "destination"), [(ATTACKER, VICTIM), ("203.0.113.9", "10.0.0.2")], ids=["internal", "victim"]
)
def test_a_storm_does_not_absorb_an_internal_source_or_another_victim(source, destination):
    storm = [build_finding(n, GUESSING, get_outside_address(n)) for n in range(1000)]
    alerts = aggregate_findings([*storm, build_finding(900, GUESSING, source, destination)])
    (alert,) = [alert for alert in alerts if source in alert.context.sources]
    assert (alert.timestamp, alert.context.sources) == (format_timestamp(900 * SECOND_US), (source,))


@pytest.mark.parametrize("victim_count", [1, 20])
@pytest.mark.parametrize("interval_seconds", [0.1, 2, 20, 100])
def test_each_of_twenty_attackers_is_reported_within_five_seconds(interval_seconds, victim_count):
    findings = [
        build_finding(n * interval_seconds, PORT_SCAN, get_outside_address(n), f"10.0.1.{n % victim_count}")
        for n in range(20)
    ]
    alerts = aggregate_findings(findings)
    for finding in findings:
        alert = next(each for each in alerts if str(finding.endpoints.source) in each.context.sources)
        assert alert.timestamp <= format_timestamp(finding.last_seen_us + 5 * SECOND_US)
        assert interval_seconds < 5 or alert.source == str(finding.endpoints.source)


def test_a_new_attacker_after_a_burst_has_its_own_incident():
    bots = [
        build_finding(time, GUESSING, get_outside_address(n))
        for time in range(0, 9000, 600)
        for n in range(9)
    ]
    alerts = aggregate_findings([*bots, build_finding(8000, GUESSING, "203.0.113.9")])
    assert [a.timestamp for a in alerts if a.source == "203.0.113.9"] == [format_timestamp(8000 * SECOND_US)]


@pytest.mark.parametrize(
    "findings",
    [
        [build_finding(n, FLOOD, port=1000 + n) for n in range(50)],
        [build_finding(n, (FLOOD, REQUEST_FLOOD)[n % 2]) for n in range(50)],
        [build_finding(n, (DISTRIBUTED_FLOOD, REQUEST_FLOOD)[n % 2], f"10.1.0.{n}") for n in range(50)],
        [build_finding(n, (SWEEP, PORT_SCAN)[n % 2], port=n) for n in range(50)],
    ],
    ids=["random ports", "flood and verdicts", "distributed flood and verdicts", "scan of a subnet"],
)
def test_one_attack_is_one_incident(findings):
    alerts = aggregate_findings(findings)
    assert count_incidents(alerts) == 1 and len(alerts) <= 5


@pytest.mark.parametrize("victim_count", [1, 250])
def test_thousands_of_sources_raise_few_alerts_with_totals(victim_count):
    alerts = aggregate_findings(
        [
            build_finding(n / 100, PORT_SCAN, get_outside_address(n), f"10.0.1.{n % victim_count}")
            for n in range(5000)
        ]
    )
    context = alerts[-1].context
    assert len(alerts) <= 12 and len(context.sources) == MAX_LISTED_ADDRESSES
    assert context.counts.source_count == pytest.approx(5000, rel=0.1)
    assert context.counts.destination_count == victim_count
    assert encode_record(alerts[-1]).count(",") < 256  # Wazuh's limit on fields


def test_the_last_alert_lists_every_victim_and_the_host_filter_finds_each():
    victims = tuple(f"10.0.1.{n}" for n in range(40))
    alerts = aggregate_findings(
        [build_finding(n * 20, PORT_SCAN, ATTACKER, v) for n, v in enumerate(victims)]
    )
    assert count_incidents(alerts) == 1 and len(alerts) <= 12 and alerts[-1].context.destinations == victims
    line = encode_record(alerts[-1]).encode()
    for host in (*victims, "10.0.2.1"):
        alert_filter = AlertFilter(Severity.INFO, [], [ip_network(host)], None, None)
        is_match = alert_filter.may_match_block(line) and alert_filter.matches_line(line)
        assert is_match == (host in victims) == (host in format_alert(alerts[-1]))


@given(st.lists(st.lists(st.integers(0, 500), max_size=MAX_LISTED_ADDRESSES), max_size=6))
def test_every_address_is_listed_once_it_is_new(batches):
    summary, listed, expected = AddressSummary(), set(), set()
    for batch in batches:
        for address in map(ip_address, batch):
            summary.add_address(address)
            expected.add(address)
        listed.update(summary.list_addresses())
        summary.mark_listed()
        assert listed == expected and summary.total == len(expected)


def test_a_full_table_evicts_only_incidents_that_are_no_more_severe(monkeypatch):
    monkeypatch.setattr(aggregator, "MAX_OPEN_INCIDENTS", 2)
    guesses = [build_finding(time, GUESSING) for time in (0, 1500)]
    scans = [build_finding(1 + n * 120, PORT_SCAN, f"10.1.0.{n}") for n in range(10)]
    incidents = create_aggregator()
    alerts = aggregate_findings(guesses + scans, incidents)
    assert count_incidents(alert for alert in alerts if alert.family == "brute-force") == 1
    assert incidents.eviction_count == 9


def test_an_incident_that_finds_the_table_full_of_worse_ones_is_still_reported(monkeypatch):
    monkeypatch.setattr(aggregator, "MAX_OPEN_INCIDENTS", 1)
    findings = [
        build_finding(0, GUESSING),
        build_finding(1, PORT_SCAN, "10.1.0.1"),
        build_finding(2, GUESSING),
    ]
    alerts = aggregate_findings(findings)
    assert [alert.family for alert in alerts if not alert.context.update_index] == ["brute-force", "scan"]


@pytest.mark.parametrize(
    ("id_offset", "destination", "expected_severity"),
    [
        (SWEEP, "198.18.0.1", Severity.HIGH),
        (WIDE_SWEEP, "198.18.0.1", Severity.HIGH),
        (WIDE_SWEEP, VICTIM, Severity.MEDIUM),
        (PORT_SCAN, "198.18.0.1", Severity.MEDIUM),
    ],
)
def test_probing_thousands_of_outside_hosts_is_high(id_offset, destination, expected_severity):
    findings = [build_finding(n, id_offset, destination=destination, event_count=150) for n in range(20)]
    assert aggregate_findings(findings)[-1].severity == expected_severity


@pytest.mark.parametrize(
    ("host_count", "expected_families"), [(50, {"scan", "brute-force"}), (2000, {"scan"})]
)
def test_a_worms_logins_belong_to_its_sweep(host_count, expected_families):
    sweep = build_finding(0, WIDE_SWEEP, destination="198.18.0.1", port=23, event_count=host_count)
    alerts = aggregate_findings([sweep, build_finding(10, GUESSING, destination="198.18.0.9", port=23)])
    assert {alert.family for alert in alerts} == expected_families


@pytest.mark.parametrize(
    ("endpoints", "expected_fields"),
    [
        ((1122, 3344, UDP), {"src_port": 1122, "community_id": "1:0Mu9InQx6z4ZiCZM/7HXi2WMhOg="}),
        ((8 * 256, 0, ICMP), {"icmp_type": 8, "community_id": "1:crodRHL2FEsHjbv3UkRrfbs4bZ0="}),
        ((3 * 256 + 1, 0, ICMP), {"icmp_type": 3, "icmp_code": 1, "src_port": None, "proto": "ICMP"}),
        ((0, 0, 47), {"proto": "GRE", "dest_port": None, "icmp_type": None}),
        ((0, 0, 0), {"proto": "000", "dest_port": None}),
    ],
)
def test_an_alert_has_the_fields_of_its_protocol_and_totals_for_each_direction(endpoints, expected_fields):
    finding = replace(
        build_finding(0, FLOOD),
        endpoints=Endpoints(ip_address("1.2.3.4"), ip_address("5.6.7.8"), *endpoints),
        reply_packet_count=2,
        reply_bytes=7,
    )
    record = json.loads(encode_record(aggregate_findings([finding])[0]))
    assert {name: record.get(name) for name in expected_fields} == expected_fields
    assert [record["flow"][name] for name in ("pkts_toserver", "pkts_toclient", "bytes_toclient")] == [
        30,
        2,
        7,
    ]
