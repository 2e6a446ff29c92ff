"""ARP and neighbour discovery spoofing: a MAC keeps claiming an address that is not its own."""

from ipaddress import IPv4Address, IPv6Address
from typing import Any

import cython
import msgspec
from cython.cimports.flowwarden.detectors.lan.base import LanDetector, convert_address
from cython.cimports.flowwarden.detectors.lan.claim_records import (
    ANNOUNCEMENT,
    CLAIM_TIMEOUT_US,
    MAX_PUSH_GAP_US,
    MAX_RAPID_PUSH_GAP_US,
    UNSOLICITED_REPLY,
)
from cython.cimports.flowwarden.detectors.lan.claims import ClaimTracker
from cython.cimports.flowwarden.detectors.lan.record_table import create_key
from cython.cimports.flowwarden.detectors.lan.records import (
    DHCP_ACK,
    MINUTE_US,
    are_adjacent_macs,
    get_claimed_address,
    get_streak,
    is_arp,
    is_conventional_router,
    is_recent,
    is_unspecified,
    is_valid,
    is_virtual_mac,
)
from cython.cimports.flowwarden.detectors.lan.throttle import Throttle
from cython.cimports.flowwarden.schema.protocol_events import (
    ARP_REPLY,
    NEIGHBOR_SOLICITATION,
    AddressEvent,
    DhcpEvent,
    Mac,
    NeighborEvent,
    RouterEvent,
)
from cython.cimports.flowwarden.schema.records import SECOND_US, Address, is_same_address

from flowwarden.common.addresses import IPAddress, format_mac, split_address
from flowwarden.detectors.lan.claims import MAX_GATEWAYS
from flowwarden.detectors.lan.signatures import ARP_SPOOFING, NEIGHBOR_SPOOFING
from flowwarden.schema.families import Severity
from flowwarden.schema.findings import Endpoints, Evidence, Finding
from flowwarden.schema.protocols import ARP, ICMP6

