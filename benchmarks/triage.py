"""Time each triage command, start-up included, and each web page, with 100,000 incidents and 1,000 devices.

    python benchmarks/triage.py [--state-dir DIR] [--runs 5]

The store is generated, and is kept if DIR is given. The exit status is 1 if a median exceeds 0.5 s,
or the web process 60 MB.
"""

import argparse
import random
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, build_opener

import psutil

from flowwarden.common.time_units import HOUR_US, MINUTE_US, format_timestamp, get_wall_time_us
from flowwarden.outputs.eve import encode_record
from flowwarden.schema import alerts
from flowwarden.schema.device_profiles import HourlyTraffic
from flowwarden.schema.devices import Device
from flowwarden.schema.families import CATEGORIES, Severity
from flowwarden.schema.incidents import ConnectionSample, IncidentSnapshot
from flowwarden.storage import coverage, device_store, incident_store, profile_store
from flowwarden.storage.database import open_database, write_transaction
from flowwarden.storage.files import get_database_path
from flowwarden.triage.incident_filter import IncidentFilter
from flowwarden.triage.incidents import list_incidents
from flowwarden.triage.mutes import mute_incident

INCIDENT_COUNT = 100_000
DEVICE_COUNT = 1000
MUTE_COUNT = 200
LOGGED_ALERT_COUNT = 10_000
PERIOD_HOURS = 7 * 24  # everything falls in the period of the default report
MAX_SECONDS, MAX_WEB_MEGABYTES = 0.5, 60
SIGNATURES = [
    (1, "Port scan", "scan"),
    (2, "Host sweep", "scan"),
    (10, "Flood from one source", "flood"),
    (20, "Connections held open", "slow-dos"),
    (33, "Password guessing", "brute-force"),
    (37, "Unusual traffic, for review", "unknown"),
]
FEATURES = ("gap", "duration", "turns", "server_wait", "server_echoes")


def build_device(index, first_seen_us, last_seen_us):
    return Device(
        id=f"d{index:05x}",
        first_seen_us=first_seen_us,
        last_seen_us=last_seen_us,
        macs=[f"02:00:00:00:{index >> 8:02x}:{index & 255:02x}"],
        addresses=[f"10.0.{index // 250}.{index % 250 + 1}", f"fd00::{index + 1:x}"],
        host_names=[f"host-{index}"],
    )


def build_snapshot(rng, device, time_us):
    offset, title, family = rng.choice(SIGNATURES)
    source, destination = device.addresses[0], f"198.18.{rng.randrange(256)}.{rng.randrange(256)}"
    port, timestamp = rng.choice((22, 80, 443, 445)), format_timestamp(time_us)
    value, usual, contribution = (alerts.Measurement(round(rng.random(), 5)) for _ in range(3))
    context = alerts.AlertContext(
        update_index=0,
        direction="outbound",
        first_seen=timestamp,
        last_seen=timestamp,
        device=device.display_name,
        device_id=device.id,
        device_role="source",
        domain=f"site-{rng.randrange(5000)}.example",
        counts=alerts.IncidentCounts(
            event_count=rng.randrange(20, 2000), source_count=1, destination_count=1
        ),
        sources=(source,),
        destinations=(destination,),
        bundle_version="benchmark",
        detector="conversation model",
        verdict="attack",
        confidence=value,
        anomaly_score=usual,
        reasons=[
            alerts.Reason(
                feature=name,
                description=name,
                value=value,
                unit="",
                benign_median=usual,
                contribution=contribution,
            )
            for name in FEATURES
        ],
    )
    details = alerts.AlertDetails(
        action="allowed",
        generator_id=1,
        signature_id=1_900_000 + offset,
        revision=1,
        signature=f"FLOWWARDEN {title}",
        category=CATEGORIES[family],
        severity=Severity(rng.choices((1, 2, 3, 4), (1, 10, 30, 10))[0]),
        metadata=alerts.AlertMetadata(family=(family,), direction=("outbound",)),
        context=context,
    )
    endpoints = {"source": source, "destination": destination, "destination_port": port}
    return IncidentSnapshot(
        alert=alerts.Alert(
            timestamp=timestamp,
            incident_id=rng.getrandbits(51),
            event_type="alert",
            protocol="TCP",
            details=details,
            flow=alerts.FlowTotals(start=timestamp, packets_to_server=100, bytes_to_server=9000),
            **endpoints,
        ),
        signature_offset=offset,
        first_seen_us=time_us - MINUTE_US,
        last_seen_us=time_us,
        closing_time_us=time_us + 30 * MINUTE_US,
        connections=[
            ConnectionSample(time_us=time_us - index, source_port=40000 + index, protocol=6, **endpoints)
            for index in range(10)
        ],
        resume_state=bytes(100),
    )


