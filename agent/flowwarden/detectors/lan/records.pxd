# The C structs in the tables of this package's detectors. Times are in microseconds, and 0 means never.

from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t

from flowwarden.schema.protocol_events cimport (
    ARP_REPLY,
    ARP_REQUEST,
    NEIGHBOR_SOLICITATION,
    Mac,
    NeighborEvent,
)
from flowwarden.schema.records cimport SECOND_US, Address, FlowKey, is_ipv4

cdef enum:
    MINUTE_US = 60000000

cdef enum:
    DHCP_DISCOVER = 1
    DHCP_OFFER = 2
    DHCP_REQUEST = 3
    DHCP_ACK = 5

cdef enum:
    DHCP6_TRUNCATED = 0             # the capture ends before the message type
    DHCP6_SOLICIT = 1
    DHCP6_ADVERTISE = 2
    DHCP6_REQUEST = 3
    DHCP6_REPLY = 7

cdef struct TokenBucket:
    long long refill_time
    double spent_tokens

cdef struct Streak:                 # repeated events, none of which followed a long gap
    long long last_time
    int32_t count

cdef struct ThrottleEntry:
    long long last_admitted
    long long first_skipped
    int32_t skipped_count

cdef struct HostRole:               # by MAC
    long long last_seen
    long long window_start
    long long router_time           # when it last showed that it routes
    long long gateway_time          # when it last showed that it routes from the Internet
    long long advertisement_time
    unsigned long long subnet_bits  # one-hash Bloom filters of its packets' source networks, in this window
    unsigned long long outside_bits

cdef struct Sighting:
    long long time
    Mac mac

cdef struct DadProbe:               # by VLAN and address
    long long time
    Mac prober
    bint is_denied

cdef struct DadHost:                # by VLAN, MAC and IP version
    long long window_start
    int32_t probe_count             # of distinct addresses
    int32_t failure_count           # its probes that were denied
    int32_t denial_count            # others' probes that it denied

cdef struct SweepTarget:            # by requester and target
    long long time
    bint is_unanswered

cdef struct Requester:              # by VLAN, MAC and IP version
    NeighborEvent last_request
    Address first_sender
    long long first_time
    long long decay_time
    long long reply_time            # when the sensor last saw a reply to it
    float target_count              # this and the next two decay
    float unanswered_count
    float sender_change_count
    int32_t unreported_count
    long long checked_discovers     # the detector's `discover_count`, as far as its address checks have got

cdef struct RouterState:            # by VLAN and address
    long long offer_time            # of its last advertisement with a lifetime
    Mac mac
    Streak contradictions
    bint is_withdrawn

cdef struct AdvertisedLink:         # by VLAN
    Mac router_mac
    bint expects_server             # an advertisement had the managed or the other flag

cdef struct DhcpReply:              # by VLAN and client
    long long time
    Mac server_mac
    uint32_t transaction_id

cdef struct DhcpClient:             # by frame source, hardware address and client id
    Address requested_address
    long long first_time
    long long last_time
    uint8_t message_type
    bint is_confirmed               # its messages alone show that it is real

cdef struct PendingClient:
    FlowKey key                     # of its DhcpClient
    long long time
    Mac source_mac                  # 0 if it was relayed
    Mac client_mac
    uint16_t vlan_id
    uint8_t ip_version

cdef struct Activity:               # by MAC, or by requested address
    long long time
    long long credit_time           # when it last vouched for a DHCP client
    uint8_t ip_version              # of that client

cdef struct ClientTotals:           # by VLAN and IP version; the counts decay
    long long first_time
    long long decay_time
    float unused_count
    float used_count
    float source_change_count
    int32_t unreported_count
    Mac source_mac


cdef extern from *:
    int count_bits "__builtin_popcountll"(unsigned long long word) noexcept


cdef inline bint is_recent(long long time, long long now, long long max_age) noexcept:
    return time != 0 and now - time <= max_age


cdef inline bint take_token(TokenBucket* bucket, long long now, double per_second, double burst) noexcept:
    if now > bucket.refill_time:
        bucket.spent_tokens = max(bucket.spent_tokens - (now - bucket.refill_time) * per_second / 1e6, 0)
        bucket.refill_time = now
    if bucket.spent_tokens + 1 > burst:
        return False
    bucket.spent_tokens += 1
    return True


cdef inline int get_streak(const Streak* streak, long long now, long long max_gap) noexcept:
    return streak.count if now - streak.last_time <= max_gap else 0


cdef inline void extend_streak(Streak* streak, long long now, long long max_gap) noexcept:
    # A burst counts once, and so do the copies of a frame on a mirror port.
    if not is_recent(streak.last_time, now, SECOND_US * 2 // 5):
        streak.count = get_streak(streak, now, max_gap) + 1
        streak.last_time = now


cdef inline unsigned long long get_bloom_bit(unsigned long long value) noexcept:
    return 1ULL << (value * 0x9E3779B97F4A7C15ULL >> 58)


cdef inline bint is_unspecified(const Address* address) noexcept:
    return address.high == 0 and (address.low == 0 or address.low == 0xFFFF00000000ULL)


cdef inline bint is_link_local(const Address* address) noexcept:
    return address.high >> 54 == 0x3FA or (is_ipv4(address) and address.low >> 16 & 0xFFFF == 0xA9FE)


cdef inline bint is_conventional_router(const Address* address) noexcept:
    return is_ipv4(address) and address.low & 255 in (1, 254)


cdef inline bint is_unicast_mac(Mac mac) noexcept:
    return mac != 0 and not mac >> 40 & 1


cdef inline bint is_virtual_mac(Mac mac) noexcept:
    # VRRP and CARP, HSRP version 1, version 2 and IPv6, and GLBP.
    return (
        mac >> 8 in (0x00005E0001ULL, 0x00005E0002ULL, 0x00000C07ACULL)
        or mac >> 12 in (0x00000C9FFULL, 0x000573A00ULL)
        or mac >> 24 == 0x0007B4
    )


cdef inline bint are_adjacent_macs(Mac first, Mac second) noexcept:
    # The ports of one card or board have nearly consecutive MACs.
    return max(first, second) - min(first, second) <= 8


cdef inline bint is_derived_from_mac(const Address* address, Mac mac) noexcept:
    # Modified EUI-64.
    return address.low == ((mac >> 24 ^ 0x020000) << 40 | 0xFFFEULL << 24 | mac & 0xFFFFFF)


cdef inline bint is_arp(const NeighborEvent* event) noexcept:
    return event.message_type == ARP_REQUEST or event.message_type == ARP_REPLY


cdef inline bint is_request(const NeighborEvent* event) noexcept:
    return event.message_type == ARP_REQUEST or event.message_type == NEIGHBOR_SOLICITATION


cdef inline bint is_valid(const NeighborEvent* event) noexcept:
    # Hosts drop neighbour discovery that a router has forwarded (RFC 4861, section 7.1).
    return event.claimed_mac != 0 and (is_arp(event) or event.hop_limit == 255)


cdef inline Address* get_claimed_address(NeighborEvent* event) noexcept:
    return &event.sender if is_arp(event) or is_request(event) else &event.target
