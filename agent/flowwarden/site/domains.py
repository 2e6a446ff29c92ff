"""Remember the domain name that DNS gave for each address.

TTLs are ignored: a connection, or a device's own cache, outlasts them by days.
"""

from collections.abc import Mapping
from contextlib import suppress

import cython
import msgspec
import numpy as np
from cython.cimports.flowwarden.containers.hash_index import HashIndex
from cython.cimports.flowwarden.containers.prefetching import prefetch_bucket, prefetch_removals
from cython.cimports.flowwarden.containers.timer_queues import TimerQueues
from cython.cimports.flowwarden.schema.protocol_events import MAX_DNS_ANSWERS, DnsEvent, DnsEventView
from cython.cimports.flowwarden.schema.records import (
    Address,
    BytePointer,
    ConnectionRecordView,
    FlowKey,
    is_ipv4,
)
from cython.cimports.flowwarden.site.public_suffixes import find_registered_offset, hash_name
from cython.cimports.libc.string import memcpy, memset

from flowwarden.common.addresses import IPAddress, split_address
from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.common.time_units import HOUR_US
from flowwarden.schema.events import EventBatch
from flowwarden.schema.records import HASH_ENTRY

CAPACITY = 16384
IDLE_TIMEOUT_US = cython.declare(cython.longlong, 14 * 24 * HOUR_US)
# A name moves to the second queue when a connection uses its address. Answers alone cannot evict it there.
ANSWERED = cython.declare(cython.int, 1)
IN_USE = cython.declare(cython.int, 2)
QUERY_HASH_BITS = cython.declare(cython.int, 13)
PREFETCH_DISTANCE = cython.declare(cython.int, 8)
DOT = cython.declare(cython.int, 46)
_MAX_EXPORTED_UNUSED = 1024
_CACHED_NAME = np.dtype("Q, B, B, (118,)B")


class _StoredName(msgspec.Struct, array_like=True):
    address: bytes
    client: bytes
    text: bytes
    is_solicited: bool
    is_in_use: bool
    remaining_us: int