def populate_store(state_dir, incident_count=INCIDENT_COUNT, device_count=DEVICE_COUNT):
    rng, now_us = random.Random(0), get_wall_time_us()
    start_us = now_us - PERIOD_HOURS * HOUR_US + HOUR_US
    devices = [build_device(index, rng.randrange(start_us, now_us), now_us) for index in range(device_count)]
    with (
        open_database(state_dir, create=True) as connection,
        write_transaction(connection),
        (state_dir / "eve.json").open("w") as log,
    ):
        device_store.save_devices(connection, devices)
        for device in devices:
            hours = [
                HourlyTraffic(start_us=hour_us, sent_bytes=rng.randrange(10**6), received_bytes=10**7)
                for hour_us in range(start_us // HOUR_US * HOUR_US, now_us, HOUR_US)
            ]
            profile_store.save_usage(connection, device.id, 0, hours)
        coverage.save_interval(connection, coverage.CoverageInterval(start_us, now_us, None))
        for index in range(incident_count):
            time_us = start_us + (now_us - start_us) * index // incident_count
            snapshot = build_snapshot(rng, rng.choice(devices), time_us)
            incident_store.save_incidents(connection, [snapshot])
            if index >= incident_count - LOGGED_ALERT_COUNT:
                log.write(encode_record(snapshot.alert))
        incident_store.prune_incidents(connection, now_us)
        for incident in list_incidents(
            connection, IncidentFilter(), min(MUTE_COUNT, incident_count // 10)
        ).incidents:
            mute_incident(connection, incident.id)


def list_commands(state_dir):
    """Each change is followed by its reversal, so that every run does the same work."""
    with open_database(state_dir) as connection:
        incident_id = list_incidents(connection, IncidentFilter(), 1).incidents[0].id
    commands = [
        "incidents",
        "incidents --json",
        "incidents --severity high --family flood --since 2d",
        "incidents --host host-500",
        "incidents --host 198.18.7.0/24",
        "incidents --host 10.0.0.0/8",
        "incidents --status muted",
        "incidents show ID",
        "incidents ack ID",
        "incidents unack ID",
        "incidents label ID benign",
        "incidents label ID none",
        "mute ID --for 30d",
        "unmute ID",
        "mute ID --any-source --any-target --any-service",
        "unmute ID  # that wide mute",
        "mute --list",
        "report -o -",
        "tail",
        "tail --host host-500",
        "devices",
    ]
    return [(command, shlex.split(command.replace("ID", incident_id), comments=True)) for command in commands]


def measure_pages(state_dir, run_count, samples):
    """Add each page's times to `samples`. Return the server's peak memory in MB."""
    with open_database(state_dir) as connection:
        incident = list_incidents(connection, IncidentFilter(), 1).incidents[0]
    paths = [
        "/",
        "/?hours=720",
        "/incidents",
        "/incidents?status=all&offset=90000",
        "/incidents?host=host-500",
    ]
    paths += [f"/incidents/{incident.id}", "/devices", f"/devices/{incident.device_id}", "/mutes"]
    command = [sys.executable, "-m", "flowwarden", "web", "--port", "0", "--state-dir", state_dir]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = next(line.strip() for line in server.stdout if "http://" in line)
            (opener := build_opener(HTTPCookieProcessor())).open(link).read()
            for path in paths * run_count:
                start, start_cpu = time.perf_counter(), sum(server.cpu_times()[:2])
                opener.open(urljoin(link, path)).read()
                samples[f"GET {path}"].append(
                    (time.perf_counter() - start, sum(server.cpu_times()[:2]) - start_cpu)
                )
            return (
                int(Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
                * 1024
                / 1e6
            )
        finally:
            server.kill()


def get_children_cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--state-dir", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        state_dir = args.state_dir or Path(temporary_directory)
        if not get_database_path(state_dir).exists():
            populate_store(state_dir)
        print(f"store: {get_database_path(state_dir).stat().st_size / 1e6:.0f} MB")
        samples = defaultdict(list)
        for label, arguments in list_commands(state_dir) * args.runs:
            start, start_cpu = time.perf_counter(), get_children_cpu_seconds()
            command = [sys.executable, "-m", "flowwarden", *arguments, "--state-dir", state_dir]
            subprocess.run(command, check=True, capture_output=True)
            samples[label].append((time.perf_counter() - start, get_children_cpu_seconds() - start_cpu))
        web_megabytes = measure_pages(state_dir, args.runs, samples)
    medians = {label: [*map(statistics.median, zip(*times, strict=True))] for label, times in samples.items()}
    print(f"{'':54}elapsed      CPU")
    for label, (seconds, cpu_seconds) in medians.items():
        print(f"{label:54}{seconds:5.2f} s  {cpu_seconds:5.2f} s")
    print(f"web process: {web_megabytes:.0f} MB")
    return int(
        web_megabytes > MAX_WEB_MEGABYTES or any(seconds > MAX_SECONDS for seconds, _ in medians.values())
    )


if __name__ == "__main__":
    sys.exit(main())
