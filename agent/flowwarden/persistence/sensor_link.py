"""The calls into the sensor. All of them run on the sensor's thread."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from flowwarden.persistence.changes import SensorChanges, StoreUpdates
from flowwarden.pipeline.sensor import Sensor
from flowwarden.settings.schema import AllowlistEntry, Settings
from flowwarden.storage import device_store, incident_store, profile_store, state_store
from flowwarden.storage.device_commands import DeviceCommand

_log = logging.getLogger(__name__)


class SensorLink:
    def __init__(self, sensor: Sensor) -> None:
        self._sensor, self._site = sensor, sensor.site
        self._sent_detector_state: dict[str, bytes] = {}
        self._must_send_all = False

    def restore_site(self, connection: sqlite3.Connection) -> None:
        site = self._site
        devices = device_store.load_devices(connection)
        with _skip_invalid_state("devices"):
            site.inventory.restore_devices(devices)
        self._sent_detector_state = state_store.load_detector_state(connection)
        site.detector_state.update(self._sent_detector_state)
        with _skip_invalid_state("DNS names"):
            if domain_cache := state_store.load_domain_cache(connection):
                site.domains.restore_state(domain_cache)
        for profile in profile_store.iterate_profiles(connection):
            with _skip_invalid_state(f"baseline of device {profile.device_id}"):
                site.baselines.restore_profiles([profile])

    def resume_incidents(self, connection: sqlite3.Connection, now_us: int) -> None:
        with _skip_invalid_state("open incidents"):
            self._sensor.resume_incidents(incident_store.load_open_incidents(connection, now_us))

    def apply_updates(self, updates: StoreUpdates) -> None:
        for command in updates.commands:
            self._apply_command(command)
        if updates.is_new_store:
            self.request_all()

    def request_all(self) -> None:
        """Make the next changes include every device, with its exact last time."""
        self._must_send_all, self._sent_detector_state = True, {}

    def take_changes(self, *, has_incidents: bool, max_profiles: int, has_domains: bool) -> SensorChanges:
        site = self._site
        devices, removed_device_ids = site.inventory.take_changes()
        if self._must_send_all:
            self._must_send_all, devices = False, site.inventory.list_devices()
        detector_state = dict(site.detector_state.items() - self._sent_detector_state.items())
        self._sent_detector_state |= detector_state
        return SensorChanges(
            devices=devices,
            removed_device_ids=removed_device_ids,
            merges=site.inventory.take_merges(),
            removed_profile_ids=site.baselines.take_removed_ids(),
            profiles=site.baselines.take_changed_profiles(max_profiles) if max_profiles else [],
            domain_cache=site.domains.export_state() if has_domains else None,
            detector_state=detector_state,
            incidents=self._sensor.take_changed_incidents() if has_incidents else [],
        )

    def _apply_command(self, command: DeviceCommand) -> None:
        inventory, baselines = self._site.inventory, self._site.baselines
        match command.action, command.argument:
            case "rename", name:
                inventory.rename_device(command.device_id, name)
            case "merge", str(merged_id):
                inventory.merge_devices(command.device_id, merged_id)
            case "forget", _:
                inventory.forget_device(command.device_id)
            case "relearn", _:
                baselines.relearn_device(command.device_id)


def extend_allowlist(settings: Settings, entries: list[AllowlistEntry]) -> Settings:
    detection = settings.detection
    return replace(settings, detection=replace(detection, allowlist=detection.allowlist + entries))


@contextmanager
def _skip_invalid_state(description: str) -> Iterator[None]:
    """A value that the sensor rejects would otherwise stop it at every start."""
    try:
        yield
    except sqlite3.Error:
        raise
    except Exception as error:
        _log.warning("cannot restore the stored %s: %r", description, error)
