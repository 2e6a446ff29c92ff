"""Relate a packet to a connection with another key: ICMP errors, fragments, and replies from new ports."""

import cython
import numpy as np
from cython.cimports.flowwarden.containers.hash_index import HashIndex
from cython.cimports.flowwarden.containers.lru_index import LruIndex
from cython.cimports.flowwarden.schema.records import (
    FRAGMENTED_TUNNEL,
    LATER_FRAGMENT,
    SECOND_US,
    STATE_REJECTED,
    STATE_UNANSWERED,
    TCP,
    UDP,
    Connection,
    FlowKey,
    FlowSlotView,
    Packet,
    canonicalize_key,
    copy_key,
)

from flowwarden.common.memory import allocate_lazy_zeros

FRAGMENTS_PER_DATAGRAM = cython.declare(cython.int, 64)  # 65,535 bytes need 54 at IPv6's minimum MTU
REPLY_TIMEOUT_US = cython.declare(cython.longlong, 10 * SECOND_US)  # SSDP may delay a reply by 5 seconds
TFTP_PORT = cython.declare(cython.int, 69)
DHCP_SERVER_PORT = cython.declare(cython.int, 67)
DHCP_CLIENT_PORT = cython.declare(cython.int, 68)
_REQUESTER_CAPACITY = 1024


@cython.final
@cython.cclass
class RelatedTraffic:
    def __init__(self, slots: FlowSlotView, index: HashIndex) -> None:
        self.slots, self.index, self.tunnel_fragment_credit = slots, index, 0
        self.requesters = LruIndex(_REQUESTER_CAPACITY, ("destination", "destination_port"))
        self.request_times = allocate_lazy_zeros(_REQUESTER_CAPACITY + 1, np.longlong)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def match_icmp_error(self, packet: cython.pointer[Packet]) -> cython.bint:
        """Return whether the error quotes a connection to its sender, and mark that as rejected."""
        key = cython.declare(FlowKey)
        copy_key(cython.address(packet.key), cython.address(key), True)
        key.source_port, key.destination_port = packet.fingerprint >> 16, packet.fingerprint & 0xFFFF
        key.protocol = UDP
        connection = self.find_connection(cython.address(key))
        if not connection:
            key.protocol = TCP
            connection = self.find_connection(cython.address(key))
        if connection and connection.record_state == STATE_UNANSWERED:
            connection.record_state = STATE_REJECTED
        return bool(connection != cython.NULL)

    @cython.cfunc
    def record_first_fragment(self, packet: cython.pointer[Packet]) -> cython.void:
        """Later fragments have no ports, so they share one slot for each pair of hosts."""
        if packet.is_first_fragment == FRAGMENTED_TUNNEL:  # the outer addresses are not in `packet`
            self.tunnel_fragment_credit = min(self.tunnel_fragment_credit + 2, FRAGMENTS_PER_DATAGRAM)
            return
        key: FlowKey = packet.key
        key.source_port, key.destination_port, key.protocol = 0, 0, LATER_FRAGMENT
        if connection := self.find_connection(cython.address(key)):
            connection.fragment_credit = min(connection.fragment_credit + FRAGMENTS_PER_DATAGRAM, 255)

    @cython.cfunc
    @cython.exceptval(check=False)
    def match_later_fragment(self, connection: cython.pointer[Connection]) -> cython.bint:
        """Return whether a first fragment accounts for one more fragment of `connection`."""
        if connection.fragment_credit:
            connection.fragment_credit -= 1
        elif self.tunnel_fragment_credit:
            self.tunnel_fragment_credit -= 1
        else:
            return False
        return True

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def match_udp_reply(self, packet: cython.pointer[Packet], is_broadcast: cython.bint) -> cython.bint:
        """Return whether a connection's first packet answers a broadcast, a multicast or a TFTP request."""
        key = cython.address(packet.key)
        if is_broadcast or key.destination_port == TFTP_PORT:
            self.request_times[self.requesters.get_or_insert(key)] = packet.time
            return False
        if key.source_port == DHCP_SERVER_PORT and key.destination_port == DHCP_CLIENT_PORT:
            return True  # the request came from 0.0.0.0
        requester = cython.declare(FlowKey)
        copy_key(key, cython.address(requester), True)
        slot = self.requesters.find_slot(cython.address(requester))
        return bool(slot and packet.time - self.request_times[slot] <= REPLY_TIMEOUT_US)

    @cython.cfunc
    def find_connection(self, key: cython.pointer[FlowKey]) -> cython.pointer[Connection]:
        canonical_key = cython.declare(FlowKey)
        canonicalize_key(key, cython.address(canonical_key))
        bucket = self.index.get_bucket(cython.address(canonical_key))
        slot = self.index.find_slot(bucket, cython.address(canonical_key))
        return cython.address(self.slots[slot].connection) if slot else cython.NULL
