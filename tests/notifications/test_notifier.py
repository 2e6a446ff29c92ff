"""The notifier, with a real store, Apprise and servers on loopback. The tests pass it the time."""

import json
import os
from contextlib import closing
from functools import cache
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from flowwarden.common.time_units import HOUR_US, get_wall_time_us
from flowwarden.notifications import notifier as notifier_module
from flowwarden.notifications.delivery import redact_url
from flowwarden.notifications.delivery_status import get_delivery_status
from flowwarden.notifications.health_watcher import GRACE_SECONDS
from flowwarden.notifications.notifier import FIRST_RETRY_SECONDS, Notifier
from flowwarden.notifications.state import get_state_path, try_lock
from flowwarden.notifications.storm_limit import WINDOW_SECONDS
from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.schema.families import Severity
from flowwarden.schema.incident_ids import format_incident_id
from flowwarden.settings.notifications import NotificationSettings
from flowwarden.settings.schema import Settings
from flowwarden.storage.database import open_database
from flowwarden.storage.files import get_database_path, move_damaged_database
from flowwarden.storage.incident_store import save_incidents
from flowwarden.triage.mutes import mute_incident
from notification_servers import SECRET, RecordingServer
from sensor_runner import load_default_bundle, write_temporary_capture
from traffic import IPV4, build_port_scan

HOSTILE_TEXT = "<b>x</b>\x1b[2J\nBcc: a@b.test"


@cache
def build_snapshot():
    sensor = Sensor(SensorConfig(load_default_bundle(), Settings()), tracks_incidents=True)
    with write_temporary_capture(build_port_scan(IPV4)) as path:
        list(replay_captures([path], sensor))
    return sensor.take_changed_incidents()[0]


class Site:
    def __init__(self, state_dir, protocol):
        self.state_dir, self.server, self._ids = state_dir, RecordingServer(protocol), count(1)
        get_state_path(state_dir).parent.mkdir()

    def close(self):
        self.server.stop()

    def start_notifier(self, **settings):
        return Notifier(self.state_dir, NotificationSettings(url=self.server.url, **settings))

    def add_incident(self, severity=Severity.LOW, incident_id=None, age_us=0, **context):
        snapshot, time_us = build_snapshot(), get_wall_time_us() - age_us
        details = replace(snapshot.alert.details, severity=severity)
        details = replace(details, context=replace(details.context, **context))
        alert = replace(snapshot.alert, incident_id=incident_id or next(self._ids) << 40, details=details)
        with open_database(self.state_dir, create=True) as connection:
            save_incidents(
                connection, [replace(snapshot, alert=alert, first_seen_us=time_us, last_seen_us=time_us)]
            )
        return alert.incident_id


@pytest.fixture
def site(tmp_path, request):
    with closing(Site(tmp_path, getattr(request, "param", "http"))) as site:
        yield site


@pytest.fixture
def without_health_checks(monkeypatch):
    monkeypatch.setattr(notifier_module.HealthWatcher, "poll_change", lambda *arguments: None)


def test_an_incident_is_sent_when_it_reaches_the_severity_and_when_it_worsens(site):
    notifier, incident_id = site.start_notifier(min_severity="medium"), 7 << 40
    for now, severity in enumerate([Severity.LOW, Severity.MEDIUM, Severity.MEDIUM, Severity.HIGH]):
        site.add_incident(severity, incident_id)
        notifier.run_tasks(now)
    site.start_notifier().run_tasks(0)
    assert site.server.titles == ["Now MEDIUM: Port scan", "Now HIGH: Port scan"]
    assert IPV4.attacker in site.server.messages[0].body
    assert f"incidents show {format_incident_id(incident_id)}" in site.server.messages[0].body


def test_the_first_start_skips_old_incidents_and_a_replaced_store_is_read_from_its_start(site):
    for _ in range(3):
        site.add_incident(age_us=HOUR_US)
    notifier = site.start_notifier()
    notifier.run_tasks(0)
    move_damaged_database(site.state_dir)
    notifier.run_tasks(1)
    site.add_incident(Severity.HIGH)
    notifier.run_tasks(2)
    assert site.server.titles == ["HIGH: Port scan"]


