# The C structs that the compiled modules exchange. Times are in microseconds.
# A nested struct must have no trailing padding, which NumPy and Cython lay out differently.

from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t
from posix.time cimport timeval

cdef enum:
    SECOND_US = 1000000

cdef enum:
    LATER_FRAGMENT = 0              # the protocol that CICFlowMeter gives a fragment without ports
    ICMP = 1
    TCP = 6
    UDP = 17
    ICMP6 = 58

cdef enum:
    FIN = 0x01
    SYN = 0x02
    RST = 0x04
    PSH = 0x08
    ACK = 0x10

# Packets

cdef struct PcapHeader:             # libpcap's pcap_pkthdr
    timeval timestamp
    uint32_t captured_length
    uint32_t wire_length

cdef struct Frame:                  # the position of one frame in a chunk of a capture file
    long long time
    int32_t offset
    int32_t captured_length
    int32_t wire_length
    int32_t link_type

cdef struct Address:                # IPv6, or IPv4 mapped into IPv6
    unsigned long long high
    unsigned long long low

cdef struct FlowKey:
    Address source
    Address destination
    uint16_t source_port
    uint16_t destination_port
    uint32_t protocol

cdef enum:
    FRAGMENTED_TUNNEL = 2           # the outer packet is a first fragment

cdef struct Packet:
    FlowKey key
    long long time
    int32_t payload_length          # of the transport layer, according to the IP header
    uint32_t fingerprint            # equal for all copies of one packet; see below
    uint16_t window
    uint8_t header_length
    uint8_t flags
    uint8_t icmp_type
    uint8_t icmp_code
    uint8_t is_link_broadcast       # or link-layer multicast
    uint8_t is_first_fragment       # 1, or FRAGMENTED_TUNNEL

# A TCP fingerprint is the sum of the sequence and acknowledgement numbers, so it grows by the payload of
# both directions. That of an ICMP error is the two ports of the packet that it quotes.

# Flows

cdef struct SizeStats:
    long long count
    long long sum
    long long sum_of_squares
    int32_t minimum
    int32_t maximum

cdef struct TimeStats:              # 32 bits suffice within a flow's active timeout of 120 seconds
    int32_t count
    int32_t sum
    long long sum_of_squares
    int32_t minimum
    int32_t maximum

ctypedef fused RunningStats:
    SizeStats
    TimeStats

cdef struct FlowStats:              # the accumulators from which the 79 features derive
    long long start
    long long forward_header_bytes
    long long backward_header_bytes
    SizeStats forward_sizes
    SizeStats backward_sizes
    TimeStats iat                   # inter-arrival times
    TimeStats forward_iat
    TimeStats backward_iat
    TimeStats active_times
    TimeStats idle_times
    int32_t last_backward_offset    # this and the next are relative to `start`
    int32_t active_start_offset
    int32_t first_payload_length
    int32_t first_window
    int32_t last_backward_window
    int32_t forward_data_packets    # without the first packet
    int32_t min_forward_header
    uint16_t first_flags
    uint16_t is_reversed            # the flow's source is the destination of its slot's key

cdef struct FlowRecord:
    FlowKey key
    long long export_time
    long long is_request            # it runs from client to server, and carries payload
    FlowStats stats

# Connections. A segment is a TCP packet with payload; a message is a run of segments in one direction.

cdef enum ConnectionEventType:
    ACCEPTED
    FAILED                          # rejected, unanswered or left half-open
    UNSOLICITED_REPLY               # a reply whose request was not seen
    PACKET_BURST                    # packets that no established connection accounts for, or pings
    EMPTY_CONNECTION                # accepted, and then closed with no payload in either direction
    STALL_STARTED
    STALL_CONTINUED
    STALL_ENDED

cdef enum RecordState:
    STATE_UNANSWERED
    STATE_REJECTED                  # by RST or by an ICMP error
    STATE_HALF_OPEN                 # SYN-ACK without the client's ACK
    STATE_MIDSTREAM                 # TCP whose handshake was not seen
    STATE_ESTABLISHED
    STATE_RESET                     # established, and then closed by RST

cdef struct ConnectionEvent:
    # From the host that sent the first packet, or the burst; for an accepted connection, from the client.
    # For ICMP, the source port is the type times 256, plus the code.
    FlowKey key
    long long time
    long long start                 # of the connection
    int32_t packet_count            # from the key's source
    float payload_bytes
    int32_t reply_packet_count
    float reply_bytes
    uint8_t event_type
    uint8_t state                   # a RecordState
    uint8_t saw_syn
    uint8_t stall_percent
    uint8_t is_reply                # a SYN-ACK, an echo reply, or RST as the first packet
    uint8_t is_broadcast            # or multicast
    uint16_t is_unconfirmed         # only silence suggests a failure, and the capture lacks one direction

