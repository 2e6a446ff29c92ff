"""Decide which device a sighting belongs to. docs/devices.md states these rules."""

from msgspec.structs import replace

from flowwarden.common.time_units import HOUR_US, MINUTE_US
from flowwarden.site.inventory.device_editor import DeviceEditor
from flowwarden.site.inventory.device_table import DeviceEntry, DeviceTable, list_keys
from flowwarden.site.inventory.matching import DeviceMatcher
from flowwarden.site.inventory.sightings import ACTIVITY_GAP_US, Sighting, Usage
from flowwarden.site.network_set import NetworkSet

_MAX_ROUTERS = 256
_MAX_UNUSED_LEASES_PER_HOUR = 4
_MOVE_SILENCE_US = 2 * MINUTE_US
_ABANDONED_ADDRESS_US = 24 * HOUR_US


class IdentityResolver:
    def __init__(self, table: DeviceTable, editor: DeviceEditor, matcher: DeviceMatcher) -> None:
        self._table, self._editor, self._matcher = table, editor, matcher
        self.home_networks = NetworkSet([])
        self.router_macs: set[str] = set()
        self._unused_lease_times: list[int] = []

    def review_sighting(self, sighting: Sighting) -> None:
        table = self._table
        if sighting.mac and sighting.usage & Usage.ADVERTISED:
            self.add_router(sighting.mac, sighting.last_us)
        sender = table.by_mac.get(sighting.mac or "")
        if sender:
            table.record_activity(sender, sighting.last_us)
        owner = table.find_by_address(sighting.address)
        if not owner:
            entry = self._select_entry(sighting, sender)
        elif owner is sender:
            entry = owner
        elif not sighting.mac and owner.sightings[sighting.address].mac:  # a second interface without MACs
            table.record_activity(owner, sighting.last_us)
            return
        elif not sighting.mac or sighting.mac == owner.device.via_mac:
            entry = self._review_forwarded(sighting, sender, owner)
        else:
            entry = self._review_conflict(sighting, sender, owner)
        if entry:
            if sighting.mac in self.router_macs and sighting.mac in entry.device.macs:
                table.update_device(entry, replace(entry.device, is_router=True))
            self._editor.apply_sighting(entry, sighting)

    def add_router(self, mac: str, time_us: int) -> None:
        """Beside a known router, a host does not become one: a spoofer also sends from external addresses."""
        table = self._table
        if mac in self.router_macs or len(self.router_macs) >= _MAX_ROUTERS:
            return
        if entry := table.by_mac.get(mac):
            is_host = (
                entry.has_contested
                or any(each.request_us and not each.client_mac for each in entry.sightings.values())
                or table.get_wall_time(time_us) - entry.device.first_seen_us > ACTIVITY_GAP_US
            )
            if is_host and self.router_macs:
                return
            if _has_only_routed_addresses(entry):
                self._editor.detach_mac(entry, mac)
            else:
                table.update_device(entry, replace(entry.device, is_router=True))
        self.router_macs.add(mac)

    def _review_forwarded(
        self, sighting: Sighting, sender: DeviceEntry | None, owner: DeviceEntry
    ) -> DeviceEntry | None:
        """`owner` is known by its address, behind the sighting's MAC."""
        if (
            sighting.mac in self.router_macs
            and not owner.device.macs
            and _is_router_address(sighting, sender)
        ):
            if not sender:
                return self._attach_mac(owner, sighting)
            self._matcher.merge_entries(sender, owner)
            return sender
        if sighting.is_primary and _is_other_client(owner, sighting):
            return self._select_forwarded(sighting, sender)
        return owner

    def _review_conflict(
        self, sighting: Sighting, sender: DeviceEntry | None, owner: DeviceEntry
    ) -> DeviceEntry | None:
        """Another device has the address. It loses it only by falling silent."""
        address, held = sighting.address, owner.sightings[sighting.address]
        is_direct = (
            sighting.usage & Usage.SENT
            and sighting.usage & Usage.ANNOUNCED
            and sighting.mac not in self.router_macs
        )
        if is_direct and not (sender or owner.device.macs or held.is_claimed or held.last_us == 0):
            return self._attach_mac(owner, sighting)  # both sides of its router are captured
        if self._may_take_address(sighting, sender, owner) and (
            entry := self._select_entry(sighting, sender)
        ):
            if address == owner.current_address and address != entry.lost_address:
                owner.lost_address = address
            entry.lost_address = None
            return entry
        if sender and sighting.usage & (Usage.ANSWERED | Usage.ANNOUNCED):
            sender.has_contested = True
        return None

    def _may_take_address(self, sighting: Sighting, sender: DeviceEntry | None, owner: DeviceEntry) -> bool:
        address, held = sighting.address, owner.sightings[sighting.address]
        if not sighting.is_used:
            return False
        if sender and address == sender.lost_address:
            return True
        if sighting.mac in self.router_macs and _is_usual_gateway(sighting) and held.usage == Usage.ANSWERED:
            return True  # a spoofer was seen before the router
        last_us = self._editor.get_last_time(owner, address)
        silence_us = sighting.last_us - last_us
        if not owner.device.is_router:
            if held.is_primary and address != owner.current_address:
                return silence_us > 0
            if sighting.has_recent_request and sighting.request_us > last_us:
                return True
        return silence_us > (_ABANDONED_ADDRESS_US if sender and sender.current_address else ACTIVITY_GAP_US)

    def _select_entry(self, sighting: Sighting, sender: DeviceEntry | None) -> DeviceEntry | None:
        """Return the device for an address that no device holds."""
        if not sighting.mac or sighting.client_mac or not self._is_own_address(sighting, sender):
            return self._select_forwarded(sighting, sender)
        return sender or self._create_direct(sighting)

    def _create_direct(self, sighting: Sighting) -> DeviceEntry | None:
        # A real IPv6 host also solicits. Forged MACs answer to deny duplicate address detection.
        is_ipv6_answer = sighting.address.version == 6 and sighting.usage & ~Usage.SENT == Usage.ANSWERED
        if is_ipv6_answer and not sighting.is_corroborated:
            return None
        if not sighting.is_used:  # a starver's lease, or a client that is about to use it
            self._unused_lease_times = [
                each for each in self._unused_lease_times if sighting.last_us - each < HOUR_US
            ]
            if len(self._unused_lease_times) >= _MAX_UNUSED_LEASES_PER_HOUR:
                return None
            self._unused_lease_times.append(sighting.last_us)
        return self._editor.create_entry(sighting, is_forwarded=False)

    def _is_own_address(self, sighting: Sighting, sender: DeviceEntry | None) -> bool:
        if sighting.mac in self.router_macs:
            return _is_router_address(sighting, sender)
        if not sighting.is_primary:
            return True
        is_shared = sighting.mac in self._table.by_via_mac
        if not (sender and sender.current_address):
            return sighting.is_claimed or not is_shared
        if sighting.address == sender.lost_address or sighting.dhcp_keys & list_keys(sender.device):
            return True
        if is_shared and sighting.usage & Usage.ANNOUNCED and _has_only_routed_addresses(sender):
            return False
        last_us = self._editor.get_last_time(sender, sender.current_address)
        if last_us > sighting.start_us + MINUTE_US:
            return False
        if sighting.has_recent_request:
            return not (is_shared and sighting.dhcp_keys)
        if is_shared:
            return False
        return bool(sighting.usage & Usage.ANNOUNCED) or sighting.start_us - last_us > _MOVE_SILENCE_US

    def _select_forwarded(self, sighting: Sighting, sender: DeviceEntry | None) -> DeviceEntry | None:
        """Return the device behind a router, an extender, or a link without MACs."""
        # Proxy ARP also answers for addresses that nobody has, and a starver uses none of its leases.
        if not sighting.usage & (Usage.SENT | Usage.ANNOUNCED) or sighting.address not in self.home_networks:
            return None
        for entry in self._table.by_via_mac.get(sighting.mac or "", ()) if sighting.dhcp_keys else ():
            if sighting.client_mac in entry.device.macs or sighting.client_id in entry.device.client_ids:
                return entry
        is_host = sender and not sender.device.is_router and not _has_only_routed_addresses(sender, True)
        if is_host and not sighting.is_corroborated:  # a decoy, or a packet that leaked from a container
            return None
        return self._editor.create_entry(sighting, is_forwarded=True)

    def _attach_mac(self, entry: DeviceEntry, sighting: Sighting) -> DeviceEntry:
        self._table.update_device(entry, replace(entry.device, macs=[sighting.mac or ""], via_mac=None))
        return entry


def _is_router_address(sighting: Sighting, router: DeviceEntry | None) -> bool:
    if not sighting.is_primary:
        return sighting.is_claimed or sighting.address.is_link_local
    if sighting.client_mac:
        return False
    if sighting.usage & Usage.ANNOUNCED:
        return True
    is_likely = sighting.is_claimed or _is_usual_gateway(sighting)
    return is_likely and not (router and router.current_address)


def _is_usual_gateway(sighting: Sighting) -> bool:
    return sighting.address.packed[-1] in (1, 254)


def _has_only_routed_addresses(entry: DeviceEntry, includes_gateway: bool = False) -> bool:
    sightings = [each for each in entry.sightings.values() if each.is_primary]
    return bool(sightings) and not any(
        each.is_claimed or (_is_usual_gateway(each) and not includes_gateway) for each in sightings
    )


def _is_other_client(entry: DeviceEntry, sighting: Sighting) -> bool:
    """Return whether the address of `entry` has been leased to another client."""
    keys = list_keys(entry.device).union(entry.device.macs)
    has_dhcp_identity = bool(entry.device.macs or entry.device.client_ids)
    return has_dhcp_identity and bool(sighting.dhcp_keys) and keys.isdisjoint(sighting.dhcp_keys)
