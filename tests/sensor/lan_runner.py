"""Run the sensor with only the detectors of LAN attacks."""

import json
from typing import NamedTuple

from flowwarden.detectors.registry import DETECTORS
from flowwarden.outputs.eve import encode_record
from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.settings.schema import Settings
from sensor_runner import load_default_bundle, write_temporary_capture

LAN_DETECTORS = [cls for cls in DETECTORS if cls.__module__.startswith("flowwarden.detectors.lan.")]


class LanIncident(NamedTuple):
    title: str
    mac: str | None
    source: str
    severity: int
    summary: str


def find_incidents(packets, state=None):
    """Describe each incident's last alert. `state` is restored first and then updated, as in a restart."""
    sensor = Sensor(SensorConfig(load_default_bundle(), Settings()), detector_classes=LAN_DETECTORS)
    sensor.site.detector_state.update(state or {})
    with write_temporary_capture(packets) as path:
        alerts = [json.loads(encode_record(alert)) for alert in replay_captures([path], sensor)]
    if state is not None:
        state.update(sensor.site.detector_state)
    return [
        LanIncident(
            alert["alert"]["signature"].removeprefix("FLOWWARDEN "),
            alert.get("ether", {}).get("src_mac"),
            alert["src_ip"],
            alert["alert"]["severity"],
            alert["alert"]["context"]["summary"],
        )
        for alert in {alert["flow_id"]: alert for alert in alerts}.values()
    ]


def find_attackers(packets, state=None):
    return [(incident.title, incident.mac) for incident in find_incidents(packets, state)]
