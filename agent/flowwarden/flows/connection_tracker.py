"""The state machine of each connection. It emits events as they happen, before any flow ends."""

import cython
from cython.cimports.flowwarden.containers.hash_index import HashIndex
from cython.cimports.flowwarden.containers.timer_queues import TimerQueues
from cython.cimports.flowwarden.flows.batch_buffer import BatchBuffer
from cython.cimports.flowwarden.flows.connection_stats import get_stall_percent, update_connection_stats
from cython.cimports.flowwarden.flows.related_traffic import RelatedTraffic
from cython.cimports.flowwarden.schema.records import (
    ACCEPTED,
    ACK,
    CLOSED,
    EMPTY_CONNECTION,
    ESTABLISHED,
    FAILED,
    FIN,
    ICMP,
    ICMP6,
    LATER_FRAGMENT,
    PACKET_BURST,
    RST,
    SECOND_US,
    STALL_CONTINUED,
    STALL_ENDED,
    STALL_STARTED,
    STATE_ESTABLISHED,
    STATE_HALF_OPEN,
    STATE_MIDSTREAM,
    STATE_REJECTED,
    STATE_RESET,
    STATE_UNANSWERED,
    SYN,
    SYN_RECEIVED,
    SYN_SENT,
    TCP,
    UDP,
    UNSOLICITED_REPLY,
    UNUSED,
    Connection,
    FlowSlotView,
    Packet,
    get_totals,
    is_icmp_error,
    is_icmp_reply,
    is_icmp_request,
    is_multicast_or_broadcast,
    prefetch_range,
)
from cython.cimports.libc.string import memset

RESPONSE_TIMEOUT_US = cython.declare(cython.longlong, 2 * SECOND_US)
STALL_CHECK_INTERVAL_US = cython.declare(cython.longlong, 5 * SECOND_US)
IDLE_TIMEOUT_US = cython.declare(cython.longlong, 150 * SECOND_US)  # stall checks pause until the next packet
# An open connection emits a record at the first of these two limits. The interval doubles up to 4 times.
RECORD_INTERVAL_US = cython.declare(cython.longlong, 30 * SECOND_US)
RECORD_MESSAGE_COUNT = cython.declare(cython.int, 64)
BURST_PACKET_COUNT = cython.declare(cython.int, 32)
# From one packet of a real TCP stream to the next, the fingerprint grows by less than this.
MAX_PROGRESS_BYTES = cython.declare(cython.uint, 2**24)

# A TCP connection that progresses for this many packets without a reply proves an uncaptured direction.
ONE_WAY_PACKET_COUNT = cython.declare(cython.int, 4)
# Each such connection adds 1 to a score, and each connection with both directions subtracts 2.
MIN_ONE_WAY_SCORE = cython.declare(cython.int, 3)
MAX_ONE_WAY_SCORE = cython.declare(cython.int, 32)

PENDING_QUEUE = cython.declare(cython.int, 1)  # no response yet
STALL_CHECK_QUEUE = cython.declare(cython.int, 2)
CLOSED_QUEUE = cython.declare(cython.int, 3)  # failed or closed


