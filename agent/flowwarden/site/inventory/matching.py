"""Recognize a known device under a new MAC, by its client id or host name."""

import re

from flowwarden.common.addresses import is_random_mac
from flowwarden.common.time_units import MINUTE_US, SECOND_US
from flowwarden.site.inventory.device_table import DeviceEntry, DeviceTable, list_keys

# A device that is still there shows within this time, and its namesake then stays another device.
_MIN_SILENCE_US = 2 * MINUTE_US
_OVERLAP_TOLERANCE_US = 5 * SECOND_US
_MAX_RETAINED_MERGES = 4096
_FACTORY_NAME = re.compile(
    r"(iphone|ipad|ipod|(apple-?)?watch|i?mac|macbook(-?(air|pro))?|android|localhost|linux|ubuntu|debian|"
    r"fedora|kali|raspberrypi|espressif|wlan0|unknown|none|\(none\))([ -]\d{1,3})?|"
    r"(galaxy|pixel|redmi|oneplus|moto|oppo|poco|realme)([ -].*)?"
)
"""Many devices share these names, so they identify none."""


class DeviceMatcher:
    def __init__(self, table: DeviceTable) -> None:
        self._table = table
        self.pending: dict[DeviceEntry, DeviceEntry] = {}
        """For a new device, the known one that it seems to be."""
        self.merges: list[tuple[str, str]] = []

    def find_match(self, entry: DeviceEntry) -> None:
        macs = entry.device.macs
        for key in sorted(list_keys(entry.device), key=lambda key: (key not in entry.device.client_ids, key)):
            others = self._table.by_key[key]
            if len(others) == 2 and not _FACTORY_NAME.fullmatch(key):
                known = others[others[0] is entry]
                # Two burned-in MACs are two interfaces, whatever they are called.
                if not (macs and known.device.macs) or any(map(is_random_mac, macs + known.device.macs)):
                    self.propose_merge(entry, known)
                    return

    def propose_merge(self, entry: DeviceEntry, known: DeviceEntry) -> None:
        if not (entry.device.is_router or known.device.is_router or self._has_overlap(entry, known)):
            self.pending[entry] = known

    def merge_due(self, now_us: int) -> None:
        table = self._table
        for entry, known in list(self.pending.items()):
            is_removed = any(table.by_slot.get(each.slot) is not each for each in (entry, known))
            if is_removed or self._has_overlap(entry, known):
                del self.pending[entry]
            elif table.get_wall_time(now_us) - known.device.last_seen_us >= _MIN_SILENCE_US:
                del self.pending[entry]
                self.merge_entries(known, entry)

    def merge_entries(self, kept: DeviceEntry, merged: DeviceEntry) -> None:
        self.merges = [*self.merges[-_MAX_RETAINED_MERGES:], (kept.device.id, merged.device.id)]
        self._table.merge_entries(kept, merged, is_permanent=False)

    def _has_overlap(self, entry: DeviceEntry, known: DeviceEntry) -> bool:
        known_device, first_seen_us = self._table.get_device(known), entry.device.first_seen_us
        is_older = known_device.first_seen_us < first_seen_us
        return not is_older or known_device.last_seen_us > first_seen_us + _OVERLAP_TOLERANCE_US
