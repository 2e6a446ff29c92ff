"""The headers of ICMP and ICMPv6 echo messages. Their payload is not read."""

import cython
from cython.cimports.flowwarden.decode.event_list import (
    COMPLETE,
    ECHO_EVENT,
    INCOMPLETE,
    EventList,
    add_event,
)
from cython.cimports.flowwarden.decode.frame_bytes import FrameCursor, read_u16
from cython.cimports.flowwarden.schema.protocol_events import EchoEvent
from cython.cimports.flowwarden.schema.records import is_icmp_reply


@cython.cfunc
@cython.exceptval(-1, check=False)
def parse_echo(
    frame: cython.pointer[FrameCursor], offset: cython.int, events: cython.pointer[EventList]
) -> cython.int:
    if offset + 8 > frame.captured_length:
        return INCOMPLETE
    event = cython.declare(EchoEvent)
    event.time, event.source, event.destination = 0, frame.packet.key.source, frame.packet.key.destination
    event.identifier, event.sequence_number = read_u16(frame, offset + 4), read_u16(frame, offset + 6)
    event.payload_length = min(frame.offsets.transport_end - offset - 8, 0xFFFF)
    event.is_reply = is_icmp_reply(frame.packet)
    add_event(events, ECHO_EVENT, cython.address(event), cython.sizeof(event))
    return COMPLETE
