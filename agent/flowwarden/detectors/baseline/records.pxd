# The C structs of the baseline detector. Times that end in `_us` are sensor times.

from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t

from flowwarden.models.connection_features cimport CONNECTION_INPUT_COUNT
from flowwarden.schema.records cimport ConnectionRecord, FlowKey

cdef enum:
    SAMPLE_BYTES = 80               # the inputs of 8 records

ctypedef uint8_t PackedInput        # see site/baselines/records.pxd for why it has a name

cdef struct Totals:                 # "sent" is from the client
    long long sent_packets
    long long received_packets
    long long sent_bytes
    long long received_bytes

cdef struct OpenConnection:         # the totals in a connection's previous record
    unsigned long long tag
    Totals totals

cdef struct Observation:            # one connection record, with a local device as its client
    const ConnectionRecord* record
    Totals increment                # since the connection's previous record
    long long activity_us           # when it last certainly exchanged data, or 0 if it did not since then
    int32_t slot                    # of the device's baseline
    uint32_t peer_key
    uint32_t service_key
    float distance                  # to the nearest exemplar; negative if it was not compared
    bint is_first                   # of its connection
    bint is_answered
    bint is_comparable              # with the exemplars
    bint is_local                   # this and the next describe the peer
    bint is_named
    bint is_infrastructure          # DNS, DHCP or NTP
    PackedInput inputs[CONNECTION_INPUT_COUNT]

cdef struct Deviation:              # a device's traffic with a new peer, or its unusual traffic with a known one
    FlowKey key                     # of the latest record
    Totals totals                   # since the last finding, as is `event_count`
    long long event_count
    long long serial                # of the baseline; 0 marks an inactive slot
    long long created_us
    long long first_us              # from here on, all is reset when the evidence starts anew
    long long last_record_us
    long long last_activity_us
    long long last_contact_us       # a contact is a run of connections that start within seconds
    double first_clock
    double sent_bytes
    double received_bytes
    float recent_sent_bytes         # this and the next two decay
    float recent_received_bytes
    float unusual_weight
    float interval_seconds          # the mean time between the contacts of the steady run
    float steady_seconds            # the length of that run
    float heartbeat_seconds         # between equal messages within one connection, or 0
    float max_open_seconds          # of the unusual connections
    float max_dialogue_seconds      # of those with many messages and pauses, without the longest pause
    float max_distance
    uint32_t steady_count           # intervals
    int32_t steady_credit
    uint32_t connection_count
    uint32_t contact_count
    uint32_t answered_count         # this and the next two count records
    uint32_t unusual_count
    uint32_t familiar_count
    uint8_t has_new_service
    uint8_t is_reported
    uint8_t sample_count            # from here on, nothing is reset
    int32_t slot
    uint32_t peer_key
    uint8_t is_new_peer
    uint8_t is_local
    uint8_t is_named
    uint8_t is_infrastructure
    uint8_t had_varied_peers        # when the deviation was created
    uint8_t is_held                 # it gets no finding, and is never learned
    PackedInput worst_inputs[CONNECTION_INPUT_COUNT]  # of the record that gave `max_distance`
    PackedInput samples[SAMPLE_BYTES]  # the exemplars to learn if it is accepted

ctypedef Deviation[::1] DeviationView
ctypedef OpenConnection[::1] OpenConnectionView
ctypedef long long[:, ::1] BindingMatrix


cdef inline tuple create_detector_views():
    cdef char* empty = b""
    return <Deviation[:1]><Deviation*>empty, <OpenConnection[:1]><OpenConnection*>empty
