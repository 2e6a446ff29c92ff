"""Generated days of devices, through the whole sensor."""

import dataclasses
import re
from datetime import datetime
from ipaddress import ip_address

import pytest

from flowwarden.models.encoder import PLAIN_ENCODER
from flowwarden.schema.families import Severity
from packets import START_SECONDS
from sensor.baseline_attacks import (
    BEACON_REQUEST,
    CLOUD,
    CLOUD_NAME,
    DAY,
    HOUR,
    MINUTE,
    STATUS_REPORT,
    Home,
    Host,
    build_routine,
)
from sensor_runner import load_default_bundle

OPERATOR = ("203.0.113.9", 8080)
NEW_REPORT = (1200, -90, 1200, -90, 1300, -90, 1300, -60)


def get_seconds(alert):
    return datetime.fromisoformat(alert.timestamp).timestamp() - START_SECONDS


def build_beacon(device, start, end, interval=MINUTE, server=OPERATOR, **options):
    return device.build_polling(start, end, interval, server, BEACON_REQUEST, **options)


@pytest.fixture
def camera():
    return Host("192.168.1.20")


@pytest.fixture
def laptop():
    return Host("192.168.1.30", seed=1)


def test_a_beacon_is_one_explained_incident(camera):
    home = Home().analyze(build_routine(camera, 0, 9 * HOUR) + build_beacon(camera, 8 * HOUR, 9 * HOUR))
    assert home.outcomes == [("beacon", OPERATOR[0], Severity.MEDIUM)]
    first_alert, context = home.alerts[0], home.incidents[0].context
    assert first_alert.source == camera.address
    assert get_seconds(first_alert) - 8 * HOUR < 5 * MINUTE
    assert (context.detector, context.verdict) == ("device baseline", "escalated")
    assert context.summary == (
        "192.168.1.20 has contacted 203.0.113.9 every 60 s for 59 minutes. "
        "In 8 hours it used only 1 other destination."
    )
    reasons = {reason.feature: reason for reason in context.reasons if reason.feature}
    total = sum(reason.contribution for reason in reasons.values()) + context.other_contributions
    assert total == pytest.approx(context.score - context.baseline, abs=0.01)
    assert context.score == pytest.approx(context.anomaly_score, abs=0.01)
    received_bytes = -sum(size for size in STATUS_REPORT if size < 0)
    assert reasons["received_bytes"].value == pytest.approx(24, rel=0.1)
    assert reasons["received_bytes"].benign_median == pytest.approx(received_bytes, rel=0.1)


@pytest.mark.parametrize(("start_hours", "incident_count"), [(5.5, 0), (6.2, 1)])
def test_a_device_is_judged_after_six_hours(camera, start_hours, incident_count):
    beacon = build_beacon(camera, start_hours * HOUR, 7 * HOUR)
    assert len(Home().analyze(build_routine(camera, 0, 7 * HOUR) + beacon).incidents) == incident_count


@pytest.mark.parametrize(
    ("build_attack", "family"),
    [
        (lambda host, start: host.build_upload(start, OPERATOR, 2), "exfiltration"),
        (lambda host, start: host.build_session(start, start + HOUR, 20, OPERATOR, (2, -2)), "beacon"),
        (
            lambda host, start: host.build_request(start, OPERATOR, (-7, 30, -9, 400, -4, 90), pause=4),
            "unknown",
        ),
        (lambda host, start: host.build_retries(start, start + HOUR, 30, OPERATOR), "beacon"),
        (lambda host, start: build_beacon(host, start, start + 5 * HOUR, HOUR), "beacon"),
        (lambda host, start: build_beacon(host, start, start + HOUR, server=CLOUD), "beacon"),
        (
            lambda host, start: build_beacon(host, start, start + HOUR, server=("192.168.1.66", 4444)),
            "beacon",
        ),
        (lambda host, start: host.build_polling(start, start + HOUR, MINUTE, ("203.0.113.9", 443)), "beacon"),
    ],
    ids=["upload", "heartbeat", "shell", "dead server", "hourly", "known peer", "local peer", "mimicry"],
)
def test_each_kind_of_attack_is_one_incident(camera, build_attack, family):
    home = Home().analyze(build_routine(camera, 0, 12 * HOUR) + build_attack(camera, 7 * HOUR + 10))
    assert [outcome[0] for outcome in home.outcomes] == [family]


