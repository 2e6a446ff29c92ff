"""Find attacks in pcap or pcapng files, plain or compressed with gzip, zstd, xz or bzip2.

Several files are merged by time, whatever their order. Directories are read recursively.
"""

import argparse
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from flowwarden.cli.offline import (
    add_captures_argument,
    add_offline_arguments,
    add_save_argument,
    erase_progress,
    load_offline_config,
    read_with_progress,
)
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.text import print_warning
from flowwarden.outputs.eve import encode_record
from flowwarden.outputs.terminal import format_alert, supports_color
from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.schema.alerts import Alert
from flowwarden.schema.stats import ONE_WAY_WARNING, Counters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_captures_argument(parser)
    parser.add_argument("--json", action="store_true", help="print EVE lines, and a stats record at the end")
    add_save_argument(parser)
    add_offline_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if not args.config:  # the saved directory's own bundle and calibration apply
        args.state_dir = args.state_dir or args.save
    analyze_captures(args.captures, load_offline_config(args), args.json, args.save)
    return 0


def analyze_captures(
    paths: list[Path],
    config: SensorConfig,
    as_json: bool,
    save_directory: Path | None = None,
    select_alerts: Callable[[Iterator[Alert]], Iterator[Alert]] = iter,
) -> None:
    """`select_alerts` chooses what is printed. Everything is saved."""
    config = config._replace(host=socket.gethostname())
    if save_directory:
        from flowwarden.persistence import offline  # imports sqlite3

        with offline.open_session(save_directory) as session:
            new_paths, digests = offline.select_new_captures(session, paths)
            if new_paths:  # otherwise they are analyzed without saving
                sensor = Sensor(config, tracks_incidents=True)
                saver = offline.CaptureSaver(session, sensor, config)
                alerts = saver.replay_captures(new_paths, digests, read_with_progress)
                _print_results(sensor, select_alerts(alerts), as_json)
                return
    sensor = Sensor(config)
    _print_results(sensor, select_alerts(replay_captures(paths, sensor, read_with_progress)), as_json)


def _print_results(sensor: Sensor, alerts: Iterator[Alert], as_json: bool) -> None:
    start_time = time.monotonic()
    incident_counts: Counter[str] = Counter()

    def print_summary() -> None:
        stats = sensor.build_stats_record(sensor.get_wall_time(), time.monotonic() - start_time)
        print(encode_record(stats) if as_json else _format_summary(stats.counters, incident_counts), end="")
        if as_json and stats.counters["flowwarden"]["one_way_capture"]:
            print_warning(ONE_WAY_WARNING)

    try:
        for alert in alerts:
            incident_counts[alert.family] += not alert.context.update_index
            erase_progress()
            text = encode_record(alert) if as_json else format_alert(alert, supports_color(sys.stdout)) + "\n"
            print(text, end="", flush=True)
    except FlowwardenError, SystemExit:
        if sensor.decoder.get_counters()["pkts"]:
            print_summary()
        raise
    print_summary()


def _format_summary(counters: Counters, incident_counts: Counter[str]) -> str:
    sensor_counters = counters["flowwarden"]
    incidents = ", ".join(
        f"{count} {family}"
        for family, count in incident_counts.most_common()
        if count and family != "inventory"
    )
    lines = [
        f"Found: {incidents}." if incidents else "No attacks found.",
        f"{counters['decoder']['pkts']:,} packets, {counters['flow']['total']:,} flows "
        f"({sensor_counters['flows_scored']:,} scored), bundle {sensor_counters['bundle']}.",
    ]
    if new_device_count := incident_counts["inventory"]:
        lines.insert(1, f"New devices: {new_device_count:,}.")
    skipped_counts = sensor_counters["packets_skipped"].items()
    if skipped := [f"{count:,} {reason.replace('_', ' ')}" for reason, count in skipped_counts if count]:
        lines.append(f"Packets skipped: {', '.join(skipped).replace('ip', 'IP')}.")
    if eviction_count := sensor_counters["flows_evicted"]:
        lines.append(f"{eviction_count:,} flows were closed early, because the flow table was full.")
    if eviction_count := sensor_counters["counters_evicted"]:
        lines.append(f"{eviction_count:,} detector counters were evicted, because their table was full.")
    if eviction_count := sensor_counters["conversations_evicted"]:
        lines.append(f"{eviction_count:,} conversations were evicted, because their table was full.")
    if eviction_count := sensor_counters["incidents_evicted"]:
        lines.append(f"{eviction_count:,} incidents were closed early, because too many were open.")
    if eviction_count := sensor_counters["baselines_evicted"]:
        lines.append(f"{eviction_count:,} devices lost their baselines, because their table was full.")
    if sensor_counters["one_way_capture"]:
        lines.append(f"Warning: {ONE_WAY_WARNING}.")
    return "\n".join(lines) + "\n"
