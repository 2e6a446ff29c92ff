"""List, show and change the local devices. DEVICE is an id, a name, a MAC or an address.

Changes take effect in a running sensor within seconds.
"""

import argparse
import json
import sqlite3
from collections.abc import Callable
from typing import Any

import msgspec

from flowwarden.cli.device_text import format_device_details, format_device_table
from flowwarden.cli.json_fields import format_time_fields
from flowwarden.cli.options import add_state_arguments
from flowwarden.cli.store_options import add_action_arguments, open_store
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.text import escape_control_characters
from flowwarden.common.time_units import SECOND_US, format_timestamp
from flowwarden.schema.devices import Device
from flowwarden.triage import devices
from flowwarden.triage.devices import DeviceDetails, DeviceSummary

_ACTIONS = {
    "list": ("", "list all devices (the default)"),
    "show": ("DEVICE", "show its services, main peers, volumes and learning state"),
    "rename": ("DEVICE NAME", "give it a name; an empty NAME removes it"),
    "merge": ("DEVICE DUPLICATE", "make DUPLICATE a part of DEVICE, which keeps its id"),
    "forget": ("DEVICE", "delete it and its baseline"),
    "relearn": ("DEVICE", "discard its baseline, and learn a new one"),
}
_CHANGES: dict[str, tuple[Callable[..., Device], str]] = {
    "rename": (devices.rename_device, "Device {id} is now called {name}."),
    "merge": (devices.merge_devices, "Merged into {name} ({id})."),
    "forget": (devices.forget_device, "Forgot {name} ({id}). If it is seen again, it is a new device."),
    "relearn": (devices.relearn_device, "{name} ({id}) is learning a new baseline."),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_action_arguments(parser, _ACTIONS)
    parser.add_argument("--json", action="store_true", help="print one JSON object for each device")
    add_state_arguments(parser)


def run(args: argparse.Namespace) -> int:
    operand_names = _ACTIONS[args.action][0].split()
    if len(args.operands) != len(operand_names):
        raise FlowwardenError(f"usage: flowwarden devices {' '.join((args.action, *operand_names))}")
    with open_store(args, writable=args.action in _CHANGES) as connection:
        lines = _run_action(connection, args.action, args.operands, args.json)
    for line in lines:
        print(line)
    return 0


def _run_action(connection: sqlite3.Connection, action: str, operands: list[str], as_json: bool) -> list[str]:
    if action == "list":
        summaries = devices.list_devices(connection)
        return list(map(_encode_summary, summaries)) if as_json else format_device_table(summaries)
    if action == "show":
        details = devices.get_device_details(connection, *operands)
        return [_encode_summary(details)] if as_json else format_device_details(details)
    change_device, template = _CHANGES[action]
    device = change_device(connection, *operands)
    message = escape_control_characters(template.format(id=device.id, name=device.display_name))
    return [json.dumps(_build_fields(device)) if as_json else message]


def _build_fields(device: Device) -> dict[str, Any]:
    return {
        "id": device.id,
        "display_name": device.display_name,
        "name": device.name,
        "host_names": device.host_names,
        "macs": device.macs,
        "addresses": device.addresses,
        "vendor": device.vendor,
        "is_router": device.is_router,
        "first_seen": format_timestamp(device.first_seen_us),
        "last_seen": format_timestamp(device.last_seen_us),
    }


def _encode_summary(summary: DeviceSummary) -> str:
    remaining_us = summary.remaining_learning_us
    fields = _build_fields(summary.device) | {
        "is_learning": summary.is_learning,
        "remaining_learning_seconds": remaining_us and remaining_us // SECOND_US,
    }
    if isinstance(summary, DeviceDetails):
        fields |= {
            "has_varied_peers": summary.has_varied_peers,
            "usual_hourly_sent_bytes": summary.usual_hourly_sent_bytes,
            "usual_hourly_received_bytes": summary.usual_hourly_received_bytes,
            "services": list(map(_convert_record, summary.services)),
            "peers": list(map(_convert_record, summary.peers)),
            "traffic": list(map(_convert_record, summary.traffic)),
        }
    return json.dumps(fields)


def _convert_record(record: msgspec.Struct) -> dict[str, Any]:
    return format_time_fields(msgspec.structs.asdict(record))
