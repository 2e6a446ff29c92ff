"""DNS queries and responses over UDP (RFC 1035), and multicast DNS responses (RFC 6762)."""

import cython
from cython.cimports.flowwarden.decode.constants import DNS_PORT
from cython.cimports.flowwarden.decode.event_list import (
    COMPLETE,
    DNS_EVENT,
    INCOMPLETE,
    INVALID,
    EventList,
    add_event,
    add_segment,
)
from cython.cimports.flowwarden.decode.frame_bytes import (
    FrameCursor,
    get_frame_bytes,
    read_ipv4_address,
    read_ipv6_address,
    read_mac,
    read_u8,
    read_u16,
    read_u32,
)
from cython.cimports.flowwarden.decode.protocols.dns import (
    MAX_MDNS_EVENTS,
    MAX_MDNS_SERVICES,
    TYPE_A,
    TYPE_AAAA,
    TYPE_PTR,
    DnsReader,
    DnsRecord,
    MdnsEvents,
)
from cython.cimports.flowwarden.decode.protocols.names import to_label_character
from cython.cimports.flowwarden.schema.protocol_events import MAX_DNS_ANSWERS, DnsEvent
from cython.cimports.flowwarden.schema.records import Address
from cython.cimports.libc.string import memcmp, memset

HEADER_BYTES = cython.declare(cython.int, 12)
RESPONSE_FLAG = cython.declare(cython.int, 0x8000)
OPCODE_MASK = cython.declare(cython.int, 0x7800)
POINTER_PREFIX = cython.declare(cython.int, 0xC0)
MAX_LABEL_BYTES = cython.declare(cython.int, 63)
MAX_NAME_BYTES = cython.declare(cython.int, 253)
MAX_POINTERS = cython.declare(cython.int, 16)
MAX_MDNS_RECORDS = cython.declare(cython.int, 128)
MAX_MDNS_NAME_BYTES = cython.declare(cython.uint, 96)


@cython.cfunc
@cython.exceptval(-1, check=False)
def parse_dns(
    frame: cython.pointer[FrameCursor], offset: cython.int, events: cython.pointer[EventList]
) -> cython.int:
    """Every address in the answer section belongs to the first question, at the end of any CNAME chain."""
    if offset + HEADER_BYTES > frame.captured_length:
        return INCOMPLETE
    flags, question_count = read_u16(frame, offset + 2), read_u16(frame, offset + 4)
    key = cython.address(frame.packet.key)
    if (key.source_port if flags & RESPONSE_FLAG else key.destination_port) != DNS_PORT:
        return INVALID
    if flags & OPCODE_MASK or not question_count:
        return COMPLETE
    event, record = cython.declare(DnsEvent), cython.declare(DnsRecord)
    reader = DnsReader(frame=frame, start=offset, offset=offset + HEADER_BYTES, status=COMPLETE)
    read_header(cython.address(reader), cython.address(event), flags & RESPONSE_FLAG)
    if not read_name(cython.address(reader), reader.offset, cython.address(event)):
        return reader.status
    if skip_questions(cython.address(reader), 1):
        event.query_type = read_u16(frame, reader.offset - 4)
    if event.is_response and skip_questions(cython.address(reader), question_count - 1):
        for _ in range(event.record_count):
            if not read_record(cython.address(reader), cython.address(record)):
                break
            add_answer(frame, cython.address(record), cython.address(event))
    add_dns_event(events, cython.address(event))
    return reader.status