def test_a_replaced_store_that_has_passed_the_cursor_loses_nothing(site):
    site.add_incident()
    site.start_notifier().run_tasks(0)
    move_damaged_database(site.state_dir)
    for severity in (Severity.HIGH, Severity.MEDIUM):
        site.add_incident(severity)
    site.start_notifier().run_tasks(0)
    assert site.server.titles == ["LOW: Port scan", "HIGH: Port scan", "MEDIUM: Port scan"]


@pytest.mark.parametrize("has_empty_store", [False, True])
def test_a_restored_backup_is_not_sent_again(site, has_empty_store):
    site.add_incident(age_us=2 * HOUR_US)
    backup = get_database_path(site.state_dir).read_bytes()
    site.add_incident(age_us=HOUR_US)
    notifier = site.start_notifier()
    notifier.run_tasks(0)
    move_damaged_database(site.state_dir)
    if has_empty_store:
        with open_database(site.state_dir, create=True):
            notifier.run_tasks(1)
    get_database_path(site.state_dir).write_bytes(backup)
    notifier.run_tasks(2)
    site.add_incident(Severity.HIGH)
    notifier.run_tasks(3)
    assert site.server.titles == ["HIGH: Port scan"]


def test_saved_captures_send_nothing(site, flowwarden):
    site.add_incident(age_us=HOUR_US)
    notifier = site.start_notifier()
    notifier.run_tasks(0)
    flowwarden("demo", "--save", site.state_dir, check=True)
    notifier.run_tasks(1)
    assert site.server.messages == []


def test_an_unreadable_store_shows_in_the_status_until_it_is_replaced(site):
    site.add_incident(age_us=HOUR_US)
    get_database_path(site.state_dir).write_bytes(b"x" * 8192)
    notifier, descriptor = site.start_notifier(), try_lock(site.state_dir)
    notifier.run_tasks(0)
    assert "is damaged" in get_delivery_status(site.state_dir, True).summary
    move_damaged_database(site.state_dir)
    notifier.run_tasks(1)
    assert not get_delivery_status(site.state_dir, True).is_failing
    os.close(descriptor)


def test_turning_notifications_off_discards_the_queue(site, flowwarden, tmp_path):
    site.add_incident(age_us=2 * HOUR_US)
    site.start_notifier().run_tasks(0)
    (path := tmp_path / "settings.yaml").write_text(f"state_dir: {tmp_path}\n")
    flowwarden("notify", "--config", path, check=True)
    site.add_incident(age_us=HOUR_US)
    site.start_notifier().run_tasks(0)
    assert site.server.messages == []


def test_a_failed_delivery_backs_off_survives_a_restart_and_shows_no_secret(site, caplog):
    site.server.stop()
    site.server.start(status=503)
    site.add_incident()
    notifier = site.start_notifier()
    for now in range(3 * FIRST_RETRY_SECONDS):
        notifier.run_tasks(now)
    state_text = get_state_path(site.state_dir).read_text()
    assert json.loads(state_text)["failure_count"] == 2 and "503" in state_text
    assert SECRET not in state_text + caplog.text
    site.server.stop()
    site.server.start()
    site.start_notifier().run_tasks(0)
    assert site.server.titles == ["LOW: Port scan"]
    assert json.loads(get_state_path(site.state_dir).read_text())["error"] is None


def test_a_storm_is_folded_into_digests_but_a_worse_incident_does_not_wait(site, without_health_checks):
    notifier = site.start_notifier()
    for now, incident_count in ((0, 40), (10, 3), (20, 4)):
        for _ in range(incident_count):
            site.add_incident()
        notifier.run_tasks(now)
    site.add_incident(Severity.HIGH)
    notifier.run_tasks(30)
    site.add_incident(Severity.HIGH)
    for now in (40, 30 + WINDOW_SECONDS):
        notifier.run_tasks(now)
    assert site.server.titles == ["40 incidents: 40 low", "8 incidents: 1 high, 7 low", "HIGH: Port scan"]
    assert "And 35 more." in site.server.messages[0].body


