"""Select alerts from a log, decoding as little as possible."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from ipaddress import ip_address

import msgspec
from msgspec import Struct

from flowwarden.common.addresses import IPNetwork
from flowwarden.common.time_units import format_timestamp
from flowwarden.schema.host_selectors import HostSelector


class _Metadata(Struct):
    family: tuple[str]


class _Context(Struct, frozen=True):
    sources: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    device: str = ""
    device_id: str = ""
    target_device: str = ""
    target_device_id: str = ""
    domain: str = ""


class _LinkAddresses(Struct, frozen=True):
    src_mac: str = ""


class _Details(Struct):
    severity: int
    metadata: _Metadata
    context: _Context = _Context()


class _FilterFields(Struct):
    """The fields of an EVE alert that the filter reads."""

    timestamp: str
    src_ip: str
    dest_ip: str
    alert: _Details
    ether: _LinkAddresses = _LinkAddresses()


class AlertFilter:
    def __init__(
        self,
        max_severity: int,
        families: Collection[str],
        hosts: Sequence[HostSelector],
        since_us: int | None,
        until_us: int | None,
    ) -> None:
        self._max_severity, self._families, self._hosts = max_severity, families, hosts
        self._since = "" if since_us is None else format_timestamp(since_us)
        self._until = "~" if until_us is None else format_timestamp(until_us)
        self._decode = msgspec.json.Decoder(_FilterFields).decode
        self._names = {host for host in hosts if isinstance(host, str)}
        networks = [host for host in hosts if not isinstance(host, str)]
        self._is_host = lru_cache(4096)(lambda text: any(ip_address(text) in network for network in networks))
        # A name may be in the log in another case, or escaped.
        prefixes = [] if self._names else [_get_search_prefix(network) for network in networks]
        substring_sets = ([name.encode() for name in families], prefixes)
        self._substring_sets = [substrings for substrings in substring_sets if substrings]

    def may_match_block(self, block: bytes) -> bool:
        """A substring search is several times faster than decoding."""
        return all(any(substring in block for substring in each) for each in self._substring_sets)

    def matches_line(self, line: bytes) -> bool:
        try:
            record = self._decode(line)
            return (
                self._since <= record.timestamp <= self._until
                and record.alert.severity <= self._max_severity
                and (not self._families or record.alert.metadata.family[0] in self._families)
                and (not self._hosts or self._matches_host(record))
            )
        except ValueError, RecursionError:  # another program's record
            return False

    def _matches_host(self, record: _FilterFields) -> bool:
        context = record.alert.context
        return any(map(self._is_host, _list_addresses(record))) or any(
            name in (context.device.casefold(), context.device_id, record.ether.src_mac)
            or name in (context.target_device.casefold(), context.target_device_id)
            or f".{context.domain}".endswith(f".{name}")
            for name in self._names
        )


def _list_addresses(record: _FilterFields) -> tuple[str, ...]:
    return record.src_ip, record.dest_ip, *record.alert.context.sources, *record.alert.context.targets


def _get_search_prefix(network: IPNetwork) -> bytes:
    """Return the text with which every address of `network` starts."""
    text = str(network.network_address)
    if network.version == 4:
        return ".".join(text.split(".")[: network.prefixlen // 8]).encode()
    return text.encode() if network.num_addresses == 1 else b""