@cython.cfunc
@cython.exceptval(-1, check=False)
def parse_mdns(
    frame: cython.pointer[FrameCursor], offset: cython.int, events: cython.pointer[EventList]
) -> cython.int:
    """Add one event for each name that owns addresses, and for each service type that owns a PTR record."""
    if offset + HEADER_BYTES > frame.captured_length:
        return INCOMPLETE
    if read_u16(frame, offset + 2) & (RESPONSE_FLAG | OPCODE_MASK) != RESPONSE_FLAG:
        return COMPLETE
    owners, record = cython.declare(MdnsEvents), cython.declare(DnsRecord)
    owners.count = owners.service_count = 0
    reader = DnsReader(frame=frame, start=offset, offset=offset + HEADER_BYTES, status=COMPLETE)
    skip_questions(cython.address(reader), read_u16(frame, offset + 4))
    record_count = read_u16(frame, offset + 6) + read_u16(frame, offset + 8) + read_u16(frame, offset + 10)
    for _ in range(min(record_count, MAX_MDNS_RECORDS)):
        if not read_record(cython.address(reader), cython.address(record)):
            break
        if record.record_type == TYPE_PTR or has_address(cython.address(record)):
            add_mdns_record(cython.address(reader), cython.address(record), cython.address(owners))
    for i in range(owners.count):
        add_dns_event(events, cython.address(owners.items[i]))
    return reader.status


@cython.cfunc
def add_mdns_record(
    reader: cython.pointer[DnsReader], record: cython.pointer[DnsRecord], owners: cython.pointer[MdnsEvents]
) -> cython.void:
    event = cython.declare(DnsEvent)
    read_header(reader, cython.address(event), False)
    if not read_name(reader, record.name_offset, cython.address(event)):
        return
    is_service: cython.bint = record.record_type == TYPE_PTR
    if not 0 < event.name_length <= MAX_MDNS_NAME_BYTES or (is_service and event.name[0] != ord("_")):
        return
    for i in range(owners.count):
        owner = cython.address(owners.items[i])
        if owner.name_length == event.name_length and not memcmp(owner.name, event.name, event.name_length):
            add_answer(reader.frame, record, owner)
            return
    if owners.count < MAX_MDNS_EVENTS and not (is_service and owners.service_count == MAX_MDNS_SERVICES):
        event.is_mdns, event.query_type, event.ttl = True, record.record_type, record.ttl
        add_answer(reader.frame, record, cython.address(event))
        owners.items[owners.count] = event
        owners.count += 1
        owners.service_count += is_service


@cython.cfunc
def read_header(
    reader: cython.pointer[DnsReader], event: cython.pointer[DnsEvent], is_sent_to_client: cython.bint
) -> cython.void:
    frame, key = reader.frame, cython.address(reader.frame.packet.key)
    memset(event, 0, get_fixed_size(event))
    if is_sent_to_client:
        event.client, event.server, event.client_port = key.destination, key.source, key.destination_port
    else:
        event.client, event.server, event.client_port = key.source, key.destination, key.source_port
    event.source_mac = read_mac(frame, frame.offsets.source_mac)
    event.message_length = frame.offsets.transport_end - reader.start
    event.transaction_id = read_u16(frame, reader.start)
    flags = read_u16(frame, reader.start + 2)
    event.is_response, event.response_code = flags >> 15, flags & 15
    event.record_count = read_u16(frame, reader.start + 6)


@cython.cfunc
@cython.exceptval(-1, check=False)
def read_name(
    reader: cython.pointer[DnsReader], offset: cython.int, event: cython.pointer[DnsEvent]
) -> cython.int:
    """Return whether the name at `offset` is whole. A part of a name would be another domain."""
    frame = reader.frame
    length: cython.int = 0
    pointer_count: cython.int = 0
    while offset < frame.captured_length:
        size = read_u8(frame, offset)
        if not size:
            event.name_length = max(length - 1, 0)
            return True
        if size >= POINTER_PREFIX:
            if offset + 2 > frame.captured_length:
                break
            target: cython.int = reader.start + (read_u16(frame, offset) & 0x3FFF)
            pointer_count += 1
            if not reader.start + HEADER_BYTES <= target < offset or pointer_count > MAX_POINTERS:
                return stop_reading(reader, INVALID)
            offset = target
            continue
        if size > MAX_LABEL_BYTES or length + size > MAX_NAME_BYTES:
            return stop_reading(reader, INVALID)
        if offset + 1 + size > frame.captured_length:
            break
        label = get_frame_bytes(frame, offset + 1, size)
        for i in range(size):
            character = to_label_character(label[i])
            event.name[length + i] = character | 0x20 if 0x41 <= character <= 0x5A else character
        event.name[length + size] = ord(".")
        length, offset = length + size + 1, offset + size + 1
    return stop_reading(reader, INCOMPLETE)


