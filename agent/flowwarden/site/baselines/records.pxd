# The C structs of a device's baseline. Their bytes are stored, so a change needs a new `STORED_FORMAT`.
# A `clock` is the number of seconds for which the device was observed. It stops while the sensor is down,
# and no step of the wall clock moves it back.

from libc.stdint cimport uint8_t, uint16_t, uint32_t

cdef enum:
    MAX_EXEMPLARS = 160
    MAX_PEERS = 24
    MAX_SERVICES = 24
    MAX_REPORTS = 8
    MAX_BLOCKED_KEYS = 8
    TRAFFIC_HOURS = 168
    MAX_FINGERPRINTS = 512
    FINGERPRINTS_PER_BUCKET = 4

# Cython cannot compile arrays of one element type from two .pxd files, so these have names of their own.
ctypedef uint8_t Credit
ctypedef uint8_t LabelByte
ctypedef uint16_t Fingerprint
ctypedef uint16_t PackedVolume      # VOLUME_STEPS_PER_DOUBLING times the base-2 logarithm of 1 plus the bytes

cdef struct Baseline:
    double clock
    double current_sent_bytes       # this and the next are of `current_hour`
    double current_received_bytes
    float new_peer_count            # decaying
    float activity                  # a decaying count of the minutes with traffic
    float hour_upload               # learned bytes to outside peers, decaying within an hour
    float peak_upload               # a slowly decaying maximum of `hour_upload`
    uint32_t clock_minute           # when the decaying values were last decayed
    uint32_t current_hour           # in wall time
    uint32_t latest_hour            # of the hourly traffic; later than `current_hour` if the clock was set back
    uint32_t known_peer_count       # outside peers, ever
    uint16_t exemplar_count
    uint8_t exemplar_hand           # this and the next two are where the search for a replacement resumes
    uint8_t peer_hand
    uint32_t service_hand
    uint32_t named_peer_count       # of `known_peer_count`, those that DNS had named
    uint32_t peer_keys[MAX_PEERS]   # of the rows in `peers`; 0 marks a free row
    uint32_t service_keys[MAX_SERVICES]
    uint32_t service_counts[MAX_SERVICES]
    Credit service_credits[MAX_SERVICES]
    Credit peer_credits[MAX_PEERS]
    Credit exemplar_credits[MAX_EXEMPLARS]
    Fingerprint fingerprints[MAX_FINGERPRINTS]  # the known peers, latest first
    PackedVolume hourly_sent[TRAFFIC_HOURS]
    PackedVolume hourly_received[TRAFFIC_HOURS]

cdef struct Peer:
    double sent_bytes
    double received_bytes
    uint32_t connection_count
    uint32_t last_seen_seconds      # wall time
    uint32_t first_routine_clock    # routine traffic is answered, and is like the exemplars
    uint32_t last_routine_clock
    uint32_t last_disruption_clock  # a failed attempt, the end of a long connection, or the end of a silence
    uint16_t max_gap_seconds        # a decaying maximum of the time between routine records
    uint8_t is_known
    uint8_t has_name
    LabelByte label[32]             # the latest `Address`, until a profile is built and DNS has named it

cdef struct Report:                 # a peer that has an open incident
    uint32_t peer_key               # 0 marks a free row
    uint32_t group_key              # the `peer_key` that opened the incident
    uint32_t first_clock
    uint32_t last_clock
    uint16_t signature_offset
    uint16_t is_named

cdef struct BaselineState:          # what is not stored
    long long serial                # unique to this baseline; 0 marks a free slot
    long long last_seen_us          # sensor time, as are the next two
    long long last_upset_us         # a usual peer failed, or a deviation began
    long long changed_us            # the first change since the profile was taken, or 0
    float tokens[2]                 # for comparisons with the exemplars: of known peers, and of new ones
    uint32_t blocked_keys[MAX_BLOCKED_KEYS]  # the peers and services in other detectors' open incidents
    uint32_t blocked_count          # above MAX_BLOCKED_KEYS, everything is blocked
    uint32_t taken_hour             # the `current_hour` when the profile was last taken
    uint16_t last_exemplar          # the latest match, where the next search starts
    uint16_t has_reports

ctypedef Baseline[::1] BaselineView
ctypedef BaselineState[::1] BaselineStateView
ctypedef Peer[:, ::1] PeerMatrix
ctypedef Report[:, ::1] ReportMatrix
ctypedef uint8_t[:, :, ::1] ExemplarTensor


cdef inline tuple create_baseline_views():
    cdef char* empty = b""
    return (
        <Baseline[:1]><Baseline*>empty,
        <BaselineState[:1]><BaselineState*>empty,
        <Peer[:1]><Peer*>empty,
        <Report[:1]><Report*>empty,
    )