@cython.final
@cython.cclass
class ConnectionTracker:
    """Shares the flow table's slots, whose connections are zero while they are unused."""

    def __init__(self, slots: FlowSlotView, index: HashIndex, output: BatchBuffer) -> None:
        self.slots, self.queues, self.output = slots, TimerQueues(len(slots) - 1), output
        self.related, self.one_way_score = RelatedTraffic(slots, index), 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def track_packet(
        self, slot: cython.int, packet: cython.pointer[Packet], is_reversed: cython.bint
    ) -> cython.int:
        connection = cython.address(self.slots[slot].connection)
        is_tcp: cython.bint = packet.key.protocol == TCP
        if packet.is_first_fragment and packet.key.protocol != LATER_FRAGMENT:
            self.related.record_first_fragment(packet)
        if not is_tcp and is_stateless(packet):
            self.track_stateless(slot, packet, is_reversed)
            return 0
        idle_time: cython.longlong = packet.time - connection.last_packet_time
        if connection.state == UNUSED or (connection.state == CLOSED and is_new_syn(connection, packet)):
            self.open_connection(slot, packet, is_reversed)
            return 0
        is_from_client: cython.bint = is_reversed == connection.is_client_reversed
        count_packet(connection, packet, is_from_client)
        if connection.state < ESTABLISHED:
            self.track_handshake(slot, packet, is_reversed)
        elif connection.state == CLOSED:
            self.track_closed(slot, packet, is_reversed)
        elif is_tcp and not get_totals(connection, 1 - is_from_client).packet_count:
            self.track_one_way(slot, packet, is_reversed)
        elif not is_tcp and is_icmp_request(packet):
            self.count_burst_packet(slot, packet)
        if connection.state == CLOSED:
            return 0
        if is_tcp and connection.state == ESTABLISHED:
            if idle_time > IDLE_TIMEOUT_US:
                self.queues.schedule_slot(STALL_CHECK_QUEUE, slot, packet.time + STALL_CHECK_INTERVAL_US)
            update_connection_stats(connection, packet, is_from_client)
            if packet.flags & (FIN | RST):
                self.finish_connection(slot, packet)
                return 0
        new_message_count: cython.int = connection.stats.message_count - connection.recorded_messages
        if packet.time >= connection.next_record_time or new_message_count >= RECORD_MESSAGE_COUNT:
            self.emit_record(slot, packet.time, False)
        return 0

    @cython.cfunc
    def expire_timers(self, now: cython.longlong) -> cython.void:
        """Returns early if the output is full. The next call continues."""
        while not self.output.is_full and (slot := self.queues.get_first_expired(PENDING_QUEUE, now)):
            self.emit_outcome(slot, self.queues.deadlines[slot])
            self.queues.push_slot(CLOSED_QUEUE, slot)
        while not self.output.is_full and (slot := self.queues.get_first_expired(STALL_CHECK_QUEUE, now)):
            connection, deadline = cython.address(self.slots[slot].connection), self.queues.deadlines[slot]
            upcoming_slot = self.queues.peek_ahead(STALL_CHECK_QUEUE, 8)
            prefetch_range(cython.address(self.slots[upcoming_slot].connection), cython.sizeof(Connection))
            self.check_stall(slot, deadline)
            if not connection.record_count and deadline >= connection.next_record_time:
                self.emit_record(slot, deadline, False)
            if deadline - connection.last_packet_time <= IDLE_TIMEOUT_US:
                self.queues.schedule_slot(STALL_CHECK_QUEUE, slot, deadline + STALL_CHECK_INTERVAL_US)
            else:
                self.queues.remove_slot(slot)

    @cython.cfunc
    def release_slot(self, slot: cython.int, now: cython.longlong) -> cython.void:
        connection = cython.address(self.slots[slot].connection)
        if connection.state not in (UNUSED, CLOSED):
            self.close_connection(slot, now)
        memset(connection, 0, cython.sizeof(Connection))
        self.queues.remove_slot(slot)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def get_eviction_candidate(self) -> cython.int:
        """Pending attempts keep an eighth of the table, or all would be evicted before their response."""
        slot: cython.int = self.queues.get_first(CLOSED_QUEUE)
        if not slot and self.queues.lengths[PENDING_QUEUE] > len(self.slots) // 8:
            slot = self.queues.get_first(PENDING_QUEUE)
        return slot

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_one_way(self) -> cython.bint:
        return self.one_way_score >= MIN_ONE_WAY_SCORE

    @cython.cfunc
    def open_connection(
        self, slot: cython.int, packet: cython.pointer[Packet], is_reversed: cython.bint
    ) -> cython.void:
        connection = cython.address(self.slots[slot].connection)
        if connection.state != UNUSED:
            memset(connection, 0, cython.sizeof(Connection))
        is_tcp: cython.bint = packet.key.protocol == TCP
        is_from_client: cython.bint = is_sent_by_client(packet)
        connection.is_client_reversed = is_reversed == is_from_client
        connection.is_opened_by_client, connection.was_last_reversed = is_from_client, is_reversed
        connection.saw_syn, connection.is_broadcast = is_syn(packet), is_multicast_or_broadcast(packet)
        connection.state, connection.one_way_fingerprint = SYN_SENT, packet.fingerprint
        connection.outcome = UNSOLICITED_REPLY if is_reply(packet) or packet.flags & RST else FAILED
        connection.stats.start = connection.last_segment_time = packet.time
        connection.next_record_time = packet.time + RECORD_INTERVAL_US
        count_packet(connection, packet, is_from_client)
        self.queues.schedule_slot(PENDING_QUEUE, slot, packet.time + RESPONSE_TIMEOUT_US)
        if is_tcp and is_reply(packet):
            connection.state, connection.record_state = SYN_RECEIVED, STATE_HALF_OPEN
        elif is_tcp and not connection.saw_syn:
            connection.record_state = STATE_MIDSTREAM
            update_connection_stats(connection, packet, is_from_client)
        elif packet.key.protocol == UDP:
            connection.is_outcome_emitted = self.related.match_udp_reply(packet, connection.is_broadcast)
        elif packet.key.protocol in (ICMP, ICMP6):
            connection.icmp_type_and_code = packet.icmp_type << 8 | packet.icmp_code

    @cython.cfunc
    def track_handshake(
        self, slot: cython.int, packet: cython.pointer[Packet], is_reversed: cython.bint
    ) -> cython.void:
        connection = cython.address(self.slots[slot].connection)
        is_from_client: cython.bint = is_reversed == connection.is_client_reversed
        is_from_opener: cython.bint = is_from_client == connection.is_opened_by_client
        has_handshake: cython.bint = connection.saw_syn or connection.state == SYN_RECEIVED
        if is_from_opener and (packet.key.protocol != TCP or packet.flags & SYN):
            self.count_burst_packet(slot, packet)
        elif is_syn(packet) and not connection.saw_syn:
            self.track_late_syn(slot, packet, is_reversed)
        elif packet.flags & SYN and has_handshake:
            connection.state, connection.record_state = SYN_RECEIVED, STATE_HALF_OPEN
        elif is_from_opener and not has_handshake:
            self.track_one_way(slot, packet, is_reversed)
        elif packet.flags & RST:
            if not is_from_client or not has_handshake:
                self.reject_connection(slot, packet.time)
            elif packet.flags & ACK and connection.state == SYN_RECEIVED and connection.saw_syn:
                self.accept_connection(slot, packet)  # a health check, which acknowledges and resets at once
            else:
                self.close_connection(slot, packet.time)
        elif packet.flags & ACK or not is_from_opener:
            # After SYN or SYN-ACK, either side's ACK suffices, so one captured direction is enough.
            self.accept_connection(slot, packet)
        connection.was_last_reversed = is_reversed

    @cython.cfunc
    def track_late_syn(
        self, slot: cython.int, packet: cython.pointer[Packet], is_reversed: cython.bint
    ) -> cython.void:
        """A tap with one port for each direction may deliver the response before its SYN."""
        connection = cython.address(self.slots[slot].connection)
        was_reset: cython.bint = connection.state == SYN_SENT and connection.outcome == UNSOLICITED_REPLY
        if is_reversed != connection.is_client_reversed:
            server_totals = connection.client_totals
            connection.client_totals = connection.server_totals
            connection.server_totals = server_totals
        connection.is_client_reversed, connection.outcome = is_reversed, FAILED
        connection.is_opened_by_client = connection.saw_syn = True
        if was_reset:
            self.reject_connection(slot, packet.time)

    @cython.cfunc
    def track_one_way(
        self, slot: cython.int, packet: cython.pointer[Packet], is_reversed: cython.bint
    ) -> cython.void:
        """Without replies, TCP that progresses is one direction of a connection, and the rest is a burst."""
        connection = cython.address(self.slots[slot].connection)
        progress: cython.uint = packet.fingerprint - connection.one_way_fingerprint
        connection.one_way_fingerprint = packet.fingerprint
        if packet.flags & RST or not 0 < progress < MAX_PROGRESS_BYTES:
            self.count_burst_packet(slot, packet)
        else:
            connection.burst_packets = max(connection.burst_packets - 1, 0)
            # The client's own bytes explain the progress of a connection whose server sends nothing.
            expected: cython.uint = connection.last_fingerprint + cython.cast(
                cython.uint, connection.stats.client.last_size
            )
            connection.has_uncaptured_payload |= packet.fingerprint != expected
            connection.server_responded = not connection.has_uncaptured_payload  # with a bare ACK
        packet_count = connection.server_totals.packet_count + connection.client_totals.packet_count
        if packet_count == ONE_WAY_PACKET_COUNT and connection.burst_packets < ONE_WAY_PACKET_COUNT - 1:
            self.one_way_score = min(self.one_way_score + 1, MAX_ONE_WAY_SCORE)
            if connection.state < ESTABLISHED:
                self.accept_connection(slot, packet)

    @cython.cfunc
    def track_closed(
        self, slot: cython.int, packet: cython.pointer[Packet], is_reversed: cython.bint
    ) -> cython.void:
        """A host answers each unwanted packet with one RST, so only consecutive RSTs are a burst."""
        connection = cython.address(self.slots[slot].connection)
        if packet.flags & RST:
            if is_reversed == connection.was_last_reversed:
                self.count_burst_packet(slot, packet)
        elif connection.outcome != ACCEPTED:
            is_from_client: cython.bint = is_reversed == connection.is_client_reversed
            if is_from_client == connection.is_opened_by_client:
                self.count_burst_packet(slot, packet)
        connection.was_last_reversed = is_reversed

    @cython.cfunc
    def track_stateless(
        self, slot: cython.int, packet: cython.pointer[Packet], is_reversed: cython.bint
    ) -> cython.void:
        connection = cython.address(self.slots[slot].connection)
        if packet.key.protocol == LATER_FRAGMENT and self.related.match_later_fragment(connection):
            return
        if is_icmp_error(packet) and self.related.match_icmp_error(packet):
            return
        if connection.last_packet_time:
            self.count_burst_packet(slot, packet)
        else:  # each source of a spoofed flood sends only one packet
            connection.last_packet_time = packet.time
            self.emit_burst(slot, packet, 1, 0)
            self.queues.push_slot(CLOSED_QUEUE, slot)

    @cython.cfunc
    def accept_connection(self, slot: cython.int, packet: cython.pointer[Packet]) -> cython.void:
        connection = cython.address(self.slots[slot].connection)
        is_tcp: cython.bint = packet.key.protocol == TCP
        connection.saw_syn |= connection.state == SYN_RECEIVED
        connection.record_state = STATE_MIDSTREAM if is_tcp and not connection.saw_syn else STATE_ESTABLISHED
        connection.state, connection.outcome = ESTABLISHED, ACCEPTED
        connection.stats.round_trip_time = packet.time - connection.stats.start
        connection.last_segment_time = packet.time
        connection.last_fingerprint = connection.one_way_fingerprint = packet.fingerprint
        if connection.server_totals.packet_count and connection.client_totals.packet_count:
            self.one_way_score = max(self.one_way_score - 2, 0)
        self.emit_outcome(slot, packet.time)
        if is_tcp:
            self.queues.schedule_slot(STALL_CHECK_QUEUE, slot, packet.time + STALL_CHECK_INTERVAL_US)
        else:
            self.queues.remove_slot(slot)

    @cython.cfunc
    def reject_connection(self, slot: cython.int, now: cython.longlong) -> cython.void:
        self.slots[slot].connection.record_state = STATE_REJECTED
        self.one_way_score = max(self.one_way_score - 2, 0)
        self.close_connection(slot, now)

    @cython.cfunc
    def finish_connection(self, slot: cython.int, packet: cython.pointer[Packet]) -> cython.void:
        """Close an established connection at its first FIN or RST."""
        connection = cython.address(self.slots[slot].connection)
        if connection.saw_syn:
            if packet.flags & RST:
                connection.record_state = STATE_RESET
            # The fingerprint also reveals payload that was not captured.
            progress: cython.uint = packet.fingerprint - connection.last_fingerprint
            if not connection.stats.message_count and (progress <= 1 or not packet.flags & ACK):
                self.output.append_event(cython.address(self.slots[slot]), EMPTY_CONNECTION, packet.time)
        self.close_connection(slot, packet.time)

    @cython.cfunc
    def close_connection(self, slot: cython.int, now: cython.longlong) -> cython.void:
        connection = cython.address(self.slots[slot].connection)
        self.emit_outcome(slot, now)
        if connection.stall_percent:
            self.output.append_event(cython.address(self.slots[slot]), STALL_ENDED, now)
        self.emit_record(slot, now, True)
        connection.state, connection.stall_percent = CLOSED, 0
        self.queues.push_slot(CLOSED_QUEUE, slot)

    @cython.cfunc
    def count_burst_packet(self, slot: cython.int, packet: cython.pointer[Packet]) -> cython.void:
        """A flood on one pair of ports opens no new connections, so its packets need their own event."""
        connection = cython.address(self.slots[slot].connection)
        connection.burst_packets += 1
        connection.burst_bytes += packet.payload_length
        if connection.burst_packets == BURST_PACKET_COUNT:
            self.emit_burst(slot, packet, BURST_PACKET_COUNT, connection.burst_bytes)
            connection.burst_packets = connection.burst_bytes = 0

    @cython.cfunc
    def check_stall(self, slot: cython.int, now: cython.longlong) -> cython.void:
        flow_slot = cython.address(self.slots[slot])
        connection = cython.address(flow_slot.connection)
        stall_percent = get_stall_percent(connection, now)
        if stall_percent and connection.stall_percent:
            self.output.append_event(flow_slot, STALL_CONTINUED, now)
        elif stall_percent:
            connection.stall_percent = stall_percent
            self.output.append_event(flow_slot, STALL_STARTED, now)
        elif connection.stall_percent:
            self.output.append_event(flow_slot, STALL_ENDED, now)
            connection.stall_percent = 0

    @cython.cfunc
    def emit_outcome(self, slot: cython.int, now: cython.longlong) -> cython.void:
        connection = cython.address(self.slots[slot].connection)
        if not connection.is_outcome_emitted:
            connection.is_outcome_emitted = True
            event = self.output.append_event(cython.address(self.slots[slot]), connection.outcome, now)
            # A SYN that no ACK follows has failed, even if only the client's direction is captured.
            is_silent: cython.bint = connection.record_state in (STATE_UNANSWERED, STATE_MIDSTREAM)
            event.is_unconfirmed = is_silent and not connection.saw_syn and self.is_one_way()

    @cython.cfunc
    def emit_burst(
        self,
        slot: cython.int,
        packet: cython.pointer[Packet],
        packet_count: cython.int,
        payload_bytes: cython.float,
    ) -> cython.void:
        event = self.output.append_event(cython.address(self.slots[slot]), PACKET_BURST, packet.time)
        event.key, event.start, event.saw_syn = packet.key, packet.time, is_syn(packet)
        if packet.key.protocol in (ICMP, ICMP6):
            event.key.source_port = packet.icmp_type << 8 | packet.icmp_code
        event.packet_count, event.payload_bytes = packet_count, payload_bytes
        event.reply_packet_count = event.reply_bytes = 0
        event.is_reply, event.is_broadcast = is_reply(packet), is_multicast_or_broadcast(packet)
        event.is_unconfirmed = not event.saw_syn and self.is_one_way()

    @cython.cfunc
    def emit_record(self, slot: cython.int, now: cython.longlong, is_final: cython.bint) -> cython.void:
        flow_slot = cython.address(self.slots[slot])
        connection = cython.address(flow_slot.connection)
        if flow_slot.entry.key.protocol in (TCP, UDP):
            self.output.append_record(flow_slot, now, is_final)
        connection.next_record_time = now + (RECORD_INTERVAL_US << min(connection.record_count, 4))
        connection.recorded_messages = connection.stats.message_count
        connection.record_count += 1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def count_packet(
    connection: cython.pointer[Connection], packet: cython.pointer[Packet], is_from_client: cython.bint
) -> cython.void:
    get_totals(connection, is_from_client).packet_count += 1
    get_totals(connection, is_from_client).payload_bytes += packet.payload_length
    connection.last_packet_time = packet.time


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_sent_by_client(packet: cython.pointer[Packet]) -> cython.bint:
    """Decide a connection's roles from its first packet. Without a handshake, the ports decide."""
    if is_reply(packet):
        return False
    source_port, destination_port = packet.key.source_port, packet.key.destination_port
    if packet.key.protocol == TCP:
        return bool(packet.flags & SYN or source_port >= destination_port)
    return not source_port < 1024 <= destination_port


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_syn(packet: cython.pointer[Packet]) -> cython.bint:
    return bool(packet.flags & (SYN | ACK | RST | FIN) == SYN)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_new_syn(connection: cython.pointer[Connection], packet: cython.pointer[Packet]) -> cython.bint:
    """Windows retransmits a SYN that was rejected. That is the same attempt."""
    is_recent: cython.bint = packet.time - connection.last_packet_time < RESPONSE_TIMEOUT_US
    return bool(packet.flags & (SYN | ACK) == SYN and not (is_recent and connection.outcome == FAILED))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_reply(packet: cython.pointer[Packet]) -> cython.bint:
    return bool(packet.flags & (SYN | ACK) == SYN | ACK or is_icmp_reply(packet))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_stateless(packet: cython.pointer[Packet]) -> cython.bint:
    """Later fragments, and ICMP other than requests and replies, belong to no connection."""
    if packet.key.protocol in (ICMP, ICMP6):
        return not (is_icmp_request(packet) or is_icmp_reply(packet))
    return bool(packet.key.protocol == LATER_FRAGMENT)