def test_a_beacon_and_an_upload_to_another_peer_are_high(camera):
    packets = build_routine(camera, 0, 9 * HOUR) + build_beacon(camera, 7 * HOUR, 9 * HOUR)
    home = Home().analyze(packets + camera.build_upload(8 * HOUR, ("192.0.2.7", 443), 2))
    assert home.outcomes[1:] == [("exfiltration", "192.0.2.7", Severity.HIGH)]


def test_a_laptop_that_browses_is_silent_and_its_jittered_beacon_is_found(laptop):
    packets = [
        packet for day in range(3) for packet in laptop.build_browsing(day * DAY, day * DAY + 9 * HOUR)
    ]
    # A page that reloads itself for an hour, and a large download.
    packets += laptop.build_polling(DAY, DAY + HOUR, 30, ("192.0.2.50", 443), name="live.scores.com")
    packets += laptop.build_request(DAY, ("192.0.2.51", 443), (500, *[-60_000] * 50), "cdn.games.com")
    server, start = ("203.0.113.9", 443), 2 * DAY + HOUR
    home = Home().analyze(
        packets + build_beacon(laptop, start, start + 4 * HOUR, server=server, name="a.c2.net", jitter=0.2)
    )
    assert [outcome[:2] for outcome in home.outcomes] == [("beacon", server[0])]
    assert 1.5 * HOUR < get_seconds(home.alerts[0]) - start < 2.5 * HOUR
    assert re.search("c2.net every (59|60|61) s for 4 hours", home.incidents[0].context.summary)


def test_a_first_browsing_session_after_quiet_days_is_one_low_incident_at_most(laptop):
    home = Home().analyze(build_routine(laptop, 0, 2.5 * DAY) + laptop.build_browsing(2.1 * DAY, 2.5 * DAY))
    assert [outcome[2] for outcome in home.outcomes] in ([], [Severity.LOW])


@pytest.mark.parametrize(
    ("names", "messages", "max_incident_count"),
    [
        (["api2.maker.com", "log.maker.com"], NEW_REPORT, 0),
        (["api.maker-cloud.com", "log.maker-metrics.net"], STATUS_REPORT, 0),
        (["api.maker-cloud.com", "log.maker-metrics.net"], NEW_REPORT, 1),
        ([None, None], NEW_REPORT, 1),
    ],
)
def test_a_firmware_update_is_one_low_incident_at_most(camera, names, messages, max_incident_count):
    update = 10 * HOUR
    packets = build_routine(camera, 0, update)
    packets += camera.build_request(
        update, ("192.0.2.1", 443), (400, *[-60_000] * 80), "ota.cdn.net", pause=0.2
    )
    packets += camera.build_polling(update + 90, 2 * DAY, 5 * MINUTE, ("198.18.1.1", 443), messages, names[0])
    packets += camera.build_polling(update + 200, 2 * DAY, HOUR, ("198.18.2.1", 443), messages, names[1])
    severities = [outcome[2] for outcome in Home().analyze(packets).outcomes]
    assert severities in ([], [Severity.LOW] * max_incident_count)


@pytest.mark.parametrize("server", [CLOUD, ("192.0.2.1", 443)], ids=["same address", "other address"])
def test_a_connection_that_is_older_than_the_baseline_may_reconnect(camera, server):
    """Its start was never seen, so neither its name nor its greeting is known."""
    packets = camera.build_session(0, 8 * HOUR, 30, CLOUD)[3:]
    packets += camera.build_lookup(8 * HOUR, CLOUD_NAME, server[0])
    packets += camera.build_session(8 * HOUR + 1, 14 * HOUR, 30, server, greeting=STATUS_REPORT * 4)
    assert not Home().analyze(packets).incidents


