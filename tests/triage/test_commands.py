import json
import os
import time
from html.parser import HTMLParser
from ipaddress import ip_network

import pytest

from flowwarden.common.time_units import HOUR_US, MINUTE_US
from flowwarden.outputs.journal import build_journal_entry
from flowwarden.schema.device_profiles import HourlyTraffic
from flowwarden.storage.coverage import CoverageInterval, save_interval
from flowwarden.storage.device_store import save_devices
from flowwarden.storage.files import get_database_path
from flowwarden.storage.profile_store import save_usage
from flowwarden.triage.incident_filter import IncidentFilter
from flowwarden.triage.incidents import list_incidents
from flowwarden.triage.statistics import build_timeline, count_by_device
from triage.snapshots import HOSTILE_NAMES, NOW_US, build_device, get_id

MAC = "02:00:00:00:00:0a"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def parse_numbers(output):
    return sorted(json.loads(line)["flow_id"] >> 20 for line in output.splitlines())


@pytest.fixture
def site(connection, save_incident):
    save_devices(connection, [build_device("d1", "10.0.0.5", name="Büro NAS", macs=[MAC])])
    save_incident(1, minutes_ago=300, severity=1, device_id="d1", domain="cdn.a.example")
    save_incident(
        2,
        minutes_ago=200,
        offset=1,
        severity=3,
        sources=["10.0.0.7"],
        targets=["10.0.0.5"],
        target_device_id="d1",
    )
    save_incident(
        3, minutes_ago=100, sources=["fd00::1"], targets=["fd00::2", "fd00::3"], domain="ba.example"
    )
    save_incident(
        4, minutes_ago=1, severity=4, sources=["10.0.1.1"], targets=["10.0.1.2"], mac="02:00:00:00:00:0b"
    )


@pytest.mark.parametrize("command", ["incidents --json", "tail --json"])
@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        ("", [1, 2, 3, 4]),
        ("-n 2", [3, 4]),
        ("--severity medium", [1, 3]),
        ("--family scan --family flood", [2]),
        ("--since 4h --until 1h", [2, 3]),
        ("--host 10.0.0.0/24", [1, 2]),
        ("--host fd00::3 --host 10.0.1.2", [3, 4]),
        ("--host 'bÜro nas'", [1, 2]),
        ("--host 02-00-00-00-00-0A", [1, 2]),
        ("--host 02:00:00:00:00:0b", [4]),
        ("--host A.example", [1]),
        ("--host %", []),
    ],
)
def test_incidents_and_tail_filter_alike(site, run_command, command, options, numbers):
    assert parse_numbers(run_command(f"{command} {options}")) == numbers


def test_pages_and_totals(site, connection):
    page = list_incidents(connection, IncidentFilter(), limit=2, offset=1)
    assert ([each.id for each in page.incidents], page.total_count) == ([get_id(3), get_id(2)], 4)
    assert count_by_device(connection, IncidentFilter()) == {"d1": (1, 1)}
    timeline = build_timeline(connection, IncidentFilter(), NOW_US - 4 * HOUR_US, HOUR_US, 3)
    assert [bucket.by_severity for bucket in timeline] == [{3: 1}, {}, {2: 1}]
    host_filter = IncidentFilter(hosts=[ip_network("10.0.0.7")])
    timeline = build_timeline(connection, host_filter, NOW_US - 200 * MINUTE_US, HOUR_US, 3)
    assert [bucket.by_severity for bucket in timeline] == [{3: 1}, {}, {}]  # it was already open


def test_times_are_local(save_incident, run_command, monkeypatch):
    save_incident(1, minutes_ago=(NOW_US - 30 * HOUR_US) / MINUTE_US)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XYZ-9")
        time.tzset()
        outputs = [run_command("incidents --since", f"1970-01-02T{hour}") for hour in ("14:30", "15:30")]
    time.tzset()
    assert "1970-01-02 15:00" in outputs[0] and outputs[1] == "No incidents.\n"


