"""The base class of the detectors of rogue routers and DHCP servers."""

from typing import Any

import cython
from cython.cimports.flowwarden.detectors.lan.base import LanDetector
from cython.cimports.flowwarden.schema.protocol_events import NeighborEvent

from flowwarden.detectors.lan.authorities import Authority, AuthorityTable
from flowwarden.schema.events import EventBatch
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Endpoints, Evidence, Finding


@cython.cclass
class AuthorityDetector(LanDetector):
    """Subclasses pass each offer through `throttle`, because `authorities` is not compiled."""

    def __init__(self, table_capacity: int, probes: Any) -> None:
        super().__init__(table_capacity)
        self.authorities, self.throttle = AuthorityTable(self.store_state), self.create_throttle()
        self.tables.append(self.authorities)

    def restore_state(self, state: bytes) -> None:
        self.authorities.restore_state(state)

    def process_batch(self, batch: EventBatch) -> list[Finding]:
        findings: list[Finding] = LanDetector.process_batch(self, batch)
        self.authorities.advance_time(batch.watermark_us)
        return findings

    @cython.cfunc
    def process_neighbor(self, event: cython.pointer[NeighborEvent]) -> cython.void:
        self.roles.refresh_activity(event.source_mac, event.time)

    def report_authority(
        self, authority: Authority, endpoints: Endpoints, summary: str, severity: Severity, now_us: int
    ) -> None:
        if not self.authorities.admit_report(authority, now_us):
            return
        trusted_count = len(self.authorities.list_trusted(authority.vlan_id))
        self.add_finding(
            Finding(
                signature=self.signatures[0],
                endpoints=endpoints,
                first_seen_us=min(self.throttle.first_time, now_us),
                last_seen_us=now_us,
                event_count=self.throttle.event_count,
                packet_count=self.throttle.event_count,
                payload_bytes=0,
                evidence=(Evidence("others that are known on this link", trusted_count),),
                summary=summary,
                source_mac=authority.mac,
                severity=severity,
                group_key=authority.group_key,
            )
        )
