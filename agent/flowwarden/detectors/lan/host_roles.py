"""Recognize routers by the source addresses of the packets that they forward."""

import cython
from cython.cimports.flowwarden.detectors.lan.record_table import RecordTable, create_key
from cython.cimports.flowwarden.detectors.lan.records import (
    MINUTE_US,
    HostRole,
    are_adjacent_macs,
    count_bits,
    get_bloom_bit,
    is_link_local,
    is_recent,
    is_unspecified,
)
from cython.cimports.flowwarden.schema.protocol_events import AddressEvent, Mac
from cython.cimports.flowwarden.schema.records import SECOND_US, Address, is_ipv4
from cython.cimports.flowwarden.site.network_set import NetworkSet

from flowwarden.common.time_units import HOUR_US

WINDOW_US = cython.declare(cython.longlong, 10 * MINUTE_US)
ACTIVITY_TIMEOUT_US = cython.declare(cython.longlong, 5 * MINUTE_US)
ROLE_TIMEOUT_US = cython.declare(cython.longlong, 24 * HOUR_US)
# A host with public addresses can have one IPv4 network and two IPv6 ones.
MIN_OUTSIDE_NETWORKS = cython.declare(cython.int, 4)
MIN_ROUTED_SUBNETS = cython.declare(cython.int, 3)


@cython.final
@cython.cclass
class HostRoles:
    def __init__(self, capacity: int) -> None:
        self.hosts, self.home_networks = RecordTable(capacity, cython.sizeof(HostRole)), NetworkSet(())
        self.gateway_mac, self.gateway_time, self.latest_mac = 0, 0, -1

    @cython.cfunc
    def find_host(self, mac: Mac) -> cython.pointer[HostRole]:
        key = create_key(cython.NULL, cython.NULL, mac, 0)
        return cython.cast(cython.pointer[HostRole], self.hosts.find_record(key))

    @cython.cfunc
    def refresh_activity(self, mac: Mac, now: cython.longlong) -> cython.void:
        if host := self.find_host(mac):
            host.last_seen = now

    @cython.cfunc
    def record_activity(self, mac: Mac, now: cython.longlong) -> cython.pointer[HostRole]:
        if mac != self.latest_mac or self.hosts.was_inserted:
            self.latest_mac = mac
            self.hosts.get_or_insert(create_key(cython.NULL, cython.NULL, mac, 0), now)
        host = cython.cast(cython.pointer[HostRole], self.hosts.get_record(self.hosts.slot))
        host.last_seen = now
        return host

    @cython.cfunc
    def record_source(self, event: cython.pointer[AddressEvent]) -> cython.void:
        address, now = cython.address(event.address), event.time
        if event.mac == self.gateway_mac:
            # Most sources are behind the gateway, and a flood from outside has a new one in each packet.
            if is_recent(self.gateway_time, now, SECOND_US):
                return
            self.gateway_time = now
        if not event.mac or is_unspecified(address):
            return
        host = self.record_activity(event.mac, now)
        if is_link_local(address) or is_recent(host.gateway_time, now, MINUTE_US):
            return
        if not is_recent(host.window_start, now, WINDOW_US):
            host.window_start, host.subnet_bits, host.outside_bits = now, 0, 0
        if is_ipv4(address):
            host.subnet_bits |= get_bloom_bit(address.low >> 8)
            if count_bits(host.subnet_bits) >= MIN_ROUTED_SUBNETS:
                host.router_time = now
        if not self.home_networks.contains_address(address):
            host.outside_bits |= get_bloom_bit(address.low >> 16 if is_ipv4(address) else address.high >> 32)
            if count_bits(host.outside_bits) >= MIN_OUTSIDE_NETWORKS:
                host.gateway_time = host.router_time = now
                self.gateway_mac = event.mac

    @cython.cfunc
    def routes_for_others(
        self, mac: Mac, own_address: cython.pointer[Address], now: cython.longlong
    ) -> cython.bint:
        """Return whether `mac` is a known router, or has just sent from outside `own_address`'s /24."""
        host = self.find_host(mac)
        if not host:
            return False
        if is_recent(host.router_time, now, ROLE_TIMEOUT_US):
            return True
        own_bit = get_bloom_bit(own_address.low >> 8)
        return bool(
            is_ipv4(own_address)
            and is_recent(host.window_start, now, WINDOW_US)
            and host.subnet_bits & ~own_bit
        )

    @cython.ccall
    def is_gateway(self, mac: Mac, now: cython.longlong) -> cython.bint:
        host = self.find_host(mac)
        return bool(host != cython.NULL and is_recent(host.gateway_time, now, ROLE_TIMEOUT_US))

    @cython.ccall
    def is_other_gateway_known(self, mac: Mac, now: cython.longlong) -> cython.bint:
        is_same_device = self.is_gateway(mac, now) or are_adjacent_macs(mac, self.gateway_mac)
        return not is_same_device and self.is_active(self.gateway_mac, now)

    @cython.ccall
    def is_active(self, mac: Mac, now: cython.longlong) -> cython.bint:
        host = self.find_host(mac)
        return bool(host != cython.NULL and is_recent(host.last_seen, now, ACTIVITY_TIMEOUT_US))
