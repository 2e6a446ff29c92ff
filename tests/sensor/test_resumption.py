"""An incident continues across a restart, under the same id."""

import pytest

from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.settings.schema import Settings
from sensor_runner import load_default_bundle, write_temporary_capture
from traffic import IPV4, build_port_scan


def run_sensor(packets, delay_seconds=0, snapshots=()):
    sensor = Sensor(SensorConfig(load_default_bundle(), Settings()), tracks_incidents=True)
    sensor.resume_incidents(snapshots)
    with write_temporary_capture([(time + delay_seconds, frame) for time, frame in packets]) as path:
        alerts = list(replay_captures([path], sensor))
    return alerts, sensor.take_changed_incidents()


def test_an_attack_that_continues_keeps_its_id_start_and_totals():
    alerts, (first,) = run_sensor(build_port_scan(IPV4))
    later_alerts, (second,) = run_sensor(build_port_scan(IPV4), 600, [first])
    assert {alert.incident_id for alert in alerts + later_alerts} == {first.alert.incident_id}
    assert [alert.context.update_index for alert in alerts + later_alerts] == list(
        range(len(alerts + later_alerts))
    )
    assert second.first_seen_us == first.first_seen_us
    assert second.alert.context.counts.event_count == 2 * first.alert.context.counts.event_count


@pytest.mark.parametrize(
    ("hosts", "delay_seconds"),
    [(IPV4, 3600), (IPV4._replace(attacker="10.9.9.9"), 600)],
    ids=["late", "other"],
)
def test_a_later_attack_or_another_attacker_gets_a_new_incident(hosts, delay_seconds):
    _, (first,) = run_sensor(build_port_scan(IPV4))
    alerts, _ = run_sensor(build_port_scan(hosts), delay_seconds, [first])
    assert alerts[0].incident_id != first.alert.incident_id and alerts[0].context.update_index == 0


def test_the_same_capture_again_gives_the_same_incident():
    _, snapshots = run_sensor(build_port_scan(IPV4))
    assert run_sensor(build_port_scan(IPV4), 0, snapshots)[1] == snapshots
