# The C structs of `ClaimTracker`. A claim is a message that says which MAC has an address.

from flowwarden.detectors.lan.records cimport Streak
from flowwarden.schema.protocol_events cimport Mac
from flowwarden.schema.records cimport Address

cdef enum:
    CLAIM_TIMEOUT_US = 150000000
    MAX_PUSH_GAP_US = 12000000      # Ettercap repeats every 10 seconds
    MAX_RAPID_PUSH_GAP_US = 5000000 # a host defends its address at most every 10 seconds (RFC 5227)

cdef enum Delivery:
    SOLICITED_REPLY
    REQUEST
    REPEATED_REQUEST                # unicast, and to the same host as the previous one
    ANNOUNCEMENT                    # unsolicited, and to every host
    UNSOLICITED_REPLY

cdef struct Binding:                # by VLAN and address
    Mac owner
    Mac challenger                  # the latest other MAC that claimed the address
    long long request_period
    unsigned long long requester_bits[2]  # Bloom filters of the MACs that asked, in this period and the last
    Streak newcomers                # unsolicited claims, each by a MAC that had made none
    bint is_established
    bint is_gateway
    bint is_stored

cdef struct Claim:                  # by address and MAC
    long long first_time            # of the current run of claims
    long long held_since            # its first claim, or the first since the owner was last active
    long long last_time
    long long last_active           # a claim, or an IP packet
    long long report_time
    Address last_target
    Streak replies                  # unsolicited unicast replies
    Streak pushes                   # those, announcements, and repeated unicast requests
    Streak rapid_pushes
    Streak contests                 # claims at a time when the rival was also active
    Streak crossings                # claims to a host whose address this MAC claims in the other direction
    bint is_used                    # the MAC sent requests from the address, as a host that holds it does

cdef struct OwnAddresses:           # by MAC and IP version; the latest two that it holds undisputed
    Address addresses[2]
    long long times[2]
