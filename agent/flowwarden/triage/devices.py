"""Queries and actions on devices, for the commands and the web page.

Names and domains come from the wire: the caller must escape them. An action needs a writable connection.
It changes the stored rows at once, and a running sensor follows within seconds.
"""

import ipaddress
import math
import re
import sqlite3
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from flowwarden.common.errors import FlowwardenError
from flowwarden.common.mac_vendors import find_vendor
from flowwarden.common.time_units import MINUTE_US
from flowwarden.schema import devices as device_schema
from flowwarden.schema.device_profiles import HourlyTraffic, PeerUsage, ServiceUsage
from flowwarden.schema.devices import Device
from flowwarden.schema.protocol_names import format_protocol
from flowwarden.schema.protocols import TCP, UDP
from flowwarden.storage import device_store, incident_store, profile_store
from flowwarden.storage.database import write_transaction
from flowwarden.storage.device_commands import add_command
from flowwarden.triage.local_time import format_duration

MAX_NAME_LENGTH = 64
_MAX_LISTED_MATCHES = 10
_MAC = re.compile(r"[0-9a-f]{2}([:.-]?[0-9a-f]{2}){5}")


class UnknownDeviceError(FlowwardenError):
    """No device matches the selector."""


class DeviceSummary(Struct, frozen=True, kw_only=True):
    device: Device
    remaining_learning_us: int | None
    """None if the device has no baseline yet."""

    @property
    def is_learning(self) -> bool:
        return self.remaining_learning_us != 0

    @property
    def learning_text(self) -> str:
        if not (remaining_us := self.remaining_learning_us):
            return "learning" if self.is_learning else "learned"
        return f"learning, {format_duration(math.ceil(remaining_us / MINUTE_US) * MINUTE_US)} left"


class DeviceDetails(DeviceSummary, frozen=True, kw_only=True):
    has_varied_peers: bool = False
    peers: list[PeerUsage] = []
    """The most bytes first."""
    services: list[ServiceUsage] = []
    """The most connections first."""
    traffic: list[HourlyTraffic] = []
    """The hours that had traffic, oldest first."""
    usual_hourly_sent_bytes: int = 0
    usual_hourly_received_bytes: int = 0


def list_devices(connection: sqlite3.Connection) -> list[DeviceSummary]:
    """Return all devices: first those with a name, in its order, and then the others by address."""
    remaining_us = profile_store.load_remaining_learning(connection)
    return [
        DeviceSummary(device=_add_vendor(device), remaining_learning_us=remaining_us.get(device.id))
        for device in sorted(device_store.load_devices(connection), key=_get_sort_key)
    ]


def find_device(connection: sqlite3.Connection, selector: str) -> Device:
    """Select by id, MAC, address, the owner's name or a host name, in that order, ignoring case.

    An address selects the device that has it now. Any other selector must match exactly one device.
    """
    text = _normalize_selector(selector)
    if text.isascii() and (device := device_store.load_device(connection, text)):
        return device
    devices = device_store.load_devices(connection)
    if matches := [device for device in devices if text in device.addresses]:
        return max(matches, key=lambda device: device.last_seen_us)
    name = selector.strip().casefold()
    matches = (
        [device for device in devices if text in device.macs or text in device.merged_ids]
        or [device for device in devices if device.name and device.name.casefold() == name]
        or [device for device in devices if name in map(str.casefold, device.host_names)]
    )
    if not matches:
        raise UnknownDeviceError(f"no device has the id, name, MAC or address {selector!r}")
    if len(matches) > 1:
        ids = ", ".join(device.id for device in matches[:_MAX_LISTED_MATCHES])
        raise FlowwardenError(f"{len(matches)} devices match {selector!r}; use an id, such as {ids}")
    return matches[0]


def get_device_details(connection: sqlite3.Connection, selector: str) -> DeviceDetails:
    device = find_device(connection, selector)
    details = DeviceDetails(
        device=_add_vendor(device),
        remaining_learning_us=profile_store.load_remaining_learning(connection).get(device.id),
        traffic=profile_store.load_traffic(connection, device.id),
    )
    if not (profile := profile_store.load_profile(connection, device.id)):
        return details
    return replace(
        details,
        has_varied_peers=profile.has_varied_peers,
        peers=sorted(profile.peers, key=lambda peer: -peer.sent_bytes - peer.received_bytes),
        services=sorted(profile.services, key=lambda service: -service.connection_count),
        usual_hourly_sent_bytes=profile.usual_hourly_sent_bytes,
        usual_hourly_received_bytes=profile.usual_hourly_received_bytes,
    )


def rename_device(connection: sqlite3.Connection, selector: str, name: str) -> Device:
    """An empty `name` removes the owner's name."""
    name = name.strip()
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise FlowwardenError(f"a device name must be printable, and at most {MAX_NAME_LENGTH} characters")
    with write_transaction(connection):
        device = replace(find_device(connection, selector), name=name or None)
        device_store.save_devices(connection, [device])
        add_command(connection, "rename", device.id, device.name)
    return device


def merge_devices(connection: sqlite3.Connection, kept_selector: str, merged_selector: str) -> Device:
    """Return the kept device, which now also has the other's MACs, addresses, traffic and incidents."""
    with write_transaction(connection):
        kept, merged = find_device(connection, kept_selector), find_device(connection, merged_selector)
        if kept.id == merged.id:
            raise FlowwardenError(f"{kept_selector!r} and {merged_selector!r} are the same device, {kept.id}")
        device = device_schema.merge_devices(kept, merged)
        device_store.save_devices(connection, [device])
        profile_store.merge_profiles(connection, kept.id, merged.id)
        incident_store.record_device_merge(connection, kept.id, merged.id)
        device_store.delete_devices(connection, [merged.id])
        add_command(connection, "merge", kept.id, merged.id)
    return device


def forget_device(connection: sqlite3.Connection, selector: str) -> Device:
    """Delete the device, its baseline and its traffic. Its incidents stay."""
    with write_transaction(connection):
        device = find_device(connection, selector)
        device_store.delete_devices(connection, [device.id])
        profile_store.delete_traffic(connection, device.id)
        add_command(connection, "forget", device.id)
    return device


def relearn_device(connection: sqlite3.Connection, selector: str) -> Device:
    with write_transaction(connection):
        device = find_device(connection, selector)
        profile_store.delete_profile(connection, device.id)
        add_command(connection, "relearn", device.id)
    return device


def format_service(service: ServiceUsage) -> str:
    """Return text such as `tcp/443` or `icmp`."""
    has_port = service.protocol in (TCP, UDP) and service.port
    return format_protocol(service.protocol).lower() + (f"/{service.port}" if has_port else "")


def _add_vendor(device: Device) -> Device:
    return replace(device, vendor=find_vendor(device.macs))


def _normalize_selector(selector: str) -> str:
    """Return an address or a MAC in the notation that is stored."""
    text = selector.strip().lower()
    with suppress(ValueError):
        return str(ipaddress.ip_address(text))
    return bytes.fromhex(re.sub("[:.-]", "", text)).hex(":") if _MAC.fullmatch(text) else text


def _get_sort_key(device: Device) -> tuple[int, str, int]:
    if device.name or device.host_names or not device.addresses:
        return 0, device.display_name.casefold(), 0
    address = ipaddress.ip_address(device.display_name)
    return address.version, "", int(address)