def test_an_incident_that_is_muted_while_it_waits_is_not_sent(site):
    incident_id = site.add_incident()
    with open_database(site.state_dir, writable=True) as connection:
        mute_incident(connection, format_incident_id(incident_id))
    site.add_incident()
    site.start_notifier().run_tasks(0)
    assert site.server.messages == []


def test_a_stopped_sensor_is_reported_once_and_only_after_the_grace_period(site):
    notifier = site.start_notifier()
    for now in range(0, GRACE_SECONDS, 10):
        notifier.run_tasks(now)
    assert site.server.messages == []
    for _ in range(2):
        for now in range(GRACE_SECONDS, 4 * GRACE_SECONDS, 10):
            notifier.run_tasks(now)
        notifier = site.start_notifier()
    assert site.server.titles == ["The sensor has stopped"]


def test_the_weekly_summary_counts_the_week(site, monkeypatch):
    site.add_incident(age_us=HOUR_US)
    site.add_incident(Severity.HIGH, age_us=200 * HOUR_US)
    notifier = site.start_notifier(weekly_summary=True)
    with monkeypatch.context() as patch:
        patch.setattr(notifier_module, "get_wall_time_us", lambda: get_wall_time_us() - 169 * HOUR_US)
        patch.setattr(notifier_module, "_FIRST_START_LOOKBACK_US", -170 * HOUR_US)
        notifier.run_tasks(0)
    for now in range(1, 4):
        notifier.run_tasks(now)
    assert site.server.titles == ["Weekly summary"]
    assert site.server.messages[0].body.startswith("Incidents: 1 low\n")


@pytest.mark.parametrize("site", ["http", "smtp"], indirect=True)
def test_a_name_from_the_wire_stays_text(site):
    site.add_incident(device=HOSTILE_TEXT, device_role="source")
    site.start_notifier().run_tasks(0)
    (message,) = site.server.messages
    expected_markup = "<b>x</b>" if site.server.protocol == "http" else "&lt;b&gt;x&lt;/b&gt;"
    assert expected_markup + r"\x1b[2J\nBcc:" in message.body and "\x1b" not in message.body


@given(
    st.text("abcXYZ019", min_size=6, max_size=20),
    st.sampled_from(["ntfy://{}", "tgram://1:{}/2", "a://u:p%40{}@h"]),
)
def test_no_part_of_a_url_stays_in_an_error(secret, template):
    text = redact_url(f"Failed to post to '{secret}' (/{secret.upper()}?x): 404", template.format(secret))
    assert text == "Failed to post to '***' (/***?x): 404"


def test_the_test_command_reports_success_and_failure_without_the_url(site, flowwarden, tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_text(f"state_dir: {tmp_path}\nnotifications:\n  url: {site.server.url}\n")
    assert flowwarden("notify", "--test", "--config", path).returncode == 0
    assert site.server.titles == ["Test message"]
    site.server.stop()
    failure = flowwarden("notify", "--test", "--config", path)
    assert failure.returncode == 1 and "not delivered" in failure.stderr
    shown = flowwarden("settings", "--config", path)
    assert "notifications:" in shown.stdout and SECRET not in shown.stdout + shown.stderr + failure.stderr


@pytest.mark.parametrize(
    "text",
    [
        "notifications: {}",
        "notifications:\n  min_severity: {}",
        "notifications:\n  {}: 1",
        "notifications:\n  url: x{}",
    ],
)
def test_a_misplaced_url_is_not_echoed(text, flowwarden, tmp_path):
    (path := tmp_path / "settings.yaml").write_text(text.format(f"ntfy://127.0.0.1:9/{SECRET}"))
    result = flowwarden("notify", "--test", "--config", path)
    assert result.returncode == 1 and SECRET not in result.stdout + result.stderr
