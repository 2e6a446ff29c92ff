"""The sources or the destinations of an incident, in bounded memory."""

from zlib import crc32

from flowwarden.common.addresses import IPAddress

MAX_LISTED_ADDRESSES = 64
"""Two full lists and an alert's other fields stay under Wazuh's limit of 256 fields."""
_MAX_HASHES = 1024


class AddressSummary:
    def __init__(self) -> None:
        self._listed: dict[IPAddress, None] = {}
        self._unlisted: dict[IPAddress, None] = {}
        self._hashes: set[int] = set()
        self._sampling_interval = 1

    @property
    def total(self) -> int:
        """Exact up to `_MAX_HASHES` addresses. Beyond that, estimated from a sample of their hashes."""
        return len(self._hashes) * self._sampling_interval

    def add_address(self, address: IPAddress) -> None:
        address_hash = crc32(address.packed)
        if address_hash in self._hashes or address in self._listed:
            return
        if len(self._unlisted) < MAX_LISTED_ADDRESSES:
            self._unlisted[address] = None
        if address_hash % self._sampling_interval == 0:
            self._hashes.add(address_hash)
        while len(self._hashes) > _MAX_HASHES:
            self._sampling_interval *= 2
            self._hashes = {each for each in self._hashes if each % self._sampling_interval == 0}

    def list_addresses(self) -> list[IPAddress]:
        """Return the latest addresses, which include those that no alert has listed."""
        return [*self._listed, *self._unlisted][-MAX_LISTED_ADDRESSES:]

    def mark_listed(self) -> None:
        self._listed, self._unlisted = dict.fromkeys(self.list_addresses()), {}
