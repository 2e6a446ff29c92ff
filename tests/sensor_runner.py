"""Run the real meter and sensor on packets, through a capture file."""

import csv
import io
import json
import tempfile
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from flowwarden.bundles.loader import load_bundle
from flowwarden.capture.capture_set import CaptureSet
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.decode.decoder import Decoder
from flowwarden.flows.meter import FlowMeter
from flowwarden.outputs.eve import encode_record
from flowwarden.outputs.flow_csv import format_flows, format_header
from flowwarden.pipeline.batch_reader import read_flows
from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.schema.protocol_events import ProtocolEvents
from flowwarden.settings.schema import Settings
from packets import build_pcap, sort_by_time


class AnalysisResult(NamedTuple):
    alerts: list
    """EVE records, as a consumer decodes them."""
    stats: dict

    @property
    def incidents(self):
        """The family, source and destination in each incident's last alert."""
        last_alerts = {alert["flow_id"]: alert for alert in self.alerts}.values()
        return [(a["alert"]["metadata"]["family"][0], a["src_ip"], a["dest_ip"]) for a in last_alerts]

    @property
    def signatures(self):
        return {alert["alert"]["signature"].removeprefix("FLOWWARDEN ") for alert in self.alerts}


@cache
def load_default_bundle():
    return load_bundle(DEFAULT_BUNDLE)


@contextmanager
def write_temporary_capture(content):
    """`content` is a list of packets, or the bytes of a capture."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(content if isinstance(content, bytes) else build_pcap(sort_by_time(content)))
        file.flush()
        yield Path(file.name)


def analyze_packets(content, bundle=None, calibration=None, **settings):
    config = SensorConfig(bundle or load_default_bundle(), msgspec.convert(settings, Settings), calibration)
    sensor = Sensor(config)
    with write_temporary_capture(content) as path:
        alerts = [json.loads(encode_record(alert)) for alert in replay_captures([path], sensor)]
    return AnalysisResult(alerts, sensor.build_stats_record(0, 0).counters)


def export_flows(content):
    """Return the CSV rows of a capture's flows, in the order in which they end."""
    with write_temporary_capture(content) as path:
        rows = b"".join(format_flows(flows, lambda time: time, None) for flows in read_flows(path))
    return list(csv.DictReader(io.StringIO((format_header(False) + rows).decode())))


def read_protocol_events(content, decoder=None):
    """Return all the protocol events of a capture, one array for each type."""
    decoder = decoder or Decoder()
    meter = FlowMeter(4096, decoder)
    with write_temporary_capture(content) as path:
        batches = chain(
            chain.from_iterable(map(meter.add_packets, CaptureSet([path], decoder))), meter.flush_flows()
        )
        parts = [[array.copy() for array in batch.protocol_events] for batch in batches]
    return ProtocolEvents(*map(np.concatenate, zip(*parts, strict=True)))