@pytest.mark.parametrize(("peer_count", "server"), [(8, OPERATOR), (1, ("192.168.1.66", 10000))])
def test_a_lightly_used_phone_may_start_a_call_or_set_up_a_device(peer_count, server):
    phone = Host("192.168.1.40")
    packets = build_beacon(phone, 10 * HOUR, 10.5 * HOUR, server=server)
    for hour in range(10):
        packets += phone.build_request(hour * HOUR, (f"198.18.{hour % peer_count}.1", 443))
    assert not Home().analyze(packets).incidents


def test_a_daily_update_check_is_learned(camera):
    checks = camera.build_polling(12 * HOUR, 5 * DAY, DAY, ("192.0.2.1", 80), (180, -300), "ota.cdn.net")
    assert not Home().analyze(camera.build_polling(1, 5 * DAY, 20 * MINUTE, CLOUD) + checks).incidents


@pytest.mark.parametrize(
    ("first_hour", "name", "severities"),
    [(3, "s3.vault.com", []), (14, CLOUD_NAME, []), (14, "s3.vault.com", [Severity.LOW])],
    ids=["seen while learning", "known domain", "new domain"],
)
def test_a_nightly_backup_is_one_low_incident_at_most(camera, first_hour, name, severities):
    packets = camera.build_polling(1, 4 * DAY, 20 * MINUTE, CLOUD, name=CLOUD_NAME)
    for day, megabytes in enumerate([5, 3, 8, 6]):
        packets += camera.build_upload(day * DAY + first_hour * HOUR, ("192.0.2.7", 443), megabytes, name)
    assert [outcome[2] for outcome in Home().analyze(packets).outcomes] == severities


def test_a_restart_and_a_model_update_keep_the_learning(camera):
    home = Home(dataclasses.replace(load_default_bundle(), encoder=PLAIN_ENCODER))
    home.analyze(build_routine(camera, 0, 4 * HOUR)).restart()
    # The second half alone is too short to learn from.
    home.analyze(build_routine(camera, 5 * HOUR, 9 * HOUR) + build_beacon(camera, 8 * HOUR, 9 * HOUR))
    assert home.outcomes == [("beacon", OPERATOR[0], Severity.MEDIUM)]


@pytest.mark.parametrize("step", [-400 * DAY, 400 * DAY])
@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_clock_step_or_a_silence_neither_ends_nor_resets_the_learning(camera, step, is_restarted):
    home, resumed = Home().analyze(build_routine(camera, 0, 3 * HOUR)), 3 * HOUR + step
    packets = build_routine(camera, resumed, resumed + 5 * HOUR)
    packets += build_beacon(camera, resumed + HOUR, resumed + 1.5 * HOUR, server=("192.0.2.7", 443))
    packets += camera.build_upload(resumed + 4 * HOUR, OPERATOR, 2)
    (home.restart() if is_restarted else home).analyze(packets)
    assert [outcome[1] for outcome in home.outcomes] == [OPERATOR[0]]


@pytest.mark.parametrize("server", [OPERATOR, CLOUD], ids=["new peer", "known peer"])
def test_an_attack_of_days_stays_one_incident_across_a_restart(camera, server):
    def build_days(start, end):
        return build_routine(camera, start, end) + build_beacon(
            camera, max(start, 7 * HOUR) + 9, end, 240, server
        )

    home = Home().analyze(build_days(0, 2 * DAY)).restart().analyze(build_days(2 * DAY, 4 * DAY))
    (incident,) = home.incidents
    assert get_seconds(incident) > 4 * DAY - HOUR
    assert incident.context.anomaly_score == pytest.approx(home.alerts[0].context.anomaly_score, rel=0.1)


def test_accepted_behaviour_is_learned(camera):
    def build_hours(start, end):
        return build_routine(camera, start, end) + build_beacon(camera, max(start, 7 * HOUR), end)

    home = Home().analyze(build_hours(0, 8 * HOUR))
    assert len(home.incidents) == 1
    home.alerts.clear()
    home.restart(detection={"allowlist": [{"targets": [OPERATOR[0]], "families": ["beacon"]}]})
    home.analyze(build_hours(8 * HOUR, 9 * HOUR)).restart().analyze(build_hours(9 * HOUR, 11 * HOUR))
    assert not home.alerts


