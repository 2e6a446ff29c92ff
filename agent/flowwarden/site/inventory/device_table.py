"""The devices, their indexes, and the changes that the store has yet to see."""

import hashlib
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from ipaddress import ip_address
from itertools import count

import numpy as np

from flowwarden.common.addresses import IPAddress
from flowwarden.schema.devices import Device, merge_devices
from flowwarden.site.inventory.device_index import DeviceIndex
from flowwarden.site.inventory.sightings import Sighting, Usage


@dataclass(eq=False, slots=True)
class DeviceEntry:
    """A device, and what only this process knows about it."""

    device: Device
    slot: int
    sightings: dict[IPAddress, Sighting] = field(default_factory=dict)
    """The latest for each of its addresses."""
    current_address: IPAddress | None = None
    """Its routable IPv4 address."""
    current_mac: str | None = None
    lost_address: IPAddress | None = None
    """Another MAC took it while this device was silent. The device gets it back by using it."""
    switch_count: int = 0
    """How often it went from one active MAC or address to another, since `switch_start_us`."""
    switch_start_us: int = 0
    has_contested: bool = False
    """It has claimed another device's address."""


class DeviceTable:
    def __init__(self, capacity: int, get_wall_time: Callable[[int], int]) -> None:
        self.index = DeviceIndex(capacity)
        self.get_wall_time = get_wall_time
        self.by_slot: dict[int, DeviceEntry] = {}
        self.by_id: dict[str, DeviceEntry] = {}
        """Includes `Device.merged_ids`."""
        self.by_mac: dict[str, DeviceEntry] = {}
        self.by_key: dict[str, list[DeviceEntry]] = {}
        """In the order in which the devices took each client id or host name."""
        self.by_name: dict[str, list[DeviceEntry]] = {}
        self.by_via_mac: dict[str, list[DeviceEntry]] = {}
        self.on_merge: list[Callable[[str, str], None]] = []
        self.on_remove: list[Callable[[str], None]] = []
        self._free_slots = list(reversed(range(capacity)))
        self._changed_slots: set[int] = set()
        self._removed_ids: dict[str, None] = {}
        self._last_seen_us = np.asarray(self.index.last_seen_us)
        self._taken_last_seen_us = np.zeros_like(self._last_seen_us)

    def __iter__(self) -> Iterator[DeviceEntry]:
        return iter(list(self.by_slot.values()))

    def __len__(self) -> int:
        return len(self.by_slot)

    def create_id(self, seed: str) -> str:
        """The same `seed` gives the same id, unless that is taken."""
        ids = (
            hashlib.blake2s(f"{seed} {attempt}".encode(), digest_size=4).hexdigest() for attempt in count()
        )
        return next(device_id for device_id in ids if device_id not in self.by_id)

    def add_device(self, device: Device) -> DeviceEntry:
        """The table must have a free slot."""
        entry = DeviceEntry(device, self._free_slots.pop())
        self.by_slot[entry.slot] = entry
        self._removed_ids.pop(device.id, None)
        self._update_indexes(entry, Device(id="", first_seen_us=0, last_seen_us=0), device)
        return entry

    def restore_device(self, device: Device) -> DeviceEntry:
        entry = self.add_device(deepcopy(device))
        entry.current_mac = next(iter(device.macs), None)
        for address in map(ip_address, reversed(device.addresses)):
            usage = Usage.ANNOUNCED if device.macs else Usage.SENT
            sighting = Sighting(mac=device.via_mac or entry.current_mac, address=address, usage=usage)
            entry.sightings[address] = sighting
            if sighting.is_primary:
                entry.current_address = address
        self._changed_slots.discard(entry.slot)
        return entry

    def update_device(self, entry: DeviceEntry, device: Device) -> None:
        if device != entry.device:
            self._update_indexes(entry, entry.device, device)
            entry.device = device

    def request_reviews(self, entry: DeviceEntry) -> None:
        """Have each of the device's bindings reviewed at its next event."""
        self.index.revisions[entry.slot] += 1

    def record_activity(self, entry: DeviceEntry, time_us: int) -> None:
        self._last_seen_us[entry.slot] = max(self._last_seen_us[entry.slot], time_us)

    def get_device(self, entry: DeviceEntry) -> Device:
        """Return `entry.device`, with its `last_seen_us` brought up to date."""
        if last_seen_us := int(self._last_seen_us[entry.slot]):
            entry.device.last_seen_us = max(self.get_wall_time(last_seen_us), entry.device.first_seen_us)
        return entry.device

    def find_by_address(self, address: IPAddress) -> DeviceEntry | None:
        return self.by_slot.get(self.index.find_owner(address))

    def remove_entry(self, entry: DeviceEntry) -> None:
        for callback in self.on_remove:
            callback(entry.device.id)
        self._release_slot(entry)

    def merge_entries(self, kept: DeviceEntry, merged: DeviceEntry, *, is_permanent: bool) -> None:
        for callback in self.on_merge:
            callback(kept.device.id, merged.device.id)
        device = merge_devices(self.get_device(kept), self.get_device(merged))
        if not is_permanent:
            device.merged_ids.remove(merged.device.id)
        latest, other = (merged, kept) if device.last_seen_us > kept.device.last_seen_us else (kept, merged)
        kept.current_address = latest.current_address or other.current_address
        kept.current_mac = latest.current_mac or other.current_mac
        sightings = kept.sightings | merged.sightings
        kept.sightings = {
            address: each for address, each in sightings.items() if str(address) in device.addresses
        }
        if kept.current_address not in kept.sightings:
            kept.current_address = None
        self.record_activity(kept, int(self._last_seen_us[merged.slot]))
        self._release_slot(merged)
        self.update_device(kept, device)
        self.request_reviews(kept)

    def take_changes(self, min_advance_us: int) -> tuple[list[Device], list[str]]:
        advanced = np.flatnonzero(self._last_seen_us > self._taken_last_seen_us + min_advance_us)
        slots = sorted(self._changed_slots.union(advanced.tolist()))
        self._taken_last_seen_us[slots] = self._last_seen_us[slots]
        changes = [deepcopy(self.get_device(self.by_slot[slot])) for slot in slots], list(self._removed_ids)
        self._changed_slots.clear()
        self._removed_ids.clear()
        return changes

    def _release_slot(self, entry: DeviceEntry) -> None:
        slot = entry.slot
        self._update_indexes(entry, entry.device, Device(id="", first_seen_us=0, last_seen_us=0))
        del self.by_slot[slot]
        self.index.generations[slot] += 1
        self._last_seen_us[slot] = self._taken_last_seen_us[slot] = 0
        self._changed_slots.discard(slot)
        self._free_slots.append(slot)
        self._removed_ids[entry.device.id] = None
        if len(self._removed_ids) > 2 * self.index.capacity:  # no store takes them
            del self._removed_ids[next(iter(self._removed_ids))]

    def _update_indexes(self, entry: DeviceEntry, old: Device, new: Device) -> None:
        _update_unique_index(self.by_id, entry, [old.id, *old.merged_ids], [new.id, *new.merged_ids])
        _update_unique_index(self.by_mac, entry, old.macs, new.macs)
        _update_shared_index(self.by_key, entry, list_keys(old), list_keys(new))
        _update_shared_index(self.by_name, entry, *({(each.name or "").casefold()} for each in (old, new)))
        _update_shared_index(self.by_via_mac, entry, {old.via_mac or ""}, {new.via_mac or ""})
        removed_addresses = set(old.addresses) - set(new.addresses)
        for address in map(ip_address, removed_addresses):
            entry.sightings.pop(address, None)
            if address == entry.current_address:
                entry.current_address = None
            if self.find_by_address(address) is entry:
                self.index.set_owner(address, -1)
        for text in set(new.addresses) - set(old.addresses):
            self.index.set_owner(ip_address(text), entry.slot)
        if removed_addresses or not new.id:
            self.request_reviews(entry)
        self.index.is_router[entry.slot] = new.is_router
        self.index.name_revision += 1
        self._changed_slots.add(entry.slot)


def list_keys(device: Device) -> set[str]:
    """Return the client ids and host names, which several devices may share."""
    return {*device.client_ids, *map(str.casefold, device.host_names)}


def _update_unique_index(
    index: dict[str, DeviceEntry], entry: DeviceEntry, old_keys: list[str], new_keys: list[str]
) -> None:
    for key in old_keys:
        if index.get(key) is entry:
            del index[key]
    index.update(dict.fromkeys(filter(None, new_keys), entry))


def _update_shared_index(
    index: dict[str, list[DeviceEntry]], entry: DeviceEntry, old_keys: set[str], new_keys: set[str]
) -> None:
    for key in filter(None, old_keys - new_keys):
        index[key].remove(entry)
        if not index[key]:
            del index[key]
    for key in filter(None, new_keys - old_keys):
        index.setdefault(key, []).append(entry)
