"""Changes that wait to be written. A later change replaces an earlier one, so the size is bounded."""

import sqlite3
from collections import deque
from typing import NamedTuple

from flowwarden.persistence.changes import SensorChanges
from flowwarden.schema.device_profiles import DeviceProfile, HourlyTraffic
from flowwarden.schema.devices import Device
from flowwarden.schema.incidents import IncidentSnapshot
from flowwarden.storage import coverage, device_store, incident_store, profile_store, state_store
from flowwarden.storage.device_commands import DeviceCommand
from flowwarden.storage.records import compress_record

MAX_RECORD_BYTES = 2_000_000
_MAX_TRAFFIC_ROWS = _MAX_INCIDENTS = 2000
_MAX_LIST_LENGTH = 1000
_MAX_TRACKED_INCIDENTS = 10_000
_RECORD_OVERHEAD_BYTES = 4096  # a record shares its first page with others
_DOMAIN_CACHE_KEY = ""


class _Usage(NamedTuple):
    remaining_learning_us: int
    hours: list[HourlyTraffic]


class Backlog:
    """`is_urgent` becomes true with a change that a user would look for at once."""

    def __init__(self, is_live: bool) -> None:
        self._is_live = is_live
        self.is_urgent = False
        self.lost_incident_count = 0
        self.record_sizes: dict[str, int] = {}
        self._devices: dict[str, Device] = {}
        self._removed_device_ids: set[str] = set()
        self._removed_profile_ids: set[str] = set()
        self._merges: deque[tuple[str, str]] = deque(maxlen=_MAX_LIST_LENGTH)
        self._coverage: deque[coverage.CoverageInterval] = deque(maxlen=_MAX_LIST_LENGTH)
        self._usage: dict[str, _Usage] = {}
        self._detector_state: dict[str, bytes] = {}
        self._incidents: dict[int, IncidentSnapshot] = {}
        self._records: dict[str, bytes] = {}
        """Compressed profiles by device id, and the DNS cache. The longest-waiting comes first."""
        # What has been written, in brief.
        self._device_hashes: dict[str, int] = {}
        self._latest_hours: dict[str, int] = {}
        self._incident_states: dict[int, tuple[int, int]] = {}

    @property
    def device_count(self) -> int:
        return len(self._device_hashes)

    @property
    def has_incidents(self) -> bool:
        return bool(self._incidents)

    def set_stored_devices(self, devices: list[Device]) -> None:
        self._device_hashes = {device.id: _hash_identity(device) for device in devices}
        self._latest_hours.clear()
        self._incident_states.clear()

    def add_changes(self, changes: SensorChanges) -> None:
        for device_id in changes.removed_device_ids:
            self._devices.pop(device_id, None)
            self._discard_profile(device_id)
            if device_id in self._device_hashes:
                self._removed_device_ids.add(device_id)
        for device_id in changes.removed_profile_ids:
            self._discard_profile(device_id)
            if device_id in self._device_hashes:
                self._removed_profile_ids.add(device_id)
        for device in changes.devices:
            self._devices[device.id] = device
            self.is_urgent |= self._device_hashes.get(device.id) != _hash_identity(device)
        for profile in changes.profiles:
            self._add_profile(profile)
        if changes.domain_cache is not None:
            self._records[_DOMAIN_CACHE_KEY] = compress_record(changes.domain_cache)
        self._add_incidents(changes.incidents)
        self._merges.extend(changes.merges)
        self._coverage.extend(changes.coverage)
        self._detector_state |= changes.detector_state
        self.is_urgent |= bool(changes.merges or changes.coverage)

    def discard_superseded(self, command: DeviceCommand) -> None:
        """Drop what the sensor reported before it knew of `command`."""
        if command.action != "relearn":
            self._devices.pop(command.device_id, None)
        if command.action in ("forget", "relearn"):
            self._discard_profile(command.device_id)
        if command.action == "merge" and command.argument:
            self._devices.pop(command.argument, None)
            self._discard_profile(command.argument)

    def write_changes(self, connection: sqlite3.Connection, budget_bytes: float) -> list[str]:
        """Write everything but the records past `budget_bytes`. Return the keys of the written records."""
        for kept_id, merged_id in self._merges:
            profile_store.merge_profiles(connection, kept_id, merged_id)
            incident_store.record_device_merge(connection, kept_id, merged_id)
        device_store.delete_devices(connection, self._removed_device_ids)
        for device_id in self._removed_profile_ids:
            profile_store.delete_profile(connection, device_id)
        device_store.save_devices(connection, self._devices.values())
        for device_id, usage in self._usage.items():
            profile_store.save_usage(connection, device_id, *usage)
        state_store.save_detector_state(connection, self._detector_state)
        incident_store.save_incidents(connection, self._incidents.values(), self._is_live)
        for interval in self._coverage:
            coverage.save_interval(connection, interval, self._is_live)
        keys = self._select_records(budget_bytes)
        for key in keys:
            if key == _DOMAIN_CACHE_KEY:
                state_store.save_domain_cache(connection, self._records[key])
            else:
                profile_store.save_profile(connection, key, self._records[key])
        return keys

    def mark_committed(self, record_keys: list[str]) -> int:
        """Remove what `write_changes` wrote. Return the bytes that its records took from the budget."""
        for device_id in self._removed_device_ids:
            self._device_hashes.pop(device_id, None)
        self._device_hashes |= {device.id: _hash_identity(device) for device in self._devices.values()}
        for device_id, usage in self._usage.items():
            self._latest_hours[device_id] = max((hour.start_us for hour in usage.hours), default=0)
        if len(self._incident_states) > _MAX_TRACKED_INCIDENTS:
            self._incident_states.clear()
        self._incident_states |= {key: _get_state(snapshot) for key, snapshot in self._incidents.items()}
        for changes in (
            self._devices, self._removed_device_ids, self._removed_profile_ids, self._merges,
            self._coverage, self._usage, self._detector_state, self._incidents,
        ):  # fmt: skip
            changes.clear()
        self.is_urgent = False
        return sum(len(self._records.pop(key)) + _RECORD_OVERHEAD_BYTES for key in record_keys)

    def discard_all(self) -> None:
        self.lost_incident_count += len(self._incidents)
        self.mark_committed(list(self._records))

    def _add_profile(self, profile: DeviceProfile) -> None:
        device_id = profile.device_id
        self._records[device_id] = record = profile_store.encode_profile(profile)
        self.record_sizes[device_id] = len(record)
        since_us = self._latest_hours.get(device_id, 0)
        hours = [hour for hour in profile.traffic if hour.start_us >= since_us]
        self._usage[device_id] = _Usage(profile.remaining_learning_us, hours)
        self.is_urgent |= self._get_record_bytes() > MAX_RECORD_BYTES
        self.is_urgent |= sum(len(usage.hours) for usage in self._usage.values()) > _MAX_TRAFFIC_ROWS

    def _discard_profile(self, device_id: str) -> None:
        for values in (self._records, self.record_sizes, self._usage, self._latest_hours):
            values.pop(device_id, None)

    def _add_incidents(self, snapshots: list[IncidentSnapshot]) -> None:
        for snapshot in snapshots:
            self._incidents[snapshot.alert.incident_id] = snapshot
            self.is_urgent |= self._incident_states.get(snapshot.alert.incident_id) != _get_state(snapshot)

    def trim_incidents(self) -> None:
        """While writes fail, keep the most severe incidents, and among those the oldest."""
        if (excess_count := len(self._incidents) - _MAX_INCIDENTS) > 0:
            ranked = sorted(self._incidents.items(), key=lambda item: item[1].alert.severity)
            self._incidents = dict(ranked[:_MAX_INCIDENTS])
            self.lost_incident_count += excess_count

    def _get_record_bytes(self) -> int:
        return sum(map(len, self._records.values()))

    def _select_records(self, budget_bytes: float) -> list[str]:
        if self._get_record_bytes() > MAX_RECORD_BYTES:
            return list(self._records)
        keys = []
        for key, record in self._records.items():
            if budget_bytes <= 0:
                break
            budget_bytes -= len(record) + _RECORD_OVERHEAD_BYTES
            keys.append(key)
        return keys


def _hash_identity(device: Device) -> int:
    """Ignore the times, and the order of values, which changes when a device alternates between them."""
    return hash((device.name, frozenset(device.macs + device.addresses + device.host_names)))


def _get_state(snapshot: IncidentSnapshot) -> tuple[int, int]:
    return snapshot.alert.severity, snapshot.alert.context.update_index