cdef struct Probe:                  # what the probe tracker knows about one failed connection
    bint is_candidate               # it is small enough for a probe, and is not part of a known flood
    bint is_external                # its source is outside the home networks; valid for a candidate
    bint is_retry                   # its service was tried more often than a scanner would try it
    bint is_port_scan               # set by the port scan detector, for the detectors after it
    float idle_seconds              # since the source last tried this service; 0 for a non-candidate

cdef struct DirectionTotals:
    long long packet_count
    long long payload_bytes

cdef struct DirectionStats:
    float segment_count
    float payload_bytes
    float sum_of_squares
    float first_size
    float last_size
    float max_response_time

cdef struct ConnectionStats:
    long long start
    DirectionStats client
    DirectionStats server
    float duration
    float round_trip_time
    float slow_send_time            # the longest time for which the client sent one message slowly
    uint32_t packet_count
    int32_t last_reply_size         # at most 65,535
    uint16_t message_count
    uint16_t last_request_size      # of whole messages; an exchange is a request and its reply
    uint16_t delayed_reply_number   # the `message_count` at the last reply that the server delayed
    uint16_t delayed_reply_size     # of its first segment
    uint16_t preamble_reply_count   # the replies before the first repeated one
    uint16_t repeated_reply_count   # replies of the same size as one of the last two
    uint16_t varied_request_count   # repeated replies whose requests differed by a few bytes
    uint8_t client_repeated_sizes   # messages that began with the same size as one of the sender's last two
    uint8_t server_repeated_sizes
    uint8_t zero_window_count
    uint8_t server_sent_first
    uint8_t closed_by_client
    uint8_t closed_by_server

cdef struct ConnectionRecord:       # one TCP or UDP connection, from its start to `time`
    FlowKey key                     # from client to server
    long long time
    ConnectionStats stats           # of TCP only
    DirectionTotals client_totals
    DirectionTotals server_totals
    uint32_t record_index           # how many earlier records this connection has
    uint8_t state                   # a RecordState
    uint8_t is_final
    uint16_t has_handshake          # TCP, established by a handshake that was seen

cdef enum ConnectionState:
    UNUSED
    SYN_SENT                        # or, without TCP, the first request
    SYN_RECEIVED
    ESTABLISHED
    CLOSED

cdef struct Connection:
    long long last_packet_time
    DirectionTotals server_totals
    DirectionTotals client_totals
    ConnectionStats stats
    long long last_segment_time
    long long message_start
    long long next_record_time
    float message_bytes
    uint32_t last_fingerprint       # of the last segment, or else of the packet that ended the handshake
    uint32_t one_way_fingerprint    # of the last packet, while one direction is silent
    float burst_bytes
    int32_t record_count
    uint16_t recorded_messages      # `stats.message_count` in the last record
    uint16_t has_uncaptured_payload # the captured direction has acknowledged payload of the other
    uint16_t recent_request_sizes[2]  # of the last complete exchanges, latest first
    uint16_t recent_reply_sizes[2]
    uint16_t recent_sizes[4]        # the first segment of the last messages, latest first
    uint16_t icmp_type_and_code     # of the first packet
    uint8_t state                   # a ConnectionState
    uint8_t record_state            # a RecordState
    uint8_t is_client_reversed      # the client is the destination of its slot's key
    uint8_t is_opened_by_client     # the client sent the first packet
    uint8_t is_broadcast
    uint8_t outcome                 # the event to emit if no further packet arrives
    uint8_t is_outcome_emitted
    uint8_t saw_syn
    uint8_t stall_percent
    uint8_t client_sent_last        # the last segment
    uint8_t server_responded        # with any packet, since the client's last segment
    uint8_t was_last_reversed       # the direction of the last packet, unless the state is ESTABLISHED
    uint8_t burst_packets
    uint8_t fragment_credit         # how many later fragments the first fragments so far account for

# Tables

cdef struct HashEntry:
    FlowKey key
    int32_t bucket
    int32_t next                    # the next slot in that bucket, or in the free list

cdef struct FlowSlot:               # all state of one pair of endpoints, contiguous for cache locality
    HashEntry entry
    Connection connection
    FlowStats flow_stats

cdef struct DecayingCounter:        # the totals cover the events since the last finding
    FlowKey key                     # of the latest event
    Address top_source
    long long first_seen
    long long last_seen
    long long decay_time            # when `value` was last decayed
    long long next_report_time
    long long event_count
    long long packet_count
    double payload_bytes
    long long reply_packet_count
    double reply_bytes
    float value
    float top_source_value
    long long source_count

