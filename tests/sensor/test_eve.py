"""The demo's alerts, as EVE records and as terminal text."""

import json
import re

import jsonschema
import pytest

from flowwarden.outputs.eve import decode_alert
from flowwarden.outputs.journal import build_journal_entry
from flowwarden.outputs.summaries import SUMMARY_TEMPLATES, get_title
from flowwarden.outputs.terminal import format_alert
from packets import ACK, SYN, build_tcp
from sensor.attacks import ATTACKS
from sensor.site_alerts import collect_site_alerts
from sensor_runner import analyze_packets, write_temporary_capture
from traffic import IPV6


@pytest.fixture(scope="module")
def demo_records(flowwarden):
    return [json.loads(line) for line in flowwarden("demo", "--json").stdout.splitlines()]


def count_leaves(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 1 if children is None else sum(map(count_leaves, children))


def test_records_validate_against_suricatas_schema(shared, demo_records):
    validator = jsonschema.Draft7Validator(json.loads((shared / "data" / "eve-schema.json").read_text()))
    *alerts, stats = demo_records
    alerts += [alert for attack in ATTACKS.values() for alert in analyze_packets(attack(IPV6)).alerts]
    for record in [
        *alerts,
        *collect_site_alerts(),
        stats | {"stats": {k: v for k, v in stats["stats"].items() if k != "flowwarden"}},
    ]:
        validator.validate(record)


def test_every_detector_without_a_template_writes_a_summary():
    alerts = [decode_alert(json.dumps(record).encode()) for record in collect_site_alerts()]
    assert alerts
    assert {get_title(alert) for alert in alerts if not alert.context.summary} <= SUMMARY_TEMPLATES.keys()


def test_the_journal_has_the_names_of_an_alert():
    entries = [build_journal_entry(decode_alert(json.dumps(each).encode())) for each in collect_site_alerts()]
    for name in ("INCIDENT", "SUMMARY", "DEVICE", "DOMAIN", "SOURCE_MAC"):
        assert any(entry.get(f"FLOWWARDEN_{name}") for entry in entries), name


def test_the_demo_finds_its_attacks_in_small_records(demo_records):
    assert {r["alert"]["metadata"]["family"][0] for r in demo_records[:-1]} >= {
        "scan",
        "brute-force",
        "slow-dos",
        "inventory",
    }
    assert demo_records[-1]["event_type"] == "stats"
    assert max(map(count_leaves, demo_records)) < 100


def test_output_does_not_depend_on_the_random_hash_key(flowwarden, demo_records):
    assert [json.loads(line) for line in flowwarden("demo", "--json").stdout.splitlines()][
        :-1
    ] == demo_records[:-1]


def test_terminal_output_has_bars_and_no_escape_sequences(flowwarden):
    process = flowwarden("demo")
    assert "█" in process.stdout and "usually" in process.stdout and "\x1b" not in process.stdout
    assert (process.returncode, process.stderr) == (0, "")


def test_the_demo_shows_each_incident_once_and_points_to_the_web_page(flowwarden, demo_records):
    text = flowwarden("demo").stdout
    assert len(re.findall(r"\[[0-9a-f]{8}\]\n", text)) == len({each["flow_id"] for each in demo_records[:-1]})
    assert "sent 144 probes to closed or silent ports of nas (192.168.1.10)" in text
    assert text.endswith("demo --save example\n    flowwarden web --state-dir example\n")


def test_control_characters_in_a_record_are_escaped(demo_records):
    alert = decode_alert(json.dumps(demo_records[0] | {"src_ip": "\x1b[2J"}).encode())
    assert "\x1b" not in format_alert(alert)


def test_control_characters_in_a_file_name_are_escaped(flowwarden):
    process = flowwarden("analyze", "no\x1b[2Jsuch")
    assert process.stderr == "flowwarden: no\\x1b[2Jsuch: No such file or directory\n"


def test_analyze_warns_of_a_one_way_capture(flowwarden):
    packets = [
        (index + step / 100, build_tcp(("10.0.0.2", 40000 + index), ("10.0.0.1", 80), flags))
        for index in range(200)
        for step, flags in enumerate([SYN] + [ACK] * 5)
    ]
    with write_temporary_capture(packets) as path:
        assert "only one direction" in flowwarden("analyze", path).stdout
        assert "only one direction" in flowwarden("analyze", "--json", path).stderr
