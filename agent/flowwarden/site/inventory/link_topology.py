"""Learn which IPv6 prefixes are on the link, and which MACs forward packets from outside."""

import cython
import numpy as np
from cython.cimports.flowwarden.containers.lru_index import LruIndex
from cython.cimports.flowwarden.schema.protocol_events import AddressEvent
from cython.cimports.flowwarden.schema.records import Address, FlowKey, is_ipv4
from cython.cimports.flowwarden.site.network_set import NetworkSet
from cython.cimports.libc.string import memset

from flowwarden.common.addresses import IPAddress, format_mac, split_address
from flowwarden.common.time_units import HOUR_US

LINK_LOCAL_PREFIX = cython.declare(cython.ulonglong, 0xFE80 << 48)
FORWARDING_WINDOW_US = cython.declare(cython.longlong, HOUR_US)
_MAX_PREFIXES = 256
_MAX_SENDERS = 256
_MAX_FORWARDERS_PER_BATCH = 16


@cython.final
@cython.cclass
class LinkTopology:
    def __init__(self) -> None:
        self.home_networks = NetworkSet([])
        self.prefixes, self.senders = LruIndex(_MAX_PREFIXES), LruIndex(_MAX_SENDERS)
        self.network_bits, self.window_ends = np.zeros((2, _MAX_SENDERS + 1), np.longlong)
        self.last_forwarder = self.last_forwarder_end = 0
        self.forwarders: list[tuple[int, str]] = []

    def add_prefix(self, address: IPAddress) -> None:
        high, low = split_address(address)
        record = Address(high=high, low=low)
        self.find_prefix(cython.address(record), True)

    def take_forwarders(self) -> list[tuple[int, str]]:
        """Return the times and MACs that had sources in three external networks within an hour."""
        forwarders, self.forwarders = self.forwarders, []
        return forwarders

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def is_local(self, address: cython.pointer[cython.const[Address]]) -> cython.bint:
        if is_ipv4(address):
            is_unicast: cython.bint = 0 < address.low >> 24 & 0xFF < 224
            return bool(is_unicast and self.home_networks.contains_address(address))
        if not address.high or address.high >> 56 == 0xFF:
            return False
        return bool(
            address.high == LINK_LOCAL_PREFIX
            or self.find_prefix(address, False)
            or self.home_networks.contains_address(address)
        )

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def find_prefix(self, address: cython.pointer[cython.const[Address]], inserts: cython.bint) -> cython.int:
        """Return the slot of the /64 prefix, or 0. Only global prefixes are kept."""
        if address.high >> 61 != 1:
            return 0
        key = cython.declare(FlowKey)
        memset(cython.address(key), 0, cython.sizeof(FlowKey))
        key.source.high = address.high
        slot: cython.int = (
            self.prefixes.get_or_insert(cython.address(key))
            if inserts
            else self.prefixes.find_slot(cython.address(key))
        )
        return slot

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def record_external_source(self, event: cython.pointer[cython.const[AddressEvent]]) -> cython.int:
        if not event.mac or (event.mac == self.last_forwarder and event.time < self.last_forwarder_end):
            return 0
        key = cython.declare(FlowKey)
        memset(cython.address(key), 0, cython.sizeof(FlowKey))
        key.source.low = event.mac
        slot = self.senders.get_or_insert(cython.address(key))
        if self.senders.was_inserted or event.time >= self.window_ends[slot]:
            self.network_bits[slot], self.window_ends[slot] = 0, event.time + FORWARDING_WINDOW_US
        if not has_three_bits(self.network_bits[slot]):
            network: cython.ulonglong = event.address.high >> 16 or event.address.low >> 8  # /48 or /24
            network *= cython.cast(cython.ulonglong, 0x9E3779B97F4A7C15)
            self.network_bits[slot] |= cython.cast(cython.ulonglong, 1) << (network >> 58)
            if not has_three_bits(self.network_bits[slot]):
                return 0
            if len(self.forwarders) < _MAX_FORWARDERS_PER_BATCH:
                self.forwarders.append((event.time, format_mac(event.mac)))
        self.last_forwarder, self.last_forwarder_end = event.mac, self.window_ends[slot]
        return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def has_three_bits(bits: cython.ulonglong) -> cython.bint:
    bits &= bits - 1
    return bits & (bits - 1) != 0
