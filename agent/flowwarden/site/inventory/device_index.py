"""What compiled code needs of the inventory: the device slot for an address, and arrays by slot."""

import cython
import numpy as np
from cython.cimports.flowwarden.containers.hash_index import HashIndex
from cython.cimports.flowwarden.schema.records import Address, FlowKey
from cython.cimports.libc.string import memset

from flowwarden.common.addresses import IPAddress, split_address
from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.schema.devices import MAX_ADDRESSES
from flowwarden.schema.records import HASH_ENTRY


@cython.final
@cython.cclass
class DeviceIndex:
    def __init__(self, capacity: int) -> None:
        self.capacity, self.name_revision = capacity, 0
        self.generations, self.revisions = np.ones((2, capacity), np.int32)
        self.is_router = np.zeros(capacity, np.uint8)
        self.last_seen_us = np.zeros(capacity, np.longlong)
        address_capacity = (capacity + 1) * MAX_ADDRESSES
        self.addresses = HashIndex(allocate_lazy_zeros(address_capacity + 1, HASH_ENTRY))
        self.address_owners = allocate_lazy_zeros(address_capacity + 1, np.int32)
        self.address_owners[0] = -1

    def set_owner(self, address: IPAddress, device_slot: int) -> None:
        """A `device_slot` of -1 removes `address`."""
        key = cython.declare(FlowKey)
        memset(cython.address(key), 0, cython.sizeof(FlowKey))
        key.source.high, key.source.low = split_address(address)
        self.addresses.grow_buckets()
        bucket = self.addresses.get_bucket(cython.address(key))
        slot = self.addresses.find_slot(bucket, cython.address(key))
        if device_slot >= 0:
            self.address_owners[slot or self.addresses.insert_key(bucket, cython.address(key))] = device_slot
        elif slot:
            self.addresses.remove_slot(slot)

    def find_owner(self, address: IPAddress) -> int:
        high, low = split_address(address)
        record = Address(high=high, low=low)
        return self.find_slot(cython.address(record))

    @cython.cfunc
    @cython.exceptval(-2, check=False)
    def find_slot(self, address: cython.pointer[cython.const[Address]]) -> cython.int:
        key = cython.declare(FlowKey)
        memset(cython.address(key), 0, cython.sizeof(FlowKey))
        key.source = address[0]
        slot = self.addresses.find_slot(self.addresses.get_bucket(cython.address(key)), cython.address(key))
        device_slot: cython.int = self.address_owners[slot]
        return device_slot
