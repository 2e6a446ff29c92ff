"""Track the local devices: events become bindings, and new or changed bindings update devices."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from ipaddress import ip_address

from msgspec.structs import replace

from flowwarden.common.addresses import IPAddress, format_mac
from flowwarden.common.time_units import MINUTE_US
from flowwarden.schema.devices import Device
from flowwarden.schema.events import EventBatch
from flowwarden.site.inventory.bindings import BindingTable
from flowwarden.site.inventory.device_editor import DeviceEditor
from flowwarden.site.inventory.device_table import DeviceEntry, DeviceTable
from flowwarden.site.inventory.identity import IdentityResolver
from flowwarden.site.inventory.link_topology import LinkTopology
from flowwarden.site.inventory.matching import DeviceMatcher
from flowwarden.site.inventory.retention import RetentionPolicy
from flowwarden.site.network_set import NetworkSet

MAX_DEVICES = 4096
_BINDINGS_PER_DEVICE = 4


class Inventory:
    """Methods that take an id ignore an unknown one. Only `list_devices` and `take_changes` return copies."""

    def __init__(self, get_wall_time: Callable[[int], int] = int, capacity: int = MAX_DEVICES) -> None:
        self._table = table = DeviceTable(capacity, get_wall_time)
        self._topology = LinkTopology()
        self._bindings = BindingTable(capacity * _BINDINGS_PER_DEVICE, table.index, self._topology)
        self._retention, self._matcher = RetentionPolicy(table), DeviceMatcher(table)
        self._editor = DeviceEditor(table, self._bindings, self._retention, self._matcher)
        self._resolver = IdentityResolver(table, self._editor, self._matcher)
        self.index = table.index
        self.on_merge = table.on_merge
        """Callbacks that take the kept id and the merged id."""
        self.on_remove = table.on_remove
        self.created_devices = self._editor.created_devices
        """The id and the sensor time of each device that the latest batch added."""

    def configure(self, home_networks: NetworkSet) -> None:
        self._topology.home_networks = self._resolver.home_networks = home_networks

    def process_batch(self, batch: EventBatch) -> None:
        self.created_devices.clear()
        self._bindings.record_events(batch.protocol_events)
        sightings = self._bindings.take_sightings(
            batch.watermark_us, self._retention.is_full(batch.watermark_us)
        )
        sightings.sort(key=lambda sighting: sighting.start_us)
        forwarders = self._topology.take_forwarders()
        if sightings and not self._editor.start_us:
            self._editor.start_us = sightings[0].start_us - 1
        for sighting in sightings:
            while forwarders and forwarders[0][0] <= sighting.start_us:
                time_us, mac = forwarders.pop(0)
                self._resolver.add_router(mac, time_us)
            self._resolver.review_sighting(sighting)
        for time_us, mac in forwarders:
            self._resolver.add_router(mac, time_us)
        self._matcher.merge_due(batch.watermark_us)
        self._retention.remove_expired(batch.watermark_us)

    def find_device(self, address: IPAddress) -> Device | None:
        return self._get_device(self._table.find_by_address(address))

    def find_device_by_mac(self, mac: int) -> Device | None:
        return self._get_device(self._table.by_mac.get(format_mac(mac)))

    def get_device(self, slot: int) -> Device | None:
        return self._get_device(self._table.by_slot.get(slot))

    def find_slot_by_id(self, device_id: str) -> int:
        """Return -1 for an unknown id."""
        entry = self._table.by_id.get(device_id)
        return entry.slot if entry else -1

    def find_slots(self, names: Iterable[str], macs: Iterable[str]) -> set[int]:
        """Return the devices with any of `macs`, or with any of `names` as id, owner's name or host name.

        Any device can send any host name, so that refers only to the first device that sent it.
        """
        table, keys = self._table, {name.casefold() for name in names}
        entries = [table.by_mac.get(mac) for mac in macs]
        for key in keys:
            entries += table.by_name.get(key) or [table.by_id.get(key) or table.by_key.get(key, [None])[0]]
        return {entry.slot for entry in entries if entry}

    def is_awaiting_merge(self, device_id: str) -> bool:
        """Return whether the device may yet turn out to be a known one under a new MAC."""
        return self._table.by_id.get(device_id) in self._matcher.pending

    def list_devices(self) -> list[Device]:
        return [deepcopy(self._table.get_device(entry)) for entry in self._table]

    def restore_devices(self, devices: Iterable[Device]) -> None:
        """Call it before the first batch."""
        by_priority = sorted(devices, key=lambda device: (not device.name, -device.last_seen_us))
        for device in sorted(by_priority[: self.index.capacity], key=lambda device: device.first_seen_us):
            addresses = [each for each in _parse_addresses(device) if not self._table.find_by_address(each)]
            self._table.restore_device(replace(device, addresses=list(map(str, addresses))))
            self._resolver.router_macs.update(device.macs if device.is_router else ())
            for address in addresses if device.macs else ():
                self._topology.add_prefix(address)

    def take_changes(self, min_advance_us: int = MINUTE_US) -> tuple[list[Device], list[str]]:
        """Return the changed devices and the removed ids.

        A later `last_seen_us` alone is a change once it has advanced by more than `min_advance_us`.
        """
        return self._table.take_changes(min_advance_us)

    def take_merges(self) -> list[tuple[str, str]]:
        """Return the kept and merged ids of the merges that the inventory made by itself."""
        merges, self._matcher.merges = self._matcher.merges, []
        return merges

    def rename_device(self, device_id: str, name: str | None) -> None:
        if entry := self._table.by_id.get(device_id):
            self._table.update_device(entry, replace(entry.device, name=name))

    def merge_devices(self, kept_id: str, merged_id: str) -> None:
        kept, merged = self._table.by_id.get(kept_id), self._table.by_id.get(merged_id)
        if kept and merged and kept is not merged:
            self._table.merge_entries(kept, merged, is_permanent=True)

    def forget_device(self, device_id: str) -> None:
        if entry := self._table.by_id.get(device_id):
            self._resolver.router_macs.difference_update(entry.device.macs)
            self._table.remove_entry(entry)

    def get_counters(self) -> Mapping[str, int]:
        return {
            "devices": len(self._table),
            "devices_evicted": self._retention.eviction_count,
            "devices_refused": self._retention.refusal_count,
            "bindings_deferred": self._bindings.deferral_count,
            "bindings_evicted": self._bindings.eviction_count,
        }

    def _get_device(self, entry: DeviceEntry | None) -> Device | None:
        return self._table.get_device(entry) if entry else None


def _parse_addresses(device: Device) -> list[IPAddress]:
    addresses = []
    for text in dict.fromkeys(device.addresses):
        with suppress(ValueError):  # a damaged row must not stop the sensor
            addresses.append(ip_address(text))
    return addresses