MIN_CROSSINGS = cython.declare(cython.int, 2)
MIN_CONTESTS = cython.declare(cython.int, 3)
MIN_REPLIES = cython.declare(cython.int, 3)
# A failover or a sleep proxy announces an address up to 5 times in a row.
MIN_PUSHES = cython.declare(cython.int, 6)
MIN_UNCONTESTED_PUSHES = cython.declare(cython.int, 10)
MAX_RACE_DELAY_US = cython.declare(cython.longlong, SECOND_US // 4)
RIVAL_TIMEOUT_US = cython.declare(cython.longlong, 30 * MINUTE_US)

_BOTH_ENDS = "{mac} tells {target} that it is {address}, and tells {address} that it is {target}."
_CONTESTED = "{mac} now claims {role}{address}, which {rival} still answers for."
_DISPLACED = "{mac} now claims {role}{address}, which belongs to {rival}."
_UNSOLICITED = "{mac} keeps telling {recipient} that it has {role}{address}, although nobody asked."
_ROTATING = "{mac} is one of many new MACs that claim {role}{address}, which belongs to {rival}."


@cython.final
@cython.cclass
class NeighborSpoofingDetector(LanDetector):
    signatures = (ARP_SPOOFING, NEIGHBOR_SPOOFING)
    name = "neighbor_spoofing"
    tracker: ClaimTracker
    throttle: Throttle
    gateway_macs: dict[tuple[int, int, int], int]
    """By VLAN and the two words of the address, oldest first."""

    def __init__(self, table_capacity: int, probes: Any) -> None:
        super().__init__(table_capacity)
        self.tracker = ClaimTracker(self, table_capacity, self.store_gateway)
        self.throttle, self.gateway_macs = self.create_throttle(), {}

    def restore_state(self, state: bytes) -> None:
        for vlan_id, high, low, mac in msgspec.msgpack.decode(state, type=list[tuple[int, int, int, int]]):
            address = Address(high=high, low=low)
            self.tracker.store_gateway(cython.address(address), vlan_id, mac, 0)
            self.gateway_macs[vlan_id, high, low] = mac

    def store_gateway(self, vlan_id: int, address: IPAddress, mac: int) -> None:
        self.gateway_macs[vlan_id, *split_address(address)] = mac
        if len(self.gateway_macs) > MAX_GATEWAYS:
            del self.gateway_macs[next(iter(self.gateway_macs))]
        self.store_state(msgspec.msgpack.encode([(*key, value) for key, value in self.gateway_macs.items()]))

    @cython.cfunc
    def process_address(self, event: cython.pointer[AddressEvent]) -> cython.void:
        self.roles.record_source(event)
        self.tracker.record_source(event)

    @cython.cfunc
    def process_router(self, event: cython.pointer[RouterEvent]) -> cython.void:
        if event.router_lifetime and event.hop_limit == 255:
            self.tracker.get_binding(
                cython.address(event.source), event.vlan_id, event.time
            ).is_gateway = True

    @cython.cfunc
    def process_dhcp(self, event: cython.pointer[DhcpEvent]) -> cython.void:
        if event.ip_version != 4 or event.message_type != DHCP_ACK:
            return
        router = cython.address(event.router)
        if not is_unspecified(router):
            binding = self.tracker.get_binding(router, event.vlan_id, event.time)
            binding.is_gateway = True
            is_from_router = event.source_mac and is_same_address(router, cython.address(event.source))
            if is_from_router and binding.owner in (0, event.source_mac):
                binding.owner, binding.is_established = event.source_mac, True
        if event.client_mac and not is_unspecified(cython.address(event.client_address)):
            self.tracker.record_lease(event)

    @cython.cfunc
    def process_neighbor(self, event: cython.pointer[NeighborEvent]) -> cython.void:
        if is_valid(event) and self.tracker.record_message(event) and (template := self.match_rules(event)):
            self.tracker.claim.report_time = event.time
            self.report_claim(event, template)

    @cython.cfunc
    def match_rules(self, event: cython.pointer[NeighborEvent]) -> str | None:
        """Return the template of the summary if the tracker's latest claim is forged."""
        tracker, now = self.tracker, event.time
        binding, claim = tracker.binding, tracker.claim
        if claim.crossings.last_time == now and claim.crossings.count >= MIN_CROSSINGS:
            return _BOTH_ENDS
        is_owner = binding.owner == event.claimed_mac
        if is_owner and binding.is_established:
            return None
        if binding.newcomers.last_time == now and binding.newcomers.count >= MIN_UNCONTESTED_PUSHES:
            return _ROTATING
        if is_recent(tracker.rival.last_active, now, RIVAL_TIMEOUT_US) or (
            binding.is_stored and not is_owner
        ):
            if not self.displaces_rival(event):
                return None
            return (
                _CONTESTED
                if get_streak(cython.address(claim.contests), now, CLAIM_TIMEOUT_US)
                else _DISPLACED
            )
        return _UNSOLICITED if self.pushes_unused_address(event) else None

    @cython.cfunc
    def displaces_rival(self, event: cython.pointer[NeighborEvent]) -> cython.bint:
        tracker, mac, now = self.tracker, event.claimed_mac, event.time
        binding, claim, rival = tracker.binding, tracker.claim, cython.address(tracker.rival)
        contest_count = get_streak(cython.address(claim.contests), now, CLAIM_TIMEOUT_US)
        reply_count = get_streak(cython.address(claim.replies), now, CLAIM_TIMEOUT_US)
        push_count = get_streak(cython.address(claim.pushes), now, MAX_PUSH_GAP_US)
        if not (contest_count or reply_count or push_count):
            return False
        if is_recent(rival.report_time, now, RIVAL_TIMEOUT_US) and not claim.report_time:
            return False  # it defends its address
        is_owner = binding.owner == mac
        if is_owner and claim.is_used:
            return False
        has_other_address = tracker.find_other_address(mac, get_claimed_address(event), now) != cython.NULL
        is_impostor = has_other_address or has_forged_source(event)
        is_gateway = self.may_be_gateway(event)
        is_adjacent = are_adjacent_macs(mac, tracker.rival_mac)
        # Each port of a bond has no address of its own, and assigns peers to itself by unsolicited replies.
        if not is_impostor and (is_adjacent or is_recent(rival.replies.last_time, now, CLAIM_TIMEOUT_US)):
            return False

        if reply_count >= MIN_REPLIES:
            if not claim.is_used and (contest_count or is_impostor or self.sees_requests(event)):
                return True
            if contest_count and (is_impostor or is_gateway):
                return True
        if push_count >= MIN_PUSHES and contest_count and (is_impostor or not is_owner):
            # The owner's defence against a spoofer that was seen first is no more frequent than the attack.
            is_defence = not (is_impostor or binding.is_established) and get_streak(
                cython.address(rival.pushes), now, MAX_PUSH_GAP_US
            )
            is_rapid = (
                get_streak(cython.address(claim.rapid_pushes), now, MAX_RAPID_PUSH_GAP_US) >= MIN_PUSHES
            )
            if not is_defence and (is_impostor or is_gateway or is_rapid):
                return True
        if push_count >= MIN_UNCONTESTED_PUSHES and is_gateway and not (is_owner or claim.is_used):
            return True
        # Only answers and requests remain. Proxies, and IPv4 hosts with two ports, send those too.
        is_second_answer = not claim.is_used and now - rival.last_time < MAX_RACE_DELAY_US
        return bool(
            contest_count >= MIN_CONTESTS
            and (has_other_address or is_second_answer)
            and (is_gateway or not (is_arp(event) or claim.is_used))
            and (rival.is_used or binding.is_established)
            and not (is_adjacent or is_virtual_mac(tracker.rival_mac) or is_virtual_mac(mac))
        )

    @cython.cfunc
    def pushes_unused_address(self, event: cython.pointer[NeighborEvent]) -> cython.bint:
        """With no owner in sight, only the pace separates poisoning from the keep-alives of Wi-Fi chips."""
        tracker, claim = self.tracker, self.tracker.claim
        if claim.is_used or claim.pushes.count < MIN_PUSHES:
            return False
        has_other_address = is_arp(event) and (
            tracker.find_other_address(event.claimed_mac, get_claimed_address(event), event.time)
            != cython.NULL
        )
        is_rapid = claim.rapid_pushes.count >= MIN_UNCONTESTED_PUSHES
        if tracker.delivery == ANNOUNCEMENT and event.message_type == ARP_REPLY:
            return bool(is_rapid and has_other_address and self.may_be_gateway(event))
        if tracker.delivery != UNSOLICITED_REPLY or claim.replies.count < MIN_PUSHES:
            return False
        if not is_arp(event):  # multicast filtering may have hidden a solicitation
            return bool(is_rapid and not event.is_solicited)
        return bool(has_other_address or has_forged_source(event) or (is_rapid and self.sees_requests(event)))

    @cython.cfunc
    def may_be_gateway(self, event: cython.pointer[NeighborEvent]) -> cython.bint:
        return bool(self.tracker.binding.is_gateway or is_conventional_router(get_claimed_address(event)))

    @cython.cfunc
    def sees_requests(self, event: cython.pointer[NeighborEvent]) -> cython.bint:
        """In a capture without requests, every reply looks unsolicited."""
        return bool(is_recent(self.tracker.last_request_times[is_arp(event)], event.time, RIVAL_TIMEOUT_US))

    @cython.cfunc
    def report_claim(self, event: cython.pointer[NeighborEvent], template: str) -> cython.void:
        tracker, now, address = self.tracker, event.time, get_claimed_address(event)
        is_gateway = tracker.binding.is_gateway
        is_severe: cython.bint = self.may_be_gateway(event) or template is _BOTH_ENDS
        attacker_mac: Mac = event.source_mac or event.claimed_mac
        if template is _ROTATING and event.source_mac == event.claimed_mac:
            attacker_mac = 0
        key = create_key(cython.NULL, cython.NULL, attacker_mac, is_arp(event) << 1 | is_severe)
        if not self.throttle.admit_event(key, event.time):
            return
        has_victim = is_arp(event) and tracker.delivery != ANNOUNCEMENT
        destination = convert_address(cython.address(event.target) if has_victim else address)
        summary = template.format(
            mac=format_mac(event.claimed_mac),
            address=convert_address(address),
            role="the gateway's address " if is_gateway else "",
            rival=format_mac(tracker.rival_mac),
            target=destination,
            recipient=destination if has_victim else "hosts",
        )
        if has_forged_source(event):
            summary += f" The frames come from {format_mac(event.source_mac)}."
        if own_address := tracker.find_other_address(attacker_mac, address, now):
            source = convert_address(own_address)
        else:
            source = IPv4Address(0) if is_arp(event) else IPv6Address(0)
        icmp_type = 135 if event.message_type == NEIGHBOR_SOLICITATION else 136
        claim = tracker.claim
        self.add_finding(
            Finding(
                signature=ARP_SPOOFING if is_arp(event) else NEIGHBOR_SPOOFING,
                endpoints=Endpoints(source, destination, 0, 0, ARP)
                if is_arp(event)
                else Endpoints(source, destination, icmp_type << 8, 0, ICMP6),
                first_seen_us=self.throttle.first_time,
                last_seen_us=now,
                event_count=self.throttle.event_count,
                packet_count=self.throttle.event_count,
                payload_bytes=0,
                evidence=(
                    Evidence("time since its first claim", round((now - claim.first_time) / 1e6, 1), "s"),
                    Evidence("unsolicited claims in a row", max(claim.pushes.count, claim.replies.count)),
                    Evidence("times that the owner was active between them", claim.contests.count),
                ),
                summary=summary,
                source_mac=event.claimed_mac,
                severity=Severity.HIGH if is_severe else Severity.MEDIUM,
                group_key=format_mac(attacker_mac),
            )
        )


@cython.cfunc
@cython.exceptval(check=False)
def has_forged_source(event: cython.pointer[NeighborEvent]) -> cython.bint:
    """A redundant router names its virtual MAC in frames from its real one."""
    is_different = event.source_mac != event.claimed_mac and event.destination_mac
    return bool(is_different and not is_virtual_mac(event.claimed_mac))
