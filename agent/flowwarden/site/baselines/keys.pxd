# The 32-bit keys by which a baseline knows a service, and a peer: by registered domain, or else by network.

from libc.stdint cimport uint32_t

from flowwarden.schema.records cimport Address, FlowKey, is_ipv4


cdef inline uint32_t mix_key(unsigned long long high, unsigned long long low) noexcept:
    # Keys are stored, so the hash has no seed. The top bit sets them apart from 0 and from service keys.
    cdef unsigned long long state = (high * 0xC2B2AE3D27D4EB4FULL ^ low) * 0x9E3779B97F4A7C15ULL
    return <uint32_t>((state ^ state >> 32) * 0x9E3779B97F4A7C15ULL >> 32) | 0x80000000u


cdef inline uint32_t get_address_key(const Address* address) noexcept:
    return mix_key(address.high, address.low)


cdef inline uint32_t get_network_key(const Address* address) noexcept:
    # Of the /24 or /48, within which a service moves often.
    return mix_key(1, address.low >> 8) if is_ipv4(address) else mix_key(2, address.high >> 16)


cdef inline uint32_t get_peer_key(const Address* address, unsigned long long domain_hash, bint is_local) noexcept:
    if is_local:
        return get_address_key(address)
    return mix_key(3, domain_hash) if domain_hash else get_network_key(address)


cdef inline uint32_t get_service_key(const FlowKey* key, bint is_server) noexcept:
    return <uint32_t>is_server << 24 | (key.protocol & 0xFF) << 16 | key.destination_port