ctypedef int Int32Ring[32]
ctypedef const uint8_t* BytePointer
ctypedef const uint8_t[::1] ByteView
ctypedef uint8_t[::1] MutableByteView
ctypedef const double[:, :] DoubleMatrix
ctypedef int32_t[::1] Int32View
ctypedef long long[::1] Int64View
ctypedef unsigned long long[:, ::1] WordMatrix
ctypedef float[::1] FloatView
ctypedef float[:, ::1] FloatMatrix
ctypedef ConnectionStats[::1] ConnectionStatsView
ctypedef ConnectionStats[:, ::1] ConnectionStatsMatrix
ctypedef DecayingCounter[::1] DecayingCounterView
ctypedef HashEntry[:] HashEntryView
ctypedef Frame[::1] FrameView
ctypedef FlowKey[::1] FlowKeyView
ctypedef FlowKey[:] StridedFlowKeyView
ctypedef Packet[::1] PacketView
ctypedef FlowSlot[::1] FlowSlotView
ctypedef FlowRecord[::1] FlowRecordView
ctypedef ConnectionEvent[::1] ConnectionEventView
ctypedef ConnectionRecord[::1] ConnectionRecordView


cdef inline bint is_ipv4(const Address* address) noexcept:
    return address.high == 0 and address.low >> 32 == 0xFFFF


cdef inline bint is_same_address(const Address* first, const Address* second) noexcept:
    return first.low == second.low and first.high == second.high


cdef inline void copy_key(const FlowKey* key, FlowKey* copy, bint is_reversed) noexcept:
    # Indexing replaces a branch that the processor would mispredict.
    copy.source = (&key.source)[is_reversed]
    copy.source_port = (&key.source_port)[is_reversed]
    copy.destination = (&key.source)[1 - is_reversed]
    copy.destination_port = (&key.source_port)[1 - is_reversed]
    copy.protocol = key.protocol


cdef inline bint canonicalize_key(const FlowKey* key, FlowKey* canonical_key) noexcept:
    # Write the key that both directions share. Return whether that is the reverse of `key`.
    cdef bint is_reversed = key.source.low > key.destination.low
    if key.source.low == key.destination.low:
        is_reversed = key.source.high > key.destination.high or (
            key.source.high == key.destination.high and key.source_port > key.destination_port
        )
    copy_key(key, canonical_key, is_reversed)
    return is_reversed


cdef inline DirectionTotals* get_totals(Connection* connection, bint of_client) noexcept:
    return &connection.server_totals + of_client


cdef inline bint is_icmp_error(const Packet* packet) noexcept:
    if packet.key.protocol == ICMP:
        return packet.icmp_type in (3, 4, 11, 12)
    return packet.key.protocol == ICMP6 and packet.icmp_type < 128


cdef inline bint is_icmp_request(const Packet* packet) noexcept:
    # Echo, timestamp or address mask.
    if packet.key.protocol == ICMP:
        return packet.icmp_type in (8, 13, 17)
    return packet.key.protocol == ICMP6 and packet.icmp_type == 128


cdef inline bint is_icmp_reply(const Packet* packet) noexcept:
    if packet.key.protocol == ICMP:
        return packet.icmp_type in (0, 14, 18)
    return packet.key.protocol == ICMP6 and packet.icmp_type == 129


cdef inline bint is_multicast_or_broadcast(const Packet* packet) noexcept:
    # A subnet's broadcast address ends in ones, but only the link layer tells it from a host's.
    cdef const Address* destination = &packet.key.destination
    if destination.high:
        return destination.high >> 56 == 0xFF
    if destination.low >> 28 & 15 == 14 or <uint32_t>destination.low == 0xFFFFFFFFu:
        return True
    return packet.is_link_broadcast and destination.low & 3 == 3 and packet.key.protocol != TCP


cdef inline BytePointer get_view_bytes(ByteView data, Py_ssize_t offset, Py_ssize_t size) except NULL:
    # The bounds checks on the first and last byte cover all bytes between them.
    cdef BytePointer last = &data[offset + size - 1]
    return &data[offset]


cdef extern from *:
    # An invalid address is harmless.
    void prefetch "__builtin_prefetch"(const void* address) noexcept


cdef inline void prefetch_range(const void* record, int size) noexcept:
    cdef int offset
    for offset in range(0, size - 8, 64):
        prefetch(<const char*>record + offset)
    prefetch(<const char*>record + size - 1)


cdef inline tuple create_struct_views():
    # Only a cast to a memoryview describes a struct to NumPy, and that cast has no pure Python form.
    cdef char* empty = b""
    return (
        <Frame[:1]><Frame*>empty,
        <FlowKey[:1]><FlowKey*>empty,
        <Packet[:1]><Packet*>empty,
        <FlowStats[:1]><FlowStats*>empty,
        <FlowRecord[:1]><FlowRecord*>empty,
        <ConnectionEvent[:1]><ConnectionEvent*>empty,
        <ConnectionRecord[:1]><ConnectionRecord*>empty,
        <HashEntry[:1]><HashEntry*>empty,
        <FlowSlot[:1]><FlowSlot*>empty,
        <DecayingCounter[:1]><DecayingCounter*>empty,
    )
