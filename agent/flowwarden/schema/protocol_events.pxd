# The C structs for ARP, neighbour discovery, DHCP, DNS and ICMP echo messages. Times are in microseconds.
# A MAC is a 48-bit number, and is 0 if the link or the message has none. An absent address is all zeros.

from libc.stdint cimport uint8_t, uint16_t, uint32_t

from flowwarden.schema.records cimport Address

ctypedef unsigned long long Mac

cdef struct AddressEvent:           # a MAC sent IP packets from an address; repeated every minute while it does
    long long time
    Address address
    Mac mac

cdef enum NeighborMessage:
    ARP_REQUEST
    ARP_REPLY
    NEIGHBOR_SOLICITATION
    NEIGHBOR_ADVERTISEMENT

cdef struct NeighborEvent:
    long long time
    Address sender                  # ARP's sender address or the IPv6 source; 0.0.0.0 or :: in a probe
    Address target
    Mac claimed_mac                 # ARP's sender hardware address, the link-layer option, or else `source_mac`
    Mac source_mac                  # of the frame
    Mac destination_mac
    uint16_t vlan_id                # of the innermost 802.1Q tag, or 0
    uint8_t message_type            # a NeighborMessage
    uint8_t is_fragmented
    uint8_t is_router
    uint8_t is_solicited
    uint8_t is_override
    uint8_t hop_limit

cdef struct RouterEvent:            # a router advertisement
    long long time
    Address source
    Address prefix                  # the first of each kind
    Address dns_server
    Mac claimed_mac
    Mac source_mac
    uint32_t mtu
    uint16_t vlan_id
    uint16_t router_lifetime        # in seconds
    uint16_t min_route_length       # of the widest route option, or 255
    uint8_t prefix_length
    uint8_t prefix_count
    uint8_t flags                   # managed, other and the preference, as on the wire
    uint8_t hop_limit               # of the IPv6 header
    uint8_t is_fragmented
    uint8_t has_extension_header

cdef struct DhcpEvent:
    long long time
    Address source
    Address destination
    Address client_address          # offered, assigned or requested
    Address server_id               # option 54; absent in DHCPv6
    Address relay                   # giaddr, or a DHCPv6 relay's link address
    Address router                  # the first of each kind; option 121's default route overrides option 3
    Address dns_server
    Mac source_mac
    Mac client_mac                  # chaddr, or the MAC in a DUID
    unsigned long long client_id    # a hash of option 61 or of the DUID, or 0
    uint32_t transaction_id
    uint32_t vlan_id
    uint32_t is_from_server         # or from a relay, towards the client
    uint8_t ip_version
    uint8_t message_type            # as on the wire, or 0 if the capture cut it off
    uint8_t has_static_routes
    uint8_t host_name_length
    uint8_t host_name[64]

cdef enum:
    MAX_DNS_ANSWERS = 16

cdef struct DnsEvent:
    long long time
    Address client                  # the querier, also in a response; in mDNS, the sender
    Address server
    Mac source_mac
    uint32_t ttl                    # the least among `answers`
    uint16_t query_type
    uint16_t message_length
    uint16_t transaction_id
    uint16_t client_port
    uint8_t is_response
    uint8_t is_mdns
    uint8_t response_code
    uint8_t answer_count
    uint32_t record_count           # of the answer section, of any type
    uint32_t name_length
    uint8_t name[256]               # the question, dotted and in lower case; in mDNS, the owner of `answers`
    unsigned long long answers[MAX_DNS_ANSWERS * 2]  # each A and AAAA record, as the two words of an Address

cdef struct EchoEvent:              # an ICMP or ICMPv6 echo message, whose payload is not read
    long long time
    Address source
    Address destination
    uint16_t identifier
    uint16_t sequence_number
    uint16_t payload_length
    uint16_t is_reply

ctypedef AddressEvent[::1] AddressEventView
ctypedef NeighborEvent[::1] NeighborEventView
ctypedef RouterEvent[::1] RouterEventView
ctypedef DhcpEvent[::1] DhcpEventView
ctypedef DnsEvent[::1] DnsEventView
ctypedef EchoEvent[::1] EchoEventView


cdef inline tuple create_event_views():
    cdef char* empty = b""
    return (
        <AddressEvent[:1]><AddressEvent*>empty,
        <NeighborEvent[:1]><NeighborEvent*>empty,
        <RouterEvent[:1]><RouterEvent*>empty,
        <DhcpEvent[:1]><DhcpEvent*>empty,
        <DnsEvent[:1]><DnsEvent*>empty,
        <EchoEvent[:1]><EchoEvent*>empty,
    )