@cython.cfunc
@cython.exceptval(-1, check=False)
def skip_name(reader: cython.pointer[DnsReader], fixed_size: cython.int) -> cython.int:
    """Advance past a name and the `fixed_size` bytes after it. Return whether all of them are readable."""
    if reader.status:
        return False
    size: cython.int = 1
    while 0 < size <= MAX_LABEL_BYTES:
        if reader.offset >= reader.frame.captured_length:
            return stop_reading(reader, INCOMPLETE)
        size = read_u8(reader.frame, reader.offset)
        reader.offset += 2 if size > MAX_LABEL_BYTES else 1 + size
    if 0 < size < POINTER_PREFIX:
        return stop_reading(reader, INVALID)
    reader.offset += fixed_size
    return reader.offset <= reader.frame.captured_length or stop_reading(reader, INCOMPLETE)


@cython.cfunc
@cython.exceptval(-1, check=False)
def skip_questions(reader: cython.pointer[DnsReader], count: cython.int) -> cython.int:
    while count and skip_name(reader, 4):
        count -= 1
    return not reader.status


@cython.cfunc
@cython.exceptval(-1, check=False)
def read_record(reader: cython.pointer[DnsReader], record: cython.pointer[DnsRecord]) -> cython.int:
    """Return whether the record is whole."""
    record.name_offset = reader.offset
    if not skip_name(reader, 10):
        return False
    frame, offset = reader.frame, reader.offset
    # In mDNS, the top bit of the class flushes caches.
    record.record_type = read_u16(frame, offset - 10) if read_u16(frame, offset - 8) & 0x7FFF == 1 else 0
    record.ttl = read_u32(frame, offset - 6)
    record.data_offset, record.data_size = offset, read_u16(frame, offset - 2)
    reader.offset += record.data_size
    return reader.offset <= frame.captured_length or stop_reading(reader, INCOMPLETE)


@cython.cfunc
def add_answer(
    frame: cython.pointer[FrameCursor], record: cython.pointer[DnsRecord], event: cython.pointer[DnsEvent]
) -> cython.void:
    if has_address(record) and event.answer_count < MAX_DNS_ANSWERS:
        address = cython.cast(cython.pointer[Address], cython.address(event.answers[2 * event.answer_count]))
        if record.record_type == TYPE_A:
            read_ipv4_address(frame, record.data_offset, address)
        else:
            read_ipv6_address(frame, record.data_offset, address)
        event.ttl = min(event.ttl, record.ttl) if event.answer_count else record.ttl
        event.answer_count += 1


@cython.cfunc
def add_dns_event(events: cython.pointer[EventList], event: cython.pointer[DnsEvent]) -> cython.void:
    add_event(events, DNS_EVENT, event, get_fixed_size(event) + event.name_length)
    if event.answer_count:
        add_segment(events, DNS_EVENT, event, event.answers, event.answer_count * cython.sizeof(Address))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def has_address(record: cython.pointer[DnsRecord]) -> cython.bint:
    if record.record_type == TYPE_A:
        return record.data_size == 4
    return record.record_type == TYPE_AAAA and record.data_size == 16


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def get_fixed_size(event: cython.pointer[DnsEvent]) -> cython.int:
    """Return the size of the fields before `name`."""
    return cython.sizeof(DnsEvent) - cython.sizeof(event.name) - cython.sizeof(event.answers)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def stop_reading(reader: cython.pointer[DnsReader], status: cython.int) -> cython.int:
    """Record `status`, and return false."""
    reader.status = status
    return False
