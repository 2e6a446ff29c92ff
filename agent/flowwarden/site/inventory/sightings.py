"""What the binding table knows about one MAC and address, when it asks for a decision."""

from msgspec import Struct

from flowwarden.common.addresses import IPAddress
from flowwarden.common.time_units import MINUTE_US

ACTIVITY_GAP_US = 10 * MINUTE_US
"""A longer silence ends a period of activity."""


class Usage:
    """Bits for how a MAC has used an address. The operators of `IntFlag` are too slow for reviews."""

    SENT = 1
    """As the source of IP packets, which a router also does for the hosts behind it."""
    ANSWERED = 2
    """In an ARP reply or a neighbour advertisement, which a proxy or a spoofer also sends."""
    ANNOUNCED = 4
    """As the sender of an ARP request or a neighbour solicitation."""
    REQUESTED = 8
    LEASED = 16
    ADVERTISED = 32
    """As a default router, in a router advertisement or a DHCP lease."""


class Sighting(Struct, frozen=True, kw_only=True):
    """Times are sensor times. `mac` is the frame's source, and None on a link without MACs."""

    binding_slot: int = 0
    mac: str | None
    address: IPAddress
    usage: int
    start_us: int = 0
    """Of the current period of activity."""
    last_us: int = 0
    request_us: int = 0
    """Of the latest DHCP request."""
    is_corroborated: bool = True
    client_mac: str | None = None
    """The MAC in a DHCP request that an extender or a relay forwarded."""
    client_id: str | None = None
    dhcp_name: str | None = None
    mdns_name: str | None = None

    @property
    def is_claimed(self) -> bool:
        """Whether the address is on this link, as opposed to behind a router."""
        return bool(self.usage & ~Usage.SENT)

    @property
    def is_used(self) -> bool:
        return bool(self.usage & ~(Usage.REQUESTED | Usage.LEASED))

    @property
    def has_recent_request(self) -> bool:
        return bool(self.request_us) and self.last_us - self.request_us < ACTIVITY_GAP_US

    @property
    def is_primary(self) -> bool:
        """A host has one routable IPv4 address at a time, but any number of others."""
        return self.address.version == 4 and not self.address.is_link_local

    @property
    def dhcp_keys(self) -> set[str]:
        return {key.casefold() for key in (self.client_mac, self.client_id, self.dhcp_name) if key}
