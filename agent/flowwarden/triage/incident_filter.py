"""Select stored incidents."""

import json
import sqlite3
from collections.abc import Collection, Sequence
from typing import Literal

from msgspec import Struct

from flowwarden.schema.devices import Device
from flowwarden.schema.families import Severity
from flowwarden.schema.host_selectors import HostSelector
from flowwarden.storage.device_store import load_devices
from flowwarden.storage.incident_scope import resolve_device_id
from flowwarden.storage.incident_store import pack_address
from flowwarden.storage.mute_store import IS_MUTED, IS_NEW

Status = Literal["new", "acknowledged", "muted"]
ALL_STATUSES: tuple[Status, ...] = ("new", "acknowledged", "muted")
STATUS_EXPRESSION = f"CASE WHEN {IS_NEW} THEN 'new' WHEN {IS_MUTED} THEN 'muted' ELSE 'acknowledged' END"

type _Condition = tuple[str, list[object]]
"""An SQL expression over the table `incidents`, and its parameters."""

_STATUS_CONDITIONS = {"new": IS_NEW, "acknowledged": f"NOT ({IS_NEW} OR {IS_MUTED})", "muted": IS_MUTED}
_IN_LIST = "IN (SELECT value FROM json_each(?))"


class IncidentFilter(Struct, frozen=True, kw_only=True):
    """An incident must match every field, and one item of each collection that has any."""

    max_severity: Severity = Severity.INFO
    """The least severe level to include."""
    families: Collection[str] = ()
    statuses: Collection[Status] = ("new", "acknowledged")
    labels: Collection[str] = ()
    hosts: Sequence[HostSelector] = ()
    device_id: str | None = None
    mute_id: int | None = None
    since_us: int | None = None
    """This and `until_us` select the incidents that overlap the range."""
    until_us: int | None = None


def build_condition(connection: sqlite3.Connection, incident_filter: IncidentFilter) -> _Condition:
    values = {
        # A `+` keeps SQLite from an index, which is slower than a scan when most rows match.
        "+severity <= ?": int(incident_filter.max_severity),
        f"+family {_IN_LIST}": _encode_list(incident_filter.families),
        f"label {_IN_LIST}": _encode_list(incident_filter.labels),
        "device_id = ?": resolve_device_id(connection, incident_filter.device_id),
        "mute_id = ?": incident_filter.mute_id,
        "+last_seen_us >= ?": incident_filter.since_us,
        "+first_seen_us <= ?": incident_filter.until_us,
    }
    conditions: list[_Condition] = [(sql, [value]) for sql, value in values.items() if value is not None]
    if incident_filter.statuses:
        conditions.append((" OR ".join(_STATUS_CONDITIONS[each] for each in incident_filter.statuses), []))
    if incident_filter.hosts:
        hosts = [_build_host_condition(connection, host) for host in incident_filter.hosts]
        conditions.append(_join_conditions(" OR ", hosts))
    return _join_conditions(" AND ", conditions)


def find_named_devices(connection: sqlite3.Connection, name: str) -> list[Device]:
    """Return the devices with the case-folded `name` as their id, name, host name or MAC."""
    return [
        device
        for device in load_devices(connection)
        if name in map(str.casefold, (device.id, device.name or "", *device.host_names, *device.macs))
    ]


def _build_host_condition(connection: sqlite3.Connection, host: HostSelector) -> _Condition:
    address_query = "id IN (SELECT incident_id FROM incident_addresses WHERE address BETWEEN ? AND ?)"
    if not isinstance(host, str):
        return address_query, [pack_address(host.network_address), pack_address(host.broadcast_address)]
    device_ids = [device.id for device in find_named_devices(connection, host)]
    target_keys = [f"device:{device_id}" for device_id in device_ids]
    return (
        f"device_id {_IN_LIST} OR destination_key {_IN_LIST} OR mac = ? "
        "OR domain = ? OR substr(domain, ?) = ?",
        [_encode_list(device_ids), _encode_list(target_keys), host, host, -len(host) - 1, f".{host}"],
    )


def _encode_list(values: Collection[str]) -> str | None:
    return json.dumps(list(values)) if values else None


def _join_conditions(operator: str, conditions: list[_Condition]) -> _Condition:
    parameters = [value for _, values in conditions for value in values]
    return operator.join(f"({sql})" for sql, _ in conditions), parameters