def test_another_detectors_incident_is_not_learned(camera):
    """The camera scans the operator's ports while it is still learning, and so meets a new peer."""
    scan = [
        packet
        for port in range(1, 200)
        for packet in camera.build_retries(HOUR + port, HOUR + port + 1, 1, (OPERATOR[0], port))
    ]
    packets = build_routine(camera, 0, 8 * HOUR) + scan + build_beacon(camera, HOUR + 900, HOUR + 1500)
    home = Home().analyze(packets + build_beacon(camera, 7 * HOUR, 8 * HOUR))
    assert [outcome[0] for outcome in home.outcomes] == ["scan", "beacon"]


def test_slow_drift_is_followed(camera):
    """The reports grow 40-fold in 3 days. The last of them would be unusual on the first day."""

    def build_report(time, growth):
        return camera.build_request(time, CLOUD, (int(30 * growth), -int(30 * growth)))

    times = range(1, 3 * DAY, 5 * MINUTE)
    drifting = [packet for time in times for packet in build_report(time, 40 ** (time / (3 * DAY)))]
    assert not Home().analyze(drifting).incidents
    sudden = [packet for time in range(7 * HOUR + 9, 8 * HOUR, MINUTE) for packet in build_report(time, 40)]
    assert Home().analyze([packet for packet in drifting if packet[0] < 8 * HOUR] + sudden).incidents


@pytest.mark.parametrize(
    ("server", "is_outage", "incident_count"),
    [
        (("192.0.2.1", 80), True, 0),
        (("192.0.2.1", 80), False, 0),
        (("192.0.2.53", 853), False, 0),
        (OPERATOR, False, 4),
    ],
    ids=["captive portal", "new web server", "new resolver", "worm"],
)
def test_a_change_that_many_devices_share(server, is_outage, incident_count):
    packets = []
    for index in range(4):
        device = Host(f"192.168.1.{20 + index}")
        packets += build_routine(device, 0, 7 * HOUR if is_outage else 8 * HOUR)
        packets += build_beacon(device, 7 * HOUR + 25 * index, 8 * HOUR, 30, server)
        packets += build_routine(device, 8 * HOUR, 9 * HOUR)
    assert len(Home().analyze(packets).incidents) == incident_count


@pytest.mark.parametrize("outage_seconds", [15 * MINUTE, 5 * HOUR])
@pytest.mark.parametrize("is_persistent", [False, True])
def test_an_outage_of_one_device_is_no_incident(camera, outage_seconds, is_persistent):
    """Its server answers with errors, and the fallback server does not answer."""
    start, end = 7 * HOUR, 7 * HOUR + outage_seconds
    packets = camera.build_polling(start + 5, end, 20, CLOUD, (517, -7))
    packets += camera.build_retries(start + 5, end, 20, ("192.0.2.1", 8883))
    for span in ((1, start), (end, end + 2 * HOUR)):
        packets += camera.build_session(*span, 30, CLOUD) if is_persistent else build_routine(camera, *span)
    assert not Home().analyze(packets).incidents


def test_a_device_opens_few_incidents(camera):
    packets = build_routine(camera, 0, 20 * HOUR)
    for index in range(12):
        start = (7 + index) * HOUR
        packets += build_beacon(camera, start, start + 10 * MINUTE, server=(f"203.0.{index}.9", 8080))
    assert len(Home().analyze(packets).incidents) == 3


def test_relearning_accepts_what_the_device_does_now(camera):
    home = Home().analyze(build_routine(camera, 0, 7 * HOUR))
    home.sensor.site.baselines.relearn_device(
        home.sensor.site.inventory.find_device(ip_address(camera.address)).id
    )
    home.analyze(
        build_routine(camera, 7 * HOUR, 14 * HOUR) + build_beacon(camera, 8 * HOUR, 14 * HOUR, 5 * MINUTE)
    )
    assert not home.incidents
