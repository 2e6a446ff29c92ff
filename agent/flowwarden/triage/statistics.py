"""Totals for an overview: incidents by severity, family, device and time, and the busiest devices."""

import json
import sqlite3
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from flowwarden.common.text import escape_control_characters
from flowwarden.schema.families import Severity
from flowwarden.storage.device_store import load_device
from flowwarden.storage.profile_store import sum_traffic
from flowwarden.triage.incident_filter import IncidentFilter, build_condition


class IncidentTotals(NamedTuple):
    by_severity: Counter[Severity]
    by_family: Counter[str]


class TimelineBucket(NamedTuple):
    start_us: int
    end_us: int
    by_severity: Counter[Severity]


class DeviceTraffic(NamedTuple):
    device_id: str
    name: str
    sent_bytes: int
    received_bytes: int


def count_incidents(connection: sqlite3.Connection, incident_filter: IncidentFilter) -> IncidentTotals:
    condition, parameters = build_condition(connection, incident_filter)
    totals = IncidentTotals(Counter(), Counter())
    query = f"SELECT severity, family, count(*) FROM incidents WHERE {condition} GROUP BY 1, 2"
    for severity, family, count in connection.execute(query, parameters):
        totals.by_severity[Severity(severity)] += count
        totals.by_family[family] += count
    return totals


def count_by_device(
    connection: sqlite3.Connection, incident_filter: IncidentFilter
) -> dict[str, tuple[int, Severity]]:
    """Return the number of incidents and their worst severity, by device id."""
    condition, parameters = build_condition(connection, incident_filter)
    query = f"SELECT +device_id, count(*), min(severity) FROM incidents WHERE {condition} GROUP BY 1"
    rows = connection.execute(query, parameters)
    return {device_id: (count, Severity(severity)) for device_id, count, severity in rows if device_id}


def build_timeline(
    connection: sqlite3.Connection, incident_filter: IncidentFilter, start_us: int, bucket_us: int, count: int
) -> list[TimelineBucket]:
    """Count each incident in the bucket where it began. One that was already open counts in the first."""
    starts = range(start_us, start_us + count * bucket_us, bucket_us)
    buckets = [TimelineBucket(start, start + bucket_us, Counter()) for start in starts]
    condition, parameters = build_condition(connection, replace(incident_filter, since_us=start_us))
    # Counting ranges of the index is three times faster than GROUP BY, which sorts.
    query = f"""
        SELECT bucket.key, kind.severity, (
            SELECT count(*) FROM incidents INDEXED BY incidents_by_kind
            WHERE severity = kind.severity AND family = kind.family
                AND first_seen_us >= iif(bucket.key, bucket.value, 0) AND first_seen_us < bucket.value + ?
                AND {condition}
        )
        FROM (SELECT DISTINCT severity, family FROM incidents) AS kind, json_each(?) AS bucket
    """
    rows = connection.execute(query, [bucket_us, *parameters, json.dumps(list(starts))])
    for index, severity, incident_count in rows:
        if incident_count:
            buckets[index].by_severity[Severity(severity)] += incident_count
    return buckets


def list_top_talkers(
    connection: sqlite3.Connection, since_us: int, until_us: int, limit: int = 10
) -> list[DeviceTraffic]:
    ranking = sorted(sum_traffic(connection, since_us, until_us).items(), key=lambda item: -sum(item[1]))
    return [
        DeviceTraffic(device_id, escape_control_characters(device.display_name), *totals)
        for device_id, totals in ranking[:limit]
        if (device := load_device(connection, device_id))
    ]
