"""Port scans: one source fails on many ports of one host, or connects to them and sends nothing."""

import cython
from cython.cimports.flowwarden.detectors.core.decaying_counters import DecayingCounters
from cython.cimports.flowwarden.detectors.core.probe_tracker import ProbeTracker
from cython.cimports.flowwarden.detectors.core.threshold_detector import ThresholdDetector
from cython.cimports.flowwarden.schema.records import STATE_REJECTED, UDP, ConnectionEvent, Probe
from cython.cimports.libc.math import expf

from flowwarden.containers.key_masks import BY_HOST_PAIR
from flowwarden.detectors.core.probe_tracker import SCAN_TIME_CONSTANT_SECONDS
from flowwarden.schema.families import Severity
from flowwarden.schema.signatures import GroupBy, Signature

PORT_SCAN = Signature(
    id_offset=1,
    title="Port scan",
    family="scan",
    severity=Severity.LOW,
    group_by=GroupBy.SOURCE,
    count_label="closed or silent ports probed",
    escalation_count=1000,
    alerts_per_destination=True,
)

ALERT_PORT_COUNT = 20
# From this many failed ports, the source's other failures on that host are attributed to the scan.
SCANNER_PORT_COUNT = cython.declare(cython.float, 4)
# Trying a port again within this time is polling. Later, it counts as much as the last attempt has decayed.
MIN_IDLE_SECONDS = cython.declare(cython.float, 900)
TIME_CONSTANT_SECONDS = cython.declare(cython.float, SCAN_TIME_CONSTANT_SECONDS)
# A public address is probed constantly.
EXTERNAL_WEIGHT = cython.declare(cython.float, 0.5)
# Passive FTP, RPC and peer-to-peer clients try high ports that have just closed.
MIN_HIGH_PORT = cython.declare(cython.int, 10_000)
HIGH_PORT_WEIGHT = cython.declare(cython.float, 0.25)
MIN_TRACEROUTE_PORT = cython.declare(cython.int, 33434)
MAX_TRACEROUTE_PORT = cython.declare(cython.int, 33689)


@cython.final
@cython.cclass
class PortScanDetector(ThresholdDetector):
    signatures = (PORT_SCAN,)
    ports: DecayingCounters

    def __init__(self, table_capacity: int, probes: ProbeTracker) -> None:
        super().__init__(probes)
        self.ports = self.create_counters(
            PORT_SCAN, BY_HOST_PAIR, ALERT_PORT_COUNT, SCAN_TIME_CONSTANT_SECONDS, table_capacity
        )

    @cython.cfunc
    def record_failure(
        self, event: cython.pointer[ConnectionEvent], probe: cython.pointer[Probe]
    ) -> cython.void:
        if not probe.is_candidate:
            return
        if probe.idle_seconds >= MIN_IDLE_SECONDS and (weight := get_port_weight(event)):
            weight *= 1 - expf(-probe.idle_seconds / TIME_CONSTANT_SECONDS)
            self.ports.increment_counter(event, weight * EXTERNAL_WEIGHT if probe.is_external else weight)
        probe.is_port_scan = self.ports.find_counter(event).value >= SCANNER_PORT_COUNT


@cython.cfunc
@cython.exceptval(check=False)
def get_port_weight(event: cython.pointer[ConnectionEvent]) -> cython.float:
    source_port, port = event.key.source_port, event.key.destination_port
    is_udp: cython.bint = event.key.protocol == UDP
    if is_udp and MIN_TRACEROUTE_PORT <= port <= MAX_TRACEROUTE_PORT:
        return 0
    if not event.saw_syn and (source_port < 1024 <= port or (source_port < port and port >= MIN_HIGH_PORT)):
        # Late replies go from one service to many ports of a client. A UDP reply is never empty, and if
        # the client's rejection is captured, its request would have been captured too.
        is_rejected: cython.bint = event.state == STATE_REJECTED and (is_udp or port < MIN_HIGH_PORT)
        if not (is_rejected or (is_udp and not event.payload_bytes)):
            return 0
    return 1 if port < MIN_HIGH_PORT else HIGH_PORT_WEIGHT
