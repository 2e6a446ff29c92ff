"""Show the running sensor's health. The exit status is 0 if it is watching, 1 if blind and 3 if down."""

import argparse
import json
import time
from datetime import timedelta
from pathlib import Path

import msgspec

from flowwarden.bundles.sync_state import SyncHealth, get_sync_health
from flowwarden.cli.options import add_state_arguments, locate_daemon
from flowwarden.common.text import escape_control_characters, format_quantity
from flowwarden.daemon.status_socket import query_sensor
from flowwarden.notifications.delivery_status import get_delivery_status
from flowwarden.schema.stats import Counters, HealthReport

_EXIT_STATUSES = {"watching": 0, "blind": 1, "down": 3}
_EVICTIONS_WITH_OWN_ROW = ("flows_evicted", "counters_evicted", "conversations_evicted", "incidents_evicted")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_state_arguments(parser)


def run(args: argparse.Namespace) -> int:
    settings = locate_daemon(args)
    state_dir = Path(settings.state_dir)
    (state, cause, report), sync = query_sensor(state_dir), get_sync_health(state_dir, time.time())
    delivery = get_delivery_status(state_dir, bool(settings.notifications.url))
    if args.json:
        fields = msgspec.to_builtins(report) if report else {"cause": cause}
        fields |= msgspec.to_builtins({"sync": sync, "notifications": delivery})
        print(json.dumps({"state": state, **fields}))
    else:
        rows = [("Sensor", f"{state.upper()}: {cause}" if cause else state)]
        rows += _build_report_rows(report) if report else []
        for label, text in [*rows, ("Notifier", delivery.summary), *_build_footer_rows(report, sync)]:
            print(f"{label:12} {escape_control_characters(text)}")
    return _EXIT_STATUSES[state]


def _build_report_rows(report: HealthReport) -> list[tuple[str, str]]:
    counters = report.counters
    flow, capture, detect, sensor = (counters[name] for name in ("flow", "capture", "detect", "flowwarden"))
    capacity = flow["active"] + flow["spare"]
    utilization = f"{flow['active']:,} of {capacity:,} ({flow['active'] / capacity:.0%})"
    alerts = f"{detect['alert']:,} raised, {detect['alerts_suppressed']:,} suppressed"
    alerts += f" (and {sensor['events_allowlisted']:,} allowlisted events)"
    flows = f"{flow['total']:,} in all, {sensor['flows_scored']:,} scored"
    evictions = (
        f"{sensor['counters_evicted']:,} counters and {sensor['conversations_evicted']:,} conversations"
    )
    interfaces = (f"{name} ({error or 'up'})" for name, error in report.interface_errors.items())
    rows = {
        "Uptime": f"{timedelta(seconds=counters['uptime'])} (version {report.version}, process {report.pid})",
        "Interfaces": ", ".join(interfaces),
        "Packets": f"{report.packet_rate:,.0f} a second, {counters['decoder']['pkts']:,} in all",
        "Drops": f"{capture['kernel_drops']:,} by the kernel, {capture['kernel_ifdrops']:,} by the interface",
        "Flows": f"{report.flow_rate:,.0f} a second, {flows}",
        "Flow table": f"{utilization}, {sensor['flows_evicted']:,} evicted",
        "Detectors": f"{evictions} evicted",
        "Devices": f"{sensor['devices']:,} known, {sensor['devices_learning']:,} still learning, "
        f"{sensor['devices_refused']:,} refused",
        "Tables": _format_evictions(sensor),
        "Incidents": f"{sensor['episodes_open']:,} open, {sensor['incidents_evicted']:,} evicted",
        "Shed": f"{sensor['explanations_shed']:,} explanations, {sensor['flows_shed']:,} flow scores",
        "Alerts": f"{alerts}, {sensor['alerts_lost']:,} lost",
        "Rotation": f"{sensor['alerts_rotated_out']:,} alerts discarded, least severe first",
        "Store": _format_store(sensor),
        "Log": report.log_path,
        "Bundle": sensor["bundle"],
        "Calibration": f"made {report.calibration_time}" if report.calibration_time else "none",
    }
    return list(rows.items())


def _format_evictions(counters: Counters) -> str:
    counts = [
        f"{count:,} {name.removesuffix('_evicted').replace('_', ' ')}"
        for name, count in counters.items()
        if name.endswith("_evicted") and count and name not in _EVICTIONS_WITH_OWN_ROW
    ]
    return f"{', '.join(counts) or 'nothing'} evicted"


def _format_store(counters: Counters) -> str:
    text = "healthy" if counters["store_healthy"] else "FAULTY (see the warning)"
    text += f", {format_quantity(counters['store_bytes'], 'bytes')}, {counters['store_errors']:,} errors"
    return f"{text}, {counters['incidents_unsaved']:,} incidents lost"


def _build_footer_rows(report: HealthReport | None, sync: SyncHealth | None) -> list[tuple[str, str]]:
    warnings = (report.warnings if report else []) + (sync.warnings if sync else [])
    return [("Last sync", sync.summary if sync else "never"), *(("Warning", text) for text in warnings)]
