"""Records index in any order under OpenSearch's dynamic mapping, directly and through Wazuh."""

import copy
import json
import re
from collections import defaultdict
from dataclasses import replace
from xml.etree import ElementTree

import msgspec
import pytest

from flowwarden.common.resources import DEMO_CAPTURE
from flowwarden.outputs.eve import decode_alert, encode_record
from flowwarden.outputs.terminal import format_alert
from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.settings.schema import Settings
from packets import build_ping
from sensor.site_alerts import collect_site_alerts
from sensor_runner import analyze_packets, load_default_bundle
from traffic import (
    IPV4,
    IPV6,
    build_background_scan,
    build_password_guessing,
    build_polling,
    build_port_scan,
    build_slow_connections,
    build_sweep,
)


@pytest.fixture(scope="module")
def records():
    sensor = Sensor(SensorConfig(load_default_bundle(), Settings()))
    initial_stats = sensor.build_stats_record(0, 0)
    structs = [initial_stats, *replay_captures([DEMO_CAPTURE], sensor), sensor.build_stats_record(1, 1.5)]
    records = [json.loads(encode_record(struct)) for struct in structs]
    for hosts in (IPV4, IPV6):
        for packets in (
            build_port_scan(hosts, gap=0),
            build_sweep(hosts, build_ping),
            build_slow_connections(hosts, 60),
            build_password_guessing(hosts),
        ):
            records += analyze_packets(packets).alerts
    records += analyze_packets(build_background_scan(IPV4, IPV4.victim)).alerts
    for threshold in (1e-9, 1.0):  # an integral and a fractional threshold
        bundle = load_default_bundle()
        models = {
            name: replace(model, spec=msgspec.structs.replace(model.spec, anomaly_threshold=threshold))
            for name, model in bundle.models.items()
        }
        records += analyze_packets(
            build_polling(IPV4, 900, 1) + build_password_guessing(IPV6), replace(bundle, models=models)
        ).alerts
    return [*records, *collect_site_alerts()]


def iterate_fields(value, path=""):
    """Yield each field's dotted path and value. As in OpenSearch, array items share the array's path."""
    if isinstance(value, list):
        for item in value:
            yield from iterate_fields(item, path)
    elif value is not None:  # null creates no mapping
        yield path, value
        if isinstance(value, dict):
            for key, item in value.items():
                yield from iterate_fields(item, f"{path}.{key}".lstrip("."))


def get_mapping_type(value):
    return "date" if isinstance(value, str) and re.match(r"\d{4}-\d\d", value) else type(value).__name__


def parse_float_as_wazuh(text):
    return int(float(text)) if float(text).is_integer() else float(text)


@pytest.mark.parametrize("parse_float", [float, parse_float_as_wazuh], ids=["direct", "Wazuh"])
def test_every_field_has_one_type_and_none_is_a_float(records, parse_float):
    field_types = defaultdict(set)
    for record in records:
        for path, value in iterate_fields(json.loads(json.dumps(record), parse_float=parse_float)):
            field_types[path].add(get_mapping_type(value))
    assert {"alert.context.reasons.usual", "alert.context.score", "stats.uptime"} <= field_types.keys()
    name_fields = {f"alert.context.{name}" for name in ("summary", "device", "device_role", "domain")}
    assert {*name_fields, "ether.src_mac"} <= field_types.keys()
    # Any float field would become an integer field in Wazuh as soon as its value is integral.
    assert {path: types for path, types in field_types.items() if len(types) > 1 or "float" in types} == {}


@pytest.mark.parametrize("key", ["device", "target_device", "domain"])
@pytest.mark.parametrize(
    ("name", "is_date"),
    [
        (name, True)
        for name in ("2024-01-31", "2024-01", "2024T10", "2024-01-31T10:00:00.5Z", "2024/01/31 10:00:00")
    ]
    + [(name, False) for name in ("2024", "2024-01-laptop", "192.168.1.1", "2024-01-31.example")],
)
def test_a_name_that_looks_like_a_date_gets_a_trailing_dot(records, key, name, is_date):
    record = copy.deepcopy(next(record for record in records if "alert" in record))
    record["alert"]["context"][key] = name
    line = encode_record(decode_alert(json.dumps(record).encode()))
    assert json.loads(line)["alert"]["context"][key] == name + "." * is_date
    assert encode_record(decode_alert(line.encode())) == line


def test_numbers_and_decimal_strings_render_alike(records):
    alerts = [record for record in records if "alert" in record]
    for alert in alerts:
        line = json.dumps(alert, separators=(",", ":")).encode()
        line_with_numbers = re.sub(rb'(?<!"bundle")(?<!"proto"):"(-?\d+(?:\.\d+)?)"', rb":\1", line)
        assert line_with_numbers != line
        assert format_alert(decode_alert(line_with_numbers)) == format_alert(decode_alert(line))


def test_the_wazuh_rules_match(records, pytestconfig):
    rules = ElementTree.parse(pytestconfig.rootpath / "packaging/wazuh/flowwarden_rules.xml").getroot()
    for record in (record for record in records if "alert" in record):
        fields = dict(iterate_fields(record))
        levels = [
            int(rule.get("level"))
            for rule in rules
            if all(re.search(field.text, str(fields[field.get("name")])) for field in rule.iter("field"))
        ]
        assert max(levels) == {1: 12, 2: 10, 3: 6, 4: 3}[record["alert"]["severity"]]