def test_show_explains_the_incident(site, save_incident, run_command):
    reason = {
        "feature": "server_echoes",
        "name": "x",
        "value": "2",
        "unit": "",
        "usual": "0",
        "contribution": "1",
    }
    save_incident(5, device_id="d1", reasons=[reason])
    output = run_command("incidents show", get_id(5))
    for text in (
        "Büro NAS (10.0.0.5) seems to be guessing passwords on port 22 (SSH) of 192.0.2.1.",
        "The server keeps sending messages of one size",
        "2 (usually 0)",
        "password that has changed",
        "'host 10.0.0.5 and host 192.0.2.1 and tcp port 22'",
    ):
        assert text in output
    assert output.count("TCP 10.0.0.5:40000 -> 192.0.2.1:22") == 1
    details = json.loads(run_command("incidents show --json", get_id(5)))
    assert [each["id"] for each in details["related"]] == [get_id(2), get_id(1)]
    assert details["alert"]["flow_id"] == details["flow_id"]


def test_a_new_device_has_a_vendor_and_no_target(connection, save_incident, run_command):
    save_devices(connection, [build_device("d1", "10.0.0.5", macs=["b8:27:eb:00:00:01"])])
    save_incident(
        1, offset=90, device_id="d1", targets=["10.0.0.5"], protocol="000", port=None, summary="Joined."
    )
    output = run_command("incidents show", get_id(1))
    assert "Raspberry Pi" in output and "Target" not in output and "->" not in run_command("tail")


def test_acknowledging(site, run_command):
    run_command("incidents ack", get_id(1), get_id(2))
    run_command("incidents unack --json", get_id(2))
    assert "1 incident" in run_command("incidents ack --all --severity medium")
    assert parse_numbers(run_command("incidents --json --status new")) == [2, 4]


@pytest.mark.parametrize("command", ["incidents", "tail"])
def test_muted_incidents_are_shown_on_request(site, run_command, command):
    assert "unmute m1" in run_command("mute --for 30d --reason backup", get_id(1))
    assert parse_numbers(run_command(command, "--json")) == [2, 3, 4]
    assert parse_numbers(run_command(command, "--json", "--muted")) == [1, 2, 3, 4]
    mute = json.loads(run_command("mute --list --json"))
    assert (mute["hits"], mute["reason"]) == (1, "backup") and mute["expires"] > mute["created"]
    run_command("unmute m1")
    assert parse_numbers(run_command(command, "--json")) == [1, 2, 3, 4]


def test_tail_applies_a_mute_before_the_store_has_the_incident(save_incident, run_command):
    save_incident(1, port=23, is_stored=False)
    save_incident(2)
    save_incident(3, is_stored=False)
    run_command("mute", get_id(2))
    output = run_command("tail -n 1")
    assert f"[{get_id(1)}]" in output and "Muted alerts hidden: 2" in output


