"""A local device, as the inventory and the store exchange it. Times are wall times in microseconds."""

from msgspec import Struct

MAX_MACS = 8
MAX_ADDRESSES = 32
MAX_HOST_NAMES = 4
MAX_CLIENT_IDS = 4
MAX_MERGED_IDS = 16


class Device(Struct, kw_only=True):
    id: str
    first_seen_us: int
    last_seen_us: int
    macs: list[str] = []
    """This and the other lists have the latest value first."""
    addresses: list[str] = []
    host_names: list[str] = []
    vendor: str | None = None
    """Set for display by `common.mac_vendors`, whose table the daemon does not load."""
    name: str | None = None
    """Set by the owner."""
    client_ids: list[str] = []
    """Hashes of its DHCP client ids and DUIDs."""
    via_mac: str | None = None
    """The router or Wi-Fi extender that forwards its frames."""
    is_router: bool = False
    merged_ids: list[str] = []
    """The devices that the owner merged into this one. The inventory never splits such a device."""

    @property
    def display_name(self) -> str:
        ipv4_first = sorted(self.addresses, key=lambda address: ":" in address)
        return self.name or next(iter(self.host_names + ipv4_first + self.macs), self.id)


def merge_devices(kept: Device, merged: Device) -> Device:
    """Return the union of two devices, with the id of `kept`, and its name if it has one."""
    latest, other = (merged, kept) if merged.last_seen_us > kept.last_seen_us else (kept, merged)
    return Device(
        id=kept.id,
        first_seen_us=min(kept.first_seen_us, merged.first_seen_us),
        last_seen_us=latest.last_seen_us,
        macs=_join_unique(latest.macs, other.macs, MAX_MACS),
        addresses=_join_unique(latest.addresses, other.addresses, MAX_ADDRESSES),
        host_names=_join_unique(kept.host_names, merged.host_names, MAX_HOST_NAMES),
        vendor=kept.vendor or merged.vendor,
        name=kept.name or merged.name,
        client_ids=_join_unique(latest.client_ids, other.client_ids, MAX_CLIENT_IDS),
        via_mac=latest.via_mac or other.via_mac,
        is_router=kept.is_router or merged.is_router,
        merged_ids=_join_unique([merged.id, *merged.merged_ids], kept.merged_ids, MAX_MERGED_IDS),
    )


def _join_unique(first: list[str], second: list[str], max_length: int) -> list[str]:
    return list(dict.fromkeys(first + second))[:max_length]
