"""Add what a sighting shows to its device, and split a device that turns out to be two."""

import re
from ipaddress import ip_address

from msgspec.structs import replace

from flowwarden.common.addresses import IPAddress
from flowwarden.common.time_units import HOUR_US, MINUTE_US
from flowwarden.schema.devices import MAX_ADDRESSES, MAX_CLIENT_IDS, MAX_HOST_NAMES, Device
from flowwarden.site.inventory.bindings import BindingTable
from flowwarden.site.inventory.device_table import DeviceEntry, DeviceTable, list_keys
from flowwarden.site.inventory.matching import DeviceMatcher
from flowwarden.site.inventory.retention import RetentionPolicy
from flowwarden.site.inventory.sightings import ACTIVITY_GAP_US, Sighting

# One switch is a move, and two are a move and a return. After three, both are in use.
_SWITCHES_TO_SPLIT = 3
_RANDOM_MDNS_NAME = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)  # browsers make one for each call


class DeviceEditor:
    def __init__(
        self, table: DeviceTable, bindings: BindingTable, retention: RetentionPolicy, matcher: DeviceMatcher
    ) -> None:
        self._table, self._bindings, self._retention, self._matcher = table, bindings, retention, matcher
        self.created_devices: list[tuple[str, int]] = []
        self.start_us = 0
        """Before the first sighting. A restored device counts as active until then."""

    def get_last_time(self, entry: DeviceEntry, address: IPAddress) -> int:
        sighting = entry.sightings[address]
        last_us = self._bindings.get_last_time(sighting.mac, address)
        return max(last_us, sighting.last_us) or self.start_us

    def create_entry(self, sighting: Sighting, *, is_forwarded: bool) -> DeviceEntry | None:
        """Return None if the inventory is full."""
        table = self._table
        if not self._retention.reserve_slot(sighting.last_us):
            if sighting.binding_slot:
                self._bindings.refuse_binding(sighting.binding_slot)
            return None
        mac, via_mac = (sighting.client_mac, sighting.mac) if is_forwarded else (sighting.mac, None)
        known = table.by_mac.get(mac or "")
        macs = [mac] if mac and not known else []
        start_us = table.get_wall_time(sighting.start_us)
        device_id = table.create_id(macs[0] if macs else f"{sighting.address} {start_us // HOUR_US}")
        entry = table.add_device(
            Device(id=device_id, first_seen_us=start_us, last_seen_us=start_us, macs=macs, via_mac=via_mac)
        )
        if known and sighting.is_used:  # it may have moved behind an extender
            self._matcher.propose_merge(entry, known)
        self.created_devices.append((device_id, sighting.start_us))
        return entry

    def apply_sighting(self, entry: DeviceEntry, sighting: Sighting) -> None:
        table, address = self._table, sighting.address
        if (owner := table.find_by_address(address)) and owner is not entry:
            self._remove_sightings(owner, [address], keeps_names=True)
        previous = self._update_current(entry, sighting)
        entry.sightings[address] = sighting
        device = self._add_names(self._add_address(entry, sighting), sighting)
        if sighting.is_primary and sighting.mac:
            device = replace(device, via_mac=None if sighting.mac in device.macs else sighting.mac)
        table.update_device(entry, device)
        table.record_activity(entry, sighting.last_us)
        if sighting.is_used:  # a starver's leases are never used
            self._matcher.find_match(entry)
        if previous and self._count_switch(entry, sighting, previous):
            self._split_entry(entry, sighting, previous)
        elif self._is_current(entry, sighting):
            self._bindings.settle_binding(sighting.binding_slot, entry.slot)

    def detach_mac(self, entry: DeviceEntry, mac: str) -> None:
        """`entry` is a host behind the router `mac`, and had that MAC because it was seen first."""
        other_addresses = [address for address, each in entry.sightings.items() if not each.is_primary]
        self._remove_sightings(entry, other_addresses, keeps_names=True)
        macs = [each for each in entry.device.macs if each != mac]
        self._table.update_device(entry, replace(entry.device, macs=macs, via_mac=mac))
        entry.current_mac = None

    def _is_current(self, entry: DeviceEntry, sighting: Sighting) -> bool:
        """The use of a former MAC or address stays under review, since it may show a second device."""
        return not _is_splittable(entry) or (
            (sighting.mac == entry.current_mac or sighting.mac not in entry.device.macs)
            and (sighting.address == entry.current_address or not sighting.is_primary)
        )

    def _update_current(self, entry: DeviceEntry, sighting: Sighting) -> Sighting | None:
        """Return the sighting of the MAC or address that `sighting` replaces, if that is still active."""
        mac = sighting.mac if sighting.mac in entry.device.macs else entry.current_mac
        address = sighting.address if sighting.is_primary else entry.current_address
        replaced = [
            each
            for each in entry.sightings.values()
            if (each.mac == entry.current_mac != mac) or (each.address == entry.current_address != address)
        ]
        previous = max(replaced, key=lambda each: self.get_last_time(entry, each.address), default=None)
        idle_us = sighting.last_us - self.get_last_time(entry, previous.address) if previous else 0
        if idle_us < -MINUTE_US:  # an earlier part of a long batch
            return None
        entry.current_mac, entry.current_address = mac, address
        if previous and _is_splittable(entry):
            self._table.request_reviews(entry)
        return previous if idle_us < ACTIVITY_GAP_US else None

    def _count_switch(self, entry: DeviceEntry, sighting: Sighting, previous: Sighting) -> bool:
        """Return whether the device is two. A move that follows a DHCP request starts the count again."""
        is_same_client = sighting.mac == previous.mac and sighting.dhcp_keys & previous.dhcp_keys
        if is_same_client or not _is_splittable(entry):
            return False
        if sighting.request_us > entry.switch_start_us or sighting.last_us > entry.switch_start_us + HOUR_US:
            entry.switch_count, entry.switch_start_us = 0, sighting.last_us
        entry.switch_count += 1
        return entry.switch_count >= _SWITCHES_TO_SPLIT

    def _split_entry(self, entry: DeviceEntry, *pair: Sighting) -> None:
        """The id stays with the MAC or address that the device had first."""
        device, entry.switch_count = entry.device, 0
        has_two_macs = pair[0].mac != pair[1].mac and all(each.mac in device.macs for each in pair)
        if has_two_macs:
            moved, kept = sorted(pair, key=lambda each: device.macs.index(each.mac or ""))
            sightings = [each for each in entry.sightings.values() if each.mac == moved.mac]
            self._table.update_device(entry, replace(device, macs=[m for m in device.macs if m != moved.mac]))
            entry.current_mac = kept.mac
        else:
            moved, kept = sorted(
                pair, key=lambda each: (each.is_claimed, device.addresses.index(str(each.address)))
            )
            sightings = [moved]
        self._remove_sightings(entry, [each.address for each in sightings], keeps_names=has_two_macs)
        own_addresses = (each.address for each in entry.sightings.values() if each.is_primary)
        entry.current_address = kept.address if kept.is_primary else next(own_addresses, None)
        # The binding slots of stored sightings may have been reused.
        if new_entry := self.create_entry(replace(moved, binding_slot=0), is_forwarded=not has_two_macs):
            for sighting in sightings:
                self.apply_sighting(new_entry, replace(sighting, binding_slot=0))

    def _remove_sightings(self, entry: DeviceEntry, addresses: list[IPAddress], *, keeps_names: bool) -> None:
        device = entry.device
        sightings = [] if keeps_names else [entry.sightings[address] for address in addresses]
        keys = {key for each in sightings for key in (each.client_id, each.dhcp_name, each.mdns_name)}
        device = replace(
            device,
            addresses=[text for text in device.addresses if ip_address(text) not in addresses],
            host_names=[name for name in device.host_names if name not in keys],
            client_ids=[client_id for client_id in device.client_ids if client_id not in keys],
        )
        self._table.update_device(entry, device)

    def _add_address(self, entry: DeviceEntry, sighting: Sighting) -> Device:
        """Each IP version has half of the list, so rotating IPv6 addresses displace only each other."""
        device, text = entry.device, str(sighting.address)
        if text in device.addresses and not (sighting.is_primary and sighting.has_recent_request):
            return device
        addresses = [text, *(each for each in device.addresses if each != text)]
        others = [each for each in entry.sightings if each.version == sighting.address.version]
        others.remove(sighting.address)
        if len(others) >= MAX_ADDRESSES // 2 or len(addresses) > MAX_ADDRESSES:
            oldest = min(
                others or map(ip_address, addresses[1:]), key=lambda each: self.get_last_time(entry, each)
            )
            addresses.remove(str(oldest))
        return replace(device, addresses=addresses)

    def _add_names(self, device: Device, sighting: Sighting) -> Device:
        """A name from DHCP is preferred to one from mDNS, which has lost its case."""
        names, client_ids, keys = device.host_names, device.client_ids, list_keys(device)
        mdns_name = sighting.mdns_name
        if mdns_name and mdns_name.casefold() not in keys and not _RANDOM_MDNS_NAME.fullmatch(mdns_name):
            dhcp_names = {each.dhcp_name for each in self._table.by_id[device.id].sightings.values()}
            position = 1 if names and names[0] in dhcp_names else 0
            names = [*names[:position], mdns_name, *names[position:]]
        if sighting.client_mac and sighting.mac in device.macs:
            return replace(device, host_names=names[:MAX_HOST_NAMES])  # it asked on behalf of another MAC
        if (name := sighting.dhcp_name) and name not in names:
            names = [name, *(each for each in names if each.casefold() != name.casefold())]
        if sighting.client_id and sighting.client_id not in client_ids:
            client_ids = [sighting.client_id, *client_ids]
        return replace(device, host_names=names[:MAX_HOST_NAMES], client_ids=client_ids[:MAX_CLIENT_IDS])


def _is_splittable(entry: DeviceEntry) -> bool:
    return not (entry.device.is_router or entry.device.merged_ids)
