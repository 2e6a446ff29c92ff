# Decide when a packet's source address and MAC become an `AddressEvent`. This runs for each packet.

from flowwarden.decode.event_list cimport ADDRESS_EVENT, EventList, add_event
from flowwarden.schema.protocol_events cimport AddressEvent, Mac
from flowwarden.schema.records cimport SECOND_US, Address, Packet, prefetch

cdef enum:
    ADDRESS_CACHE_BITS = 13
    REPORT_INTERVAL_US = 60 * SECOND_US

cdef struct AddressEntry:
    unsigned long long address_hash
    long long report_time
    Mac mac
    Mac previous_mac

cdef struct AddressCache:           # direct-mapped: a collision costs an extra event, and hides none
    AddressEntry entries[1 << ADDRESS_CACHE_BITS]


cdef inline unsigned long long hash_address(const Address* address, int interface_index) noexcept:
    # Each interface has its own entries, because the events of a duplicate packet are discarded.
    return ((address.high + interface_index) * 0xC2B2AE3D27D4EB4FULL + address.low) * 0x9E3779B97F4A7C15ULL


cdef inline AddressEntry* get_entry(AddressCache* cache, unsigned long long address_hash) noexcept:
    return &cache.entries[address_hash >> (64 - ADDRESS_CACHE_BITS)]


cdef inline void prefetch_ipv4_entry(AddressCache* cache, unsigned int ipv4_address) noexcept:
    cdef Address address = Address(0, 0xFFFF00000000ULL | ipv4_address)
    prefetch(get_entry(cache, hash_address(&address, 0)))


cdef inline bint record_source(AddressCache* cache, const Packet* packet, Mac mac, int interface_index) noexcept:
    # Return whether an event is due.
    cdef unsigned long long address_hash = hash_address(&packet.key.source, interface_index)
    cdef AddressEntry* entry = get_entry(cache, address_hash)
    # Unsigned, so a packet from before the report is reported too: files are merged later.
    cdef unsigned long long age = packet.time - entry.report_time
    if entry.address_hash != address_hash:
        entry.address_hash, entry.previous_mac = address_hash, mac
    elif mac == entry.mac:
        if age < REPORT_INTERVAL_US:
            return False
    elif mac == entry.previous_mac and age < SECOND_US:
        return False  # on both sides of a router, two MACs alternate with every packet
    else:
        entry.previous_mac = entry.mac
    entry.mac, entry.report_time = mac, packet.time
    return packet.key.source.high != 0 or packet.key.source.low not in (0, 0xFFFF00000000ULL)  # :: or 0.0.0.0


cdef inline int add_address_event(EventList* events, const Packet* packet, Mac mac) except -1:
    cdef AddressEvent event = AddressEvent(0, packet.key.source, mac)
    return add_event(events, ADDRESS_EVENT, &event, sizeof(event))
