"""Report each device that joins the network after the sensor's first hours."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, ip_address
from typing import ClassVar

import msgspec
import numpy as np

from flowwarden.common.addresses import is_random_mac, parse_mac
from flowwarden.common.time_units import HOUR_US, MINUTE_US, SECOND_US
from flowwarden.detectors.core.base import DetectorContext
from flowwarden.detectors.core.probe_tracker import ProbeTracker
from flowwarden.schema.arrays import Column
from flowwarden.schema.devices import Device
from flowwarden.schema.events import EventBatch
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Endpoints, Finding
from flowwarden.schema.signatures import GroupBy, Signature

NEW_DEVICE = Signature(
    id_offset=90,
    title="New device",
    family="inventory",
    severity=Severity.INFO,
    group_by=GroupBy.SOURCE,
    count_label="new devices",
    detector_label="inventory",
)
MANY_NEW_DEVICES = Signature(
    id_offset=91,
    title="Many new devices",
    family="inventory",
    severity=Severity.INFO,
    group_by=GroupBy.SOURCE,
    count_label="new devices",
    detector_label="inventory",
)

LEARNING_PERIOD_US = 6 * HOUR_US
NAME_DELAY_US = MINUTE_US
MAX_RECORDS_PER_HOUR = 10
_MAX_COUNTED_GAP_US = HOUR_US
_MAX_PENDING = 1024
_MIN_ROUTED_SPAN_US = MINUTE_US // 2
_CHECK_INTERVAL_US = 10 * SECOND_US
_SAVE_INTERVAL_US = 5 * MINUTE_US
_STATE_KEY = "new_device"
_UNSPECIFIED = IPv4Address(0)


class _State(msgspec.Struct):
    observed_us: int = 0
    """Counts up to `LEARNING_PERIOD_US`, over all runs."""
    pending_ids: list[str] = []


class NewDeviceDetector:
    signatures: ClassVar[tuple[Signature, ...]] = (NEW_DEVICE, MANY_NEW_DEVICES)
    is_sheddable: ClassVar[bool] = False

    def __init__(self, table_capacity: int, probes: ProbeTracker) -> None:
        self._observed_us = self._last_traffic_us = self._learning_end_us = 0
        self._next_check_us = self._next_save_us = self._window_end_us = self._window_count = 0
        self._join_times: dict[str, int] = {}

    def configure(self, context: DetectorContext) -> None:
        self._inventory, self._stored_state = context.site.inventory, context.site.detector_state

    def process_batch(self, batch: EventBatch) -> list[Finding]:
        now_us, created = batch.watermark_us, self._inventory.created_devices
        if self._observed_us < LEARNING_PERIOD_US:
            self._observe_traffic(
                batch.protocol_events.addresses["time"], [time_us for _, time_us in created]
            )
        if not self._last_traffic_us or (not created and now_us < self._next_check_us):
            return []
        self._next_check_us = now_us + _CHECK_INTERVAL_US
        self._join_times |= {each: time_us for each, time_us in created if time_us >= self._learning_end_us}
        due_ids = [
            device_id
            for device_id, time_us in self._join_times.items()
            if now_us >= time_us + NAME_DELAY_US and not self._is_undecided(device_id)
        ]
        findings = self._report_devices(due_ids, now_us)
        for device_id in list(self._join_times)[:-_MAX_PENDING]:
            del self._join_times[device_id]
        if created or due_ids or now_us >= self._next_save_us:
            self._save_state(now_us)
        return findings

    def flush_findings(self, now_us: int) -> list[Finding]:
        if not self._last_traffic_us:
            return []
        due_ids = [each for each in self._join_times if not self._is_undecided(each)]
        findings = self._report_devices(due_ids, now_us)
        self._save_state(now_us)
        return findings

    def get_counters(self) -> Mapping[str, int]:
        return {}

    def _observe_traffic(self, event_times: Column, join_times: list[int]) -> None:
        """A long silence may be an unplugged cable or a clock step, so only its start counts."""
        if not (len(event_times) or join_times):
            return
        times = np.concatenate([event_times, np.array(join_times, np.longlong)])
        times.sort(kind="stable")  # linear, because `event_times` are sorted
        if not self._last_traffic_us:
            self._restore_state(int(times[0]))
        gaps = np.diff(times, prepend=self._last_traffic_us).clip(0, _MAX_COUNTED_GAP_US)
        totals = self._observed_us + gaps.cumsum()
        end_index = int(totals.searchsorted(LEARNING_PERIOD_US))
        self._learning_end_us = int(times[end_index]) if end_index < len(times) else sys.maxsize
        self._observed_us, self._last_traffic_us = min(int(totals[-1]), LEARNING_PERIOD_US), int(times[-1])

    def _restore_state(self, start_us: int) -> None:
        state = _State()
        with suppress(KeyError, msgspec.DecodeError):
            state = msgspec.json.decode(self._stored_state[_STATE_KEY], type=_State)
        self._observed_us, self._last_traffic_us = state.observed_us, start_us
        self._join_times = dict.fromkeys(state.pending_ids, start_us)

    def _find_device(self, device_id: str) -> Device | None:
        """Return None if it has been removed, or merged into a known device."""
        device = self._inventory.get_device(self._inventory.find_slot_by_id(device_id))
        return device if device and device.id == device_id else None

    def _is_undecided(self, device_id: str) -> bool:
        """A private address that answers once from beyond a router is often a hop of a traceroute."""
        device = self._find_device(device_id)
        if device and device.via_mac and not (device.macs or device.host_names):
            return device.last_seen_us - device.first_seen_us < _MIN_ROUTED_SPAN_US
        return self._inventory.is_awaiting_merge(device_id)

    def _save_state(self, now_us: int) -> None:
        state = _State(self._observed_us, list(self._join_times))
        self._stored_state[_STATE_KEY] = msgspec.json.encode(state)
        self._next_save_us = now_us + _SAVE_INTERVAL_US

    def _report_devices(self, device_ids: list[str], now_us: int) -> list[Finding]:
        """Past `MAX_RECORDS_PER_HOUR`, or if more than that are due at once, devices share one finding."""
        join_times = {device_id: self._join_times.pop(device_id) for device_id in device_ids}
        devices = list(filter(None, map(self._find_device, device_ids)))
        if not devices:
            return []
        if now_us >= self._window_end_us:
            self._window_end_us, self._window_count = now_us + HOUR_US, 0
        self._window_count += len(devices)
        if self._window_count <= MAX_RECORDS_PER_HOUR:
            return [_build_finding(device, join_times[device.id], now_us) for device in devices]
        finding = Finding(
            signature=MANY_NEW_DEVICES,
            endpoints=Endpoints(_UNSPECIFIED, _UNSPECIFIED, 0, 0, 0),
            first_seen_us=min(now_us, *join_times.values()),
            last_seen_us=now_us,
            event_count=len(devices),
            packet_count=0,
            payload_bytes=0,
            summary=f"{self._window_count:,} new devices joined within an hour.",
            group_key="site",
        )
        return [finding]


def _build_finding(device: Device, join_time_us: int, now_us: int) -> Finding:
    addresses = sorted(map(ip_address, device.addresses), key=lambda each: (each.version, each.is_link_local))
    source = next(iter(addresses), _UNSPECIFIED)
    details = [f"the address {source}"] if addresses else []
    if device.macs:
        details.append(f"the {'random ' * is_random_mac(device.macs[0])}MAC {device.macs[0]}")
    name = f', which calls itself "{device.host_names[0]}",' if device.host_names else ""
    path = f", behind {device.via_mac}" if device.via_mac else ""
    return Finding(
        signature=NEW_DEVICE,
        endpoints=Endpoints(source, source, 0, 0, 0),
        first_seen_us=min(join_time_us, now_us),
        last_seen_us=now_us,
        event_count=1,
        packet_count=0,
        payload_bytes=0,
        summary=f"A new device{name} joined the network with {' and '.join(details) or 'no address'}{path}.",
        source_mac=parse_mac(device.macs[0]) if device.macs else 0,
        group_key=device.id,
    )
