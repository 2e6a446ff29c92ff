"""Sizes and timing of the messages on an established TCP connection."""

import cython
from cython.cimports.flowwarden.schema.records import FIN, PSH, RST, SECOND_US, SYN, Connection, Packet

# A mirror port may copy a packet twice, at ingress and at egress.
DUPLICATE_WINDOW_US = cython.declare(cython.longlong, SECOND_US // 100)

MAX_COUNT = cython.declare(cython.int, 0xFFFF)
MIN_REPLY_DELAY_US = cython.declare(cython.longlong, SECOND_US // 2)
MAX_PASSWORD_LENGTH_DIFFERENCE = cython.declare(cython.int, 16)

MIN_SLOW_SEND_GAP_US = cython.declare(cython.longlong, SECOND_US // 2)
MIN_SLOW_SEND_TIME_US = cython.declare(cython.longlong, 2 * SECOND_US)
MAX_SLOW_SEND_BYTE_RATE = cython.declare(cython.float, 1000)
MAX_SLOW_READ_BYTE_RATE = cython.declare(cython.float, 20_000)
MIN_ZERO_WINDOW_COUNT = cython.declare(cython.int, 2)
MIN_REQUEST_BYTES = cython.declare(cython.float, 32)
# A TLS handshake takes up to five messages, and a final error page one more.
MAX_HANDSHAKE_MESSAGES = cython.declare(cython.int, 6)
MIN_UNUSED_TIME_US = cython.declare(cython.longlong, 15 * SECOND_US)
ABANDONED_TIMEOUT_US = cython.declare(cython.longlong, 120 * SECOND_US)

CERTAIN_STALL = cython.declare(cython.int, 100)
PROBABLE_STALL = cython.declare(cython.int, 60)
PARTIAL_REQUEST_STALL = cython.declare(cython.int, 50)
UNUSED_STALL = cython.declare(cython.int, 30)


@cython.cfunc
@cython.exceptval(check=False)
def update_connection_stats(
    connection: cython.pointer[Connection], packet: cython.pointer[Packet], is_from_client: cython.bint
) -> cython.void:
    stats = cython.address(connection.stats)
    if is_from_client and packet.window == 0 and not packet.flags & RST:
        stats.zero_window_count = min(stats.zero_window_count + 1, 255)
    if packet.flags & (FIN | RST):
        stats.closed_by_client, stats.closed_by_server = is_from_client, not is_from_client
    # A single byte without PSH is a keep-alive probe.
    if packet.payload_length > 1 or (packet.payload_length and packet.flags & PSH):
        record_payload(connection, packet, is_from_client)
    if not is_from_client and not packet.flags & SYN:  # a repeated SYN-ACK acknowledges no payload
        connection.server_responded = True


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def record_payload(
    connection: cython.pointer[Connection], packet: cython.pointer[Packet], is_from_client: cython.bint
) -> cython.void:
    stats = cython.address(connection.stats)
    sender = cython.address(stats.client) if is_from_client else cython.address(stats.server)
    size: cython.float = packet.payload_length
    gap = packet.time - connection.last_segment_time
    if (
        stats.message_count
        and packet.fingerprint == connection.last_fingerprint
        and size == sender.last_size
        and gap < DUPLICATE_WINDOW_US
    ):
        return
    connection.last_fingerprint = packet.fingerprint
    if not stats.message_count or is_from_client != connection.client_sent_last:
        if not is_from_client:
            start_reply(connection, packet, gap)
        elif stats.message_count:
            finish_exchange(connection)
        start_message(connection, packet, is_from_client)
        sender.max_response_time = max(sender.max_response_time, gap)
    elif is_from_client and connection.server_responded and gap >= MIN_SLOW_SEND_GAP_US:
        # Without the server's acknowledgement in between, this segment would be a retransmission.
        send_time: cython.float = packet.time - connection.message_start
        if connection.message_bytes * SECOND_US < MAX_SLOW_SEND_BYTE_RATE * send_time:
            stats.slow_send_time = max(stats.slow_send_time, send_time)
    if not sender.segment_count:
        sender.first_size = size
    sender.segment_count += 1
    sender.payload_bytes += size
    sender.sum_of_squares += size * size
    sender.last_size = size
    connection.message_bytes += size
    if not is_from_client:
        stats.last_reply_size = min(stats.last_reply_size + packet.payload_length, MAX_COUNT)
    connection.last_segment_time, connection.client_sent_last = packet.time, is_from_client
    connection.server_responded = not is_from_client


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def start_reply(
    connection: cython.pointer[Connection], packet: cython.pointer[Packet], gap: cython.longlong
) -> cython.void:
    stats = cython.address(connection.stats)
    stats.last_request_size = cython.cast(cython.int, min(connection.message_bytes, MAX_COUNT))
    stats.last_reply_size = 0
    if gap - stats.round_trip_time >= MIN_REPLY_DELAY_US:
        stats.delayed_reply_number = min(stats.message_count + 1, MAX_COUNT)
        stats.delayed_reply_size = min(packet.payload_length, MAX_COUNT)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def finish_exchange(connection: cython.pointer[Connection]) -> cython.void:
    """Compare the exchange with the last two, because a login may take one exchange or two."""
    stats = cython.address(connection.stats)
    requests = cython.address(connection.recent_request_sizes[0])
    replies = cython.address(connection.recent_reply_sizes[0])
    index: cython.int = stats.last_reply_size != replies[0]
    if stats.last_reply_size != replies[index] or stats.last_reply_size == MAX_COUNT:
        stats.preamble_reply_count += not stats.repeated_reply_count and stats.message_count < MAX_COUNT
    elif stats.message_count < MAX_COUNT:
        difference: cython.int = abs(cython.cast(cython.int, stats.last_request_size) - requests[index])
        stats.repeated_reply_count += 1
        stats.varied_request_count += 0 < difference <= MAX_PASSWORD_LENGTH_DIFFERENCE
    requests[0], requests[1] = stats.last_request_size, requests[0]
    replies[0], replies[1] = stats.last_reply_size, replies[0]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def start_message(
    connection: cython.pointer[Connection], packet: cython.pointer[Packet], is_from_client: cython.bint
) -> cython.void:
    stats = cython.address(connection.stats)
    if not stats.message_count:
        stats.server_sent_first = not is_from_client
    stats.message_count = min(stats.message_count + 1, 0xFFFF)
    sizes = cython.address(connection.recent_sizes[0])
    repeat_count = (
        cython.address(stats.client_repeated_sizes)
        if is_from_client
        else cython.address(stats.server_repeated_sizes)
    )
    repeat_count[0] = min(repeat_count[0] + (packet.payload_length in (sizes[1], sizes[3])), 255)
    sizes[0], sizes[1], sizes[2], sizes[3] = packet.payload_length, sizes[0], sizes[1], sizes[2]
    connection.message_start, connection.message_bytes = packet.time, 0


@cython.cfunc
@cython.exceptval(check=False)
def get_stall_percent(connection: cython.pointer[Connection], now: cython.longlong) -> cython.int:
    """Estimate, from 0 to 100, whether the client holds the connection open without progress.

    A long poll sends its request once and waits, so it is not stalled. Patterns that benign clients
    also show, such as a browser's preconnections or periodic telemetry, get a lower value.
    """
    stats = cython.address(connection.stats)
    age: cython.float = now - stats.start
    if now - connection.last_packet_time > ABANDONED_TIMEOUT_US:
        return 0
    if not connection.client_totals.packet_count or connection.has_uncaptured_payload:
        return 0  # the capture lacks one direction
    if stats.slow_send_time >= max(MIN_SLOW_SEND_TIME_US, age / 4):
        if not stats.server.segment_count:
            return CERTAIN_STALL
        return PROBABLE_STALL if connection.saw_syn and stats.message_count <= MAX_HANDSHAKE_MESSAGES else 0
    if (
        connection.saw_syn
        and stats.zero_window_count >= MIN_ZERO_WINDOW_COUNT
        and stats.server.payload_bytes * SECOND_US < MAX_SLOW_READ_BYTE_RATE * age
    ):
        return CERTAIN_STALL
    if not stats.client.segment_count:
        return UNUSED_STALL if connection.saw_syn and age >= MIN_UNUSED_TIME_US else 0
    is_partial_request: cython.bint = stats.client.payload_bytes < MIN_REQUEST_BYTES
    return PARTIAL_REQUEST_STALL if is_partial_request and not stats.server.segment_count else 0
