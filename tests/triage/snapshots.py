"""Build incidents as the sensor reports them."""

import json

from flowwarden.common.time_units import MINUTE_US, format_timestamp, get_wall_time_us
from flowwarden.outputs.eve import decode_alert
from flowwarden.schema.devices import Device
from flowwarden.schema.incidents import ConnectionSample, IncidentSnapshot

NOW_US = get_wall_time_us()
HOSTILE_NAMES = [
    "<script>alert(1)</script>\"'><img src=x>",
    "a\x1b[2J\x9b31m\x1b]0;title\x07\u202e",
    "first\nforged line\r\u2028",
    "=cmd|' /C calc'!A0 {source} {{7*7}} %s $(id)",
]
_SIGNATURES = {
    1: ("Port scan", "scan"),
    2: ("Host sweep", "scan"),
    33: ("Password guessing", "brute-force"),
    90: ("New device", "inventory"),
}


def build_device(device_id, address, **fields):
    return Device(id=device_id, first_seen_us=NOW_US - 1, last_seen_us=NOW_US, addresses=[address], **fields)


def get_id(number):
    """Return the short id of `build_snapshot(number)`."""
    return f"{number:08x}"


def build_snapshot(
    number,
    *,
    flow_id=None,
    offset=33,
    severity=2,
    sources=("10.0.0.5",),
    targets=("192.0.2.1",),
    port=22,
    protocol="TCP",
    minutes_ago=0,
    mac=None,
    **context,
):
    title, family = _SIGNATURES.get(offset, ("Another signature", "unknown"))
    time_us = NOW_US - round(minutes_ago * MINUTE_US)
    timestamp = format_timestamp(time_us)
    default_context = {
        "update": 0,
        "direction": "outbound",
        "first_seen": timestamp,
        "last_seen": timestamp,
        "counts": {"events": 30, "sources": len(sources), "targets": len(targets)},
        "sources": sources,
        "targets": targets,
        "bundle": "test",
        "detector": "counts",
        "verdict": "attack",
        "confidence": None,
        "anomaly": None,
        "reasons": [{"name": "logins", "value": "30", "unit": ""}],
    }
    if "device_id" in context:
        default_context |= {"device": "old-name", "device_role": "source"}
    record = {
        "timestamp": timestamp,
        "flow_id": flow_id or number << 20,
        "event_type": "alert",
        "src_ip": sources[0],
        "dest_ip": targets[0],
        "dest_port": port,
        "proto": protocol,
        "ether": mac and {"src_mac": mac},
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": 1_900_000 + offset,
            "rev": 1,
            "signature": f"FLOWWARDEN {title}",
            "category": "",
            "severity": severity,
            "metadata": {"family": [family], "direction": ["outbound"]},
            "context": default_context | context,
        },
        "flow": {"start": timestamp, "pkts_toserver": 60, "bytes_toserver": 3000},
    }
    sample = ConnectionSample(
        time_us=time_us,
        source=sources[0],
        destination=targets[0],
        source_port=40000,
        destination_port=port or 0,
        protocol=6,
    )
    return IncidentSnapshot(
        alert=decode_alert(json.dumps(record).encode()),
        signature_offset=offset,
        first_seen_us=time_us - MINUTE_US,
        last_seen_us=time_us,
        closing_time_us=time_us + 30 * MINUTE_US,
        connections=[sample, sample],
        resume_state=b"state",
    )