@cython.final
@cython.cclass
class DomainCache:
    """Each answer is stored for its client, since CDNs share addresses, and as the address's latest name."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self.index = HashIndex(allocate_lazy_zeros(capacity + 1, HASH_ENTRY))
        self.queues = TimerQueues(capacity)
        self.names = allocate_lazy_zeros(capacity + 1, _CACHED_NAME)
        self.query_hashes = allocate_lazy_zeros(1 << QUERY_HASH_BITS, np.longlong)
        self.start_us = self.elapsed_us = self.eviction_count = 0

    def process_batch(self, batch: EventBatch) -> None:
        self.start_us = self.start_us or batch.watermark_us
        self.elapsed_us = batch.watermark_us - self.start_us
        events: DnsEventView = batch.protocol_events.dns
        for i in range(len(events)):
            if not events[i].is_mdns:
                self.record_message(cython.address(events[i]))
        if not self.index.size:
            return
        records: ConnectionRecordView = batch.connection_records
        upcoming_key = cython.declare(FlowKey)
        for i in range(len(records)):
            key = cython.address(records[min(i + PREFETCH_DISTANCE, len(records) - 1)].key)
            fill_key(
                cython.address(upcoming_key), cython.address(key.destination), cython.address(key.source)
            )
            prefetch_bucket(self.index, cython.address(upcoming_key))
            key = cython.address(records[i].key)
            if slot := self.find_slot(cython.address(key.destination), cython.address(key.source)):
                self.schedule_expiry(IN_USE, slot)
        for queue in (ANSWERED, IN_USE):
            while slot := self.queues.get_first_expired(queue, self.elapsed_us):
                self.remove_slot(slot)

    def find_domain(self, address: IPAddress, client: IPAddress | None = None) -> str | None:
        """Return the name that was looked up. `get_registered_domain` shortens it."""
        key = cython.declare(FlowKey)
        key.destination.high, key.destination.low = split_address(address)
        key.source.high, key.source.low = split_address(client) if client else (0, 0)
        slot = self.find_slot(cython.address(key.destination), cython.address(key.source))
        text: bytes = self.names[slot].text[: self.names[slot].length]
        return text.decode("ascii", "backslashreplace") or None

    def export_state(self) -> bytes:
        """Serialize the names in use, and the latest of the others."""
        stored_names = []
        slot: cython.int
        for queue in (ANSWERED, IN_USE):
            slots = np.asarray(self.queues.items)[queue, self.queues.heads[queue] : self.queues.tails[queue]]
            slots = slots[slots != 0]
            for slot in (
                slots if queue == IN_USE else slots[max(len(slots) - _MAX_EXPORTED_UNUSED, 0) :]
            ).tolist():
                name = cython.address(self.names[slot])
                key = cython.cast(BytePointer, cython.address(self.index.entries[slot].key))
                remaining_us = self.queues.deadlines[slot] - self.elapsed_us
                flags = bool(name.is_solicited), queue == IN_USE
                stored_names.append(
                    _StoredName(key[16:32], key[:16], name.text[: name.length], *flags, remaining_us)
                )
        return msgspec.msgpack.encode(stored_names)

    def restore_state(self, state: bytes) -> None:
        """A damaged `state` restores nothing, and the names are learned again."""
        name = cython.declare(CachedName)  # type: ignore[name-defined]  # noqa: F821
        with suppress(msgspec.DecodeError):
            for stored in msgspec.msgpack.decode(state, type=list[_StoredName]):
                addresses: bytes = stored.address + stored.client
                text: bytes = stored.text
                if (
                    len(addresses) == 2 * cython.sizeof(Address)
                    and 0 <= stored.remaining_us <= IDLE_TIMEOUT_US
                ):
                    fill_name(cython.address(name), text, len(text))
                    name.is_solicited = stored.is_solicited
                    pair = cython.cast(cython.pointer[Address], cython.cast(cython.p_char, addresses))
                    slot = self.store_name(pair, cython.address(pair[1]), cython.address(name))
                    queue = IN_USE if stored.is_in_use else ANSWERED
                    self.queues.schedule_slot(queue, slot, self.elapsed_us + stored.remaining_us)

    def get_counters(self) -> Mapping[str, int]:
        return {"domains_cached": self.index.size, "domains_evicted": self.eviction_count}

    @cython.cfunc
    @cython.exceptval(0, check=True)
    def find_domain_hash(
        self, address: cython.pointer[cython.const[Address]], client: cython.pointer[cython.const[Address]]
    ) -> cython.ulonglong:
        domain_hash: cython.ulonglong = self.names[self.find_slot(address, client)].domain_hash
        return domain_hash

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def find_slot(
        self, address: cython.pointer[cython.const[Address]], client: cython.pointer[cython.const[Address]]
    ) -> cython.int:
        return self.find_exact_slot(address, client) or self.find_exact_slot(address, cython.NULL)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def find_exact_slot(
        self, address: cython.pointer[cython.const[Address]], client: cython.pointer[cython.const[Address]]
    ) -> cython.int:
        key = cython.declare(FlowKey)
        fill_key(cython.address(key), address, client)
        slot: cython.int = self.index.find_slot(
            self.index.get_bucket(cython.address(key)), cython.address(key)
        )
        return slot

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def record_message(self, event: cython.pointer[DnsEvent]) -> cython.int:
        query_hash: cython.ulonglong = event.client.low ^ event.server.low << 7
        query_hash = (query_hash * 65537 + event.client_port) * 65537 + event.transaction_id
        query_hash *= cython.cast(cython.ulonglong, 0x9E3779B97F4A7C15)
        pending_hash = cython.address(self.query_hashes[query_hash >> (64 - QUERY_HASH_BITS)])
        if not event.is_response:
            pending_hash[0] = query_hash
        elif event.answer_count and 0 < event.name_length <= cython.sizeof(event.name):
            name = cython.declare(CachedName)  # type: ignore[name-defined]  # noqa: F821
            fill_name(cython.address(name), event.name, event.name_length)
            name.is_solicited = pending_hash[0] == cython.cast(cython.longlong, query_hash)
            answers = cython.cast(cython.pointer[Address], event.answers)
            for i in range(min(cython.cast(cython.int, event.answer_count), MAX_DNS_ANSWERS)):
                answer: cython.pointer[Address] = cython.address(answers[i])
                # Ad blockers answer with 0.0.0.0 or ::.
                if answer.low & 0xFFFFFFFF if is_ipv4(answer) else answer.high:
                    self.store_name(answer, cython.address(event.client), cython.address(name))
                    self.store_name(answer, cython.NULL, cython.address(name))
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def store_name(
        self,
        address: cython.pointer[cython.const[Address]],
        client: cython.pointer[cython.const[Address]],
        name: cython.pointer[CachedName],  # type: ignore[name-defined]  # noqa: F821
    ) -> cython.int:
        key = cython.declare(FlowKey)
        fill_key(cython.address(key), address, client)
        self.index.grow_buckets()
        bucket = self.index.get_bucket(cython.address(key))
        slot: cython.int = self.index.find_slot(bucket, cython.address(key))
        if not slot:
            if self.index.size == self.index.capacity:
                is_mostly_in_use = self.queues.lengths[IN_USE] > self.index.capacity * 3 // 4
                queue: cython.int = IN_USE if is_mostly_in_use else ANSWERED
                self.remove_slot(self.queues.get_first(queue))
                prefetch_removals(self.index, self.queues, queue)
                self.eviction_count += 1
            slot = self.index.insert_key(bucket, cython.address(key))
        elif self.names[slot].is_solicited and not name.is_solicited:
            return slot
        self.names[slot] = name[0]
        self.schedule_expiry(self.queues.queue_ids[slot] or ANSWERED, slot)
        return slot

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def schedule_expiry(self, queue: cython.int, slot: cython.int) -> cython.int:
        deadline: cython.longlong = self.elapsed_us + IDLE_TIMEOUT_US
        if self.queues.queue_ids[slot] != queue or self.queues.deadlines[slot] != deadline:
            self.queues.schedule_slot(queue, slot, deadline)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def remove_slot(self, slot: cython.int) -> cython.int:
        self.queues.remove_slot(slot)
        self.index.remove_slot(slot)
        return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def fill_key(
    key: cython.pointer[FlowKey],
    address: cython.pointer[cython.const[Address]],
    client: cython.pointer[cython.const[Address]],
) -> cython.void:
    memset(key, 0, cython.sizeof(FlowKey))
    key.destination = address[0]
    if client != cython.NULL:
        key.source = client[0]


@cython.cfunc
@cython.exceptval(-1, check=False)
def fill_name(
    name: cython.pointer[CachedName],  # type: ignore[name-defined]  # noqa: F821
    text: BytePointer,
    length: cython.int,
) -> cython.int:
    """A name that does not fit loses its first labels."""
    offset: cython.int = max(find_registered_offset(text, length), 0)
    name.domain_hash = hash_name(text + offset, length - offset)
    offset = max(length - cython.cast(cython.int, cython.sizeof(name.text)), 0)
    while 0 < offset < length and text[offset - 1] != DOT:
        offset += 1
    name.length = length - offset
    memcpy(name.text, text + offset, name.length)
    return 0
