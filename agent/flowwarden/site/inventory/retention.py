"""Bound the inventory, so that brief visitors and forged MACs displace only each other."""

from flowwarden.common.time_units import HOUR_US, MINUTE_US
from flowwarden.schema.devices import Device
from flowwarden.site.inventory.device_table import DeviceTable

_DAY_US = 24 * HOUR_US
ESTABLISHED_SPAN_US = HOUR_US
ESTABLISHED_RETENTION_US = 180 * _DAY_US
PROVISIONAL_RETENTION_US = 30 * _DAY_US
_GRACE_PERIOD_US = 3 * _DAY_US
_PROVISIONAL_MIN_IDLE_US = 10 * MINUTE_US
_ESTABLISHED_MIN_IDLE_US = 30 * _DAY_US


class RetentionPolicy:
    """A device that the owner has named is never removed."""

    def __init__(self, table: DeviceTable) -> None:
        self._table = table
        self._free_count = self._next_count_us = self._next_expiry_us = 0
        self._clock_offset_us: int | None = None
        self._evictable: list[Device] = []
        self.eviction_count = self.refusal_count = 0

    def is_full(self, now_us: int) -> bool:
        if not self._has_free_slot() and now_us >= self._next_count_us:
            self._count_devices(now_us)
        return not self._has_free_slot()

    def reserve_slot(self, now_us: int) -> bool:
        """Return whether a device may be added. A quarter of the table may be provisional."""
        table = self._table
        if not self.is_full(now_us):
            self._free_count -= 1
            return True
        while self._evictable:
            device = self._evictable.pop()
            if (entry := table.by_id.get(device.id)) and self._is_evictable(table.get_device(entry), now_us):
                table.remove_entry(entry)
                self.eviction_count += 1
                return True
        self.refusal_count += 1
        return False

    def remove_expired(self, now_us: int) -> None:
        """It runs daily. After a start or a clock step, devices that look long gone get time to show up."""
        if now_us < self._next_expiry_us:
            return
        wall_time_us = self._table.get_wall_time(now_us)
        if self._clock_offset_us is None or abs(wall_time_us - now_us - self._clock_offset_us) > HOUR_US:
            self._clock_offset_us, self._next_expiry_us = wall_time_us - now_us, now_us + _GRACE_PERIOD_US
            return
        for entry in self._table:
            device = self._table.get_device(entry)
            retention_us = ESTABLISHED_RETENTION_US if _is_established(device) else PROVISIONAL_RETENTION_US
            if not device.name and wall_time_us - device.last_seen_us > retention_us:
                self._table.remove_entry(entry)
        self._next_expiry_us = now_us + _DAY_US

    def _has_free_slot(self) -> bool:
        return self._free_count > 0 and len(self._table) < self._table.index.capacity

    def _count_devices(self, now_us: int) -> None:
        devices, capacity = (
            [self._table.get_device(entry) for entry in self._table],
            self._table.index.capacity,
        )
        provisional = [device for device in devices if not _is_established(device)]
        self._free_count = capacity // 4 - len(provisional)
        self._evictable = sorted(
            (
                each
                for each in (devices if self._free_count > 0 else provisional)
                if self._is_evictable(each, now_us)
            ),
            key=lambda device: (not _is_established(device), -device.last_seen_us),
        )
        self._next_count_us = now_us + MINUTE_US

    def _is_evictable(self, device: Device, now_us: int) -> bool:
        min_idle_us = _ESTABLISHED_MIN_IDLE_US if _is_established(device) else _PROVISIONAL_MIN_IDLE_US
        return not device.name and self._table.get_wall_time(now_us) - device.last_seen_us > min_idle_us


def _is_established(device: Device) -> bool:
    return bool(device.name) or device.last_seen_us - device.first_seen_us >= ESTABLISHED_SPAN_US
