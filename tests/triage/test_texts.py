"""Every signature and every model input has its text."""

import pytest

from flowwarden.capture.libpcap import get_compile_error
from flowwarden.detectors.registry import DETECTORS
from flowwarden.flows.cic_features import COLUMNS
from flowwarden.models.connection_features import CONNECTION_FEATURES
from flowwarden.models.sequence_features import SEQUENCE_FEATURES
from flowwarden.outputs.input_texts import INPUT_TEXTS
from flowwarden.outputs.reasons import describe_reasons
from flowwarden.outputs.summaries import SUMMARY_TEMPLATES, apply_device_names, summarize_alert
from flowwarden.triage.capture_filter import build_capture_filter
from flowwarden.triage.guides import GUIDES
from triage.snapshots import build_snapshot

SIGNATURES = {signature.id_offset: signature for detector in DETECTORS for signature in detector.signatures}
FIRST_OFFSET_WITH_OWN_SUMMARY = 50
ETHERNET = 1
ENDPOINTS = [
    {},
    {"sources": ["fd00::1"], "targets": ["fd00::2"], "protocol": "UDP", "mac": "02:00:00:00:00:01"},
    {"sources": ["fd00::1"], "targets": ["ff02::1"], "protocol": "IPv6-ICMP", "port": None},
    {"sources": ["0.0.0.0"], "protocol": "ARP", "port": None, "mac": "02:00:00:00:00:01"},
    {"sources": ["10.0.0.1", "fd00::1"], "targets": ["10.0.0.2", "fd00::2"], "protocol": "253", "port": None},
    {"sources": [f"10.0.0.{host}" for host in range(9)], "targets": [f"10.0.1.{host}" for host in range(9)]},
]


def test_every_signature_has_a_guide():
    assert GUIDES.keys() == SIGNATURES.keys()
    assert all(guide.benign_causes and guide.next_steps for guide in GUIDES.values())


def test_every_signature_without_its_own_summary_has_a_template():
    titles = {each.title for offset, each in SIGNATURES.items() if offset < FIRST_OFFSET_WITH_OWN_SUMMARY}
    assert SUMMARY_TEMPLATES.keys() == titles


@pytest.mark.parametrize("offset", GUIDES)
def test_every_capture_filter_compiles(offset):
    for fields in ENDPOINTS:
        expression = build_capture_filter(
            build_snapshot(1, domain="a.example", **fields).alert, GUIDES[offset]
        )
        assert expression and "'" not in expression and "example" not in expression
        assert get_compile_error(expression, ETHERNET, 256) == ""


def test_every_model_input_has_a_text():
    assert sorted(INPUT_TEXTS) == sorted([*COLUMNS, *SEQUENCE_FEATURES, *CONNECTION_FEATURES])


@pytest.mark.parametrize(
    ("feature", "value", "measurement", "meaning"),
    [
        (
            "left_open",
            "0.25",
            "the connection is left open: in 25% of connections (usually no)",
            "Neither side",
        ),
        ("at_once", "-1", "connections open at once: -1 (usually 0)", "The client keeps fewer"),
        ("gap", "0", "time between connections: 0 (usually 0)", ""),
        ("from_a_later_release", "2", "logged name: 2 (usually 0)", ""),
    ],
)
def test_a_reason_in_plain_words(feature, value, measurement, meaning):
    reason = {"feature": feature, "name": "logged name", "value": value, "unit": "", "usual": "0"}
    [text] = describe_reasons(build_snapshot(1, reasons=[reason | {"contribution": "-0.2"}]).alert)
    assert (text.measurement, text.weight) == (measurement, -1)
    assert text.meaning.startswith(meaning) if meaning else text.meaning is None


def test_a_summary_names_both_ends():
    alert = build_snapshot(
        1, offset=1, sources=["192.0.2.7", "192.0.2.8"], device_id="a", device_role="target"
    ).alert
    assert summarize_alert(apply_device_names(alert, "nas")) == (
        "192.0.2.7 and 1 other host sent 30 probes to closed or silent ports of nas (192.0.2.1)."
    )


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ("old-name has uploaded 1 GB.", "nas has uploaded 1 GB."),
        ("10.0.0.5 asked for 9 names.", "nas (10.0.0.5) asked for 9 names."),
        ("10.0.0.5 (fe80::5) advertises a route.", "nas (10.0.0.5, fe80::5) advertises a route."),
        ("10.0.0.55 asked old-name.", "10.0.0.55 asked old-name."),
    ],
)
def test_a_detectors_summary_gets_the_current_name(summary, expected):
    alert = build_snapshot(1, device_id="a", summary=summary).alert
    assert summarize_alert(apply_device_names(alert, "nas")) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {
                "mac": "02:00:00:00:00:01",
                "device": "10.0.0.1",
                "summary": "02:00:00:00:00:01 claims 192.0.2.1.",
            },
            "02:00:00:00:00:01 claims 192.0.2.1.",
        ),
        (
            {"device": "fd00::9", "summary": "10.0.0.5 asked 192.0.2.10 and 192.0.2.1."},
            "10.0.0.5 asked 192.0.2.10 and nas (192.0.2.1).",
        ),
    ],
)
def test_a_summary_names_its_target_and_takes_no_address_for_a_name(fields, expected):
    assert summarize_alert(build_snapshot(1, device_id="a", target_device="nas", **fields).alert) == expected
