"""Membership in a few IP networks, for compiled records and `ipaddress` objects alike."""

from collections.abc import Iterable

import cython
import numpy as np
from cython.cimports.flowwarden.schema.records import Address, is_ipv4

from flowwarden.common.addresses import IPAddress, IPNetwork, split_address


@cython.final
@cython.cclass
class NetworkSet:
    def __init__(self, networks: Iterable[IPNetwork]) -> None:
        rows = []
        for network in networks:
            host_mask = divmod(network.num_addresses - 1, 1 << 64)
            rows.append((*split_address(network.network_address), *host_mask, network.version == 4))
        self.prefixes = np.array(rows, np.ulonglong).reshape(-1, 5)

    def __len__(self) -> int:
        return len(self.prefixes)

    def __contains__(self, address: IPAddress) -> bool:
        high, low = split_address(address)
        record = Address(high=high, low=low)
        return bool(self.contains_address(cython.address(record)))

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def contains_address(self, address: cython.pointer[cython.const[Address]]) -> cython.bint:
        for i in range(len(self.prefixes)):
            prefix = cython.address(self.prefixes[i, 0])
            difference = (address.high ^ prefix[0]) & ~prefix[2] | (address.low ^ prefix[1]) & ~prefix[3]
            # The version check keeps `::/0` from matching IPv4-mapped addresses.
            if not difference and is_ipv4(address) == (prefix[4] != 0):
                return True
        return False