def test_tail_shows_current_names_and_survives_a_damaged_store(site, connection, run_command, state_dir):
    output = run_command("tail")
    assert "device Büro NAS, domain cdn.a.example" in output and "MAC 02:00:00:00:00:0b" in output
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    connection.close()
    get_database_path(state_dir).write_bytes(b"damaged" * 1000)
    assert "old-name (10.0.0.5) seems" in run_command("tail")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("incidents show", "usage: flowwarden incidents show ID"),
        ("incidents show ffff", "no stored incident"),
        ("incidents show 0000", "ambiguous"),
        ('incidents show "\' OR 1"', "not an incident id"),
        ("incidents show 99999999999999999999999", "not an incident id"),
        ("incidents ack", "usage"),
        ("incidents label 00000001 fine", "not a label"),
        ("incidents --host 10.0.0.256", "expected an IP address"),
        ("incidents --host \udcff", "expected an IP address"),
        ("incidents --since yesterday", "expected a time"),
        ("mute 00000001 --for 30", "expected a duration"),
        ("mute 00000001 --for 0s", "must be above 0"),
        ("mute 00000001 --for 999999999w", "at most 3650d"),
        (f"mute 00000001 --reason {'x' * 501}", "the limit is 500"),
        ("mute 00000001 --any-source --any-target --any-signature", "hide too much"),
        ("unmute m7", "no mute matches"),
        ("unmute 00000001", "no mute matches"),
        ("report -o - --since 2999-01-01", "must be before"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_bad_input_gets_a_clear_error(site, run_command, command, message):
    assert message in run_command(command, is_error=True)


@pytest.mark.parametrize("command", ["incidents", "mute --list", "unmute m1", "report -o -"])
def test_a_missing_store_is_reported_and_not_created(run_command, state_dir, command):
    assert "has no store yet" in run_command(command, is_error=True) and not state_dir.exists()


@pytest.mark.parametrize("name", HOSTILE_NAMES, ids=["HTML", "escape", "newline", "formula"])
def test_a_name_from_the_wire_stays_text(connection, save_incident, run_command, name):
    save_devices(connection, [build_device("d1", "10.0.0.5", host_names=[name])])
    save_usage(connection, "d1", 0, [HourlyTraffic(start_us=NOW_US, sent_bytes=1, received_bytes=1)])
    save_interval(connection, CoverageInterval(NOW_US - HOUR_US, NOW_US, name))
    fields = {"device_id": "d1", "device": name, "domain": name}
    reasons = [{"name": name, "value": "1", "unit": name}]
    snapshots = [save_incident(1, **fields), save_incident(2, summary=name, reasons=reasons, **fields)]
    page = Page(run_command("report -o -"))
    assert not {"script", "img"} & page.tags and not {"src", "href"} & page.attributes
    outputs = [page.text, *(text for each in snapshots for text in build_journal_entry(each.alert).values())]
    for command in ("incidents", "incidents show 00000002", "tail"):
        outputs += [run_command(command), run_command(command, "--json")]
    outputs += [run_command("mute 00000001 --reason", name), run_command("incidents label 00000001 benign")]
    outputs += [
        run_command("mute --list"),
        run_command("incidents show 0000", is_error=True),
        run_command("unmute m1"),
    ]
    for line in "\n".join(outputs).split("\n"):
        assert line.isprintable() and not line.startswith("forged")
    if name.isprintable():
        assert page.text.count(name) == 8  # every occurrence, exactly as it was sent


def test_the_report_covers_its_period(site, connection, save_incident, run_command, tmp_path):
    save_incident(5, minutes_ago=8 * 24 * 60, targets=["192.0.2.99"])
    save_usage(connection, "d1", 0, [HourlyTraffic(start_us=NOW_US, sent_bytes=7_000_000, received_bytes=1)])
    for start_hours, end_hours in ((30, 5), (2, 0)):
        save_interval(
            connection, CoverageInterval(NOW_US - start_hours * HOUR_US, NOW_US - end_hours * HOUR_US, None)
        )
    run_command("mute", get_id(4))
    run_command("report -o", tmp_path / "report.html")
    text = Page((tmp_path / "report.html").read_text()).text
    for expected in (
        "3 incidents to review",
        "1 muted incident",
        MAC,
        "7 MB",
        "the sensor was not running 3 h",
    ):
        assert expected in text
    assert "192.0.2.99" not in text and "192.0.2.99" in run_command("report -o - --since 9d")


def test_a_report_tells_old_captures_from_a_stopped_sensor(connection, save_incident, run_command):
    end_us = save_incident(1, minutes_ago=100_000).last_seen_us
    save_interval(connection, CoverageInterval(end_us - HOUR_US, end_us, None), is_live=False)
    assert "1 incident to review" in run_command("report -o -")
    save_interval(connection, CoverageInterval(end_us, end_us + 1, None))
    assert "The sensor was not watching" in run_command("report -o -")


@pytest.mark.parametrize(
    "name",
    ["state/store/flowwarden.db", "state/store/new", "state/eve.json", "settings.yaml", "link", "a.pcap"],
)
def test_the_report_overwrites_no_input(site, run_command, state_dir, tmp_path, name):
    (tmp_path / "settings.yaml").write_text("{}")
    (tmp_path / "a.pcap").write_bytes(bytes.fromhex("d4c3b2a1") + bytes(20))
    (tmp_path / "link").symlink_to(get_database_path(state_dir))
    command = "report --config", tmp_path / "settings.yaml", "-o"
    assert "choose another output path" in run_command(*command, tmp_path / name, is_error=True)
    for _ in range(2):
        run_command(*command, state_dir / "report.html")


@pytest.mark.parametrize("command", ["incidents show 00000001", "mute --list", "report -o -"])
def test_the_commands_do_not_import_numpy(site, flowwarden, state_dir, command):
    result = flowwarden(
        *command.split(), "--state-dir", state_dir, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert result.returncode == 0 and "sqlite3" in result.stderr and "numpy" not in result.stderr


def test_ack_all_refuses_a_limit(site, run_command, get_statuses):
    assert "takes no -n" in run_command("incidents ack --all -n 1", is_error=True)
    assert set(get_statuses().values()) == {"new"}
