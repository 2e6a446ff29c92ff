"""Assign baseline slots to devices, and exchange the baselines with the store."""

from collections.abc import Callable, Iterable, Mapping
from ipaddress import ip_address
from itertools import count

import numpy as np

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.common.time_units import HOUR_US
from flowwarden.schema.device_profiles import DeviceProfile
from flowwarden.site.baselines.arrays import BaselineArrays, compute_domain_key
from flowwarden.site.baselines.profiles import (
    build_profile,
    pack_label_name,
    parse_label_address,
    restore_baseline,
)
from flowwarden.site.baselines.records import LEARNING_SECONDS
from flowwarden.site.domains import DomainCache
from flowwarden.site.inventory.inventory import Inventory
from flowwarden.site.public_suffixes import get_registered_domain, hash_domain

MAX_BASELINES = 1024
_ACTIVITY_DECAY_US = 7 * 24 * HOUR_US


class BaselineTable:
    """The methods that take a device id ignore an unknown one."""

    def __init__(
        self, inventory: Inventory, domains: DomainCache, get_wall_time: Callable[[int], int]
    ) -> None:
        self._inventory, self._domains, self.get_wall_time = inventory, domains, get_wall_time
        self.arrays = BaselineArrays(MAX_BASELINES)
        self.bindings = allocate_lazy_zeros((inventory.index.capacity, 3), np.longlong)
        """By inventory slot: that slot's generation plus 1, the baseline slot, and the baseline's serial."""
        self._slots: dict[str, int] = {}
        self._device_ids = [""] * (MAX_BASELINES + 1)
        self._free_slots = list(range(MAX_BASELINES, 0, -1))
        self._serials = count(1)
        self._removed_ids: set[str] = set()
        self._stored_ids: set[str] = set()
        self._start_us = self._eviction_count = 0
        inventory.on_merge.append(self.merge_devices)
        inventory.on_remove.append(self.forget_device)

    @property
    def is_full(self) -> bool:
        return not self._free_slots

    def get_device_id(self, slot: int) -> str:
        return self._device_ids[slot]

    def find_slot(self, device_id: str) -> int:
        return self._slots.get(device_id, 0)

    def bind_device(self, device_slot: int, now_us: int, may_evict: bool) -> None:
        """Set `bindings[device_slot]`. The baseline slot is 0 if the table is full and not `may_evict`."""
        self._start_us = self._start_us or now_us
        device = self._inventory.get_device(device_slot)
        slot = self.find_slot(device.id) if device else 0
        if device and not slot:
            if self.is_full and may_evict:
                self._evict_least_active(now_us)
            slot = 0 if self.is_full else self._allocate_slot(device.id)
        generation = self._inventory.index.generations[device_slot]
        self.bindings[device_slot] = generation + 1, slot, self.arrays.states["serial"][slot]

    def restore_profiles(self, profiles: Iterable[DeviceProfile]) -> None:
        """A device whose baseline has another format, or does not fit, learns again."""
        for profile in profiles:
            self.forget_device(profile.device_id)
            self._stored_ids.add(profile.device_id)
            if self.is_full:
                self._eviction_count += 1
            elif restore_baseline(self.arrays, self._allocate_slot(profile.device_id), profile.baseline):
                self._removed_ids.discard(profile.device_id)
                continue
            self.forget_device(profile.device_id)

    def take_changed_profiles(self, limit: int) -> list[DeviceProfile]:
        """Return up to `limit` profiles, the oldest change first."""
        changed_us = self.arrays.states["changed_us"]
        slots = np.flatnonzero(changed_us)
        slots = slots[changed_us[slots].argsort(kind="stable")[:limit]]
        changed_us[slots] = 0
        return [self._take_profile(slot) for slot in slots.tolist()]

    def take_removed_ids(self) -> list[str]:
        """Return the devices whose stored profile must be deleted."""
        removed_ids, self._removed_ids = sorted(self._removed_ids), set()
        return removed_ids

    def relearn_device(self, device_id: str) -> None:
        self.forget_device(device_id)

    def forget_device(self, device_id: str) -> None:
        self._remove_stored(device_id)
        if slot := self._slots.pop(device_id, 0):
            self.arrays.reset_slot(slot, 0)
            self._free_slots.append(slot)

    def merge_devices(self, kept_id: str, merged_id: str) -> None:
        """The merged device gets whichever of the two baselines was observed for longer."""
        kept_slot, merged_slot = self.find_slot(kept_id), self.find_slot(merged_id)
        clocks = self.arrays.baselines["clock"]
        if merged_slot and (not kept_slot or clocks[merged_slot] > clocks[kept_slot]):
            self.forget_device(kept_id)
            self._slots[kept_id], self._device_ids[merged_slot] = self._slots.pop(merged_id), kept_id
            self.arrays.states["changed_us"][merged_slot] = 1
            self.bindings[self._inventory.find_slot_by_id(kept_id)] = 0
        if kept_id != merged_id:
            self.forget_device(merged_id)

    def get_counters(self) -> Mapping[str, int]:
        judged_count = np.count_nonzero(self.arrays.baselines["clock"] >= LEARNING_SECONDS)
        return {
            "devices_learning": len(self._slots) - int(judged_count),
            "baselines_evicted": self._eviction_count,
        }

    def _allocate_slot(self, device_id: str) -> int:
        slot = self._slots[device_id] = self._free_slots.pop()
        self._device_ids[slot] = device_id
        self.arrays.reset_slot(slot, next(self._serials))
        return slot

    def _evict_least_active(self, now_us: int) -> None:
        idle_us = now_us - np.maximum(self.arrays.states["last_seen_us"][1:], self._start_us)
        activity = self.arrays.baselines["activity"][1:] * np.exp(-idle_us / _ACTIVITY_DECAY_US)
        self.forget_device(self._device_ids[activity.argmin() + 1])
        self._eviction_count += 1

    def _remove_stored(self, device_id: str) -> None:
        if device_id in self._stored_ids:
            self._stored_ids.remove(device_id)
            self._removed_ids.add(device_id)

    def _take_profile(self, slot: int) -> DeviceProfile:
        device_id = self._device_ids[slot]
        self._stored_ids.add(device_id)
        self._removed_ids.discard(device_id)
        self._store_peer_names(slot)
        return build_profile(self.arrays, slot, device_id)

    def _store_peer_names(self, slot: int) -> None:
        """A peer's key is only a hash, and the domain cache forgets a name sooner than the baseline does."""
        peers, keys = self.arrays.peers[slot], self.arrays.baselines[slot]["peer_keys"]
        labels, device_slot = peers["label"], self._inventory.find_slot_by_id(self._device_ids[slot])
        device = self._inventory.get_device(device_slot) if device_slot >= 0 else None
        client = ip_address(device.addresses[0]) if device and device.addresses else None
        for row in np.flatnonzero((keys != 0) & (peers["has_name"] == 0)):
            if name := self._domains.find_domain(parse_label_address(labels[row]), client):
                domain = get_registered_domain(name) or name
                if compute_domain_key(hash_domain(domain)) == keys[row]:
                    labels[row], peers["has_name"][row] = pack_label_name(domain, labels.shape[1]), True
