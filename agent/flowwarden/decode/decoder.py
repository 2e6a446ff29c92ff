"""Decode frames into packets and their protocol events, and count the outcomes."""

import cython
import numpy as np
from cython.cimports.flowwarden.decode.address_cache import (
    AddressCache,
    add_address_event,
    prefetch_ipv4_entry,
    record_source,
)
from cython.cimports.flowwarden.decode.constants import ARP_FRAME, ARP_MESSAGE_BYTES, DECODED
from cython.cimports.flowwarden.decode.event_list import EventList
from cython.cimports.flowwarden.decode.event_pool import EVENTS_ONLY, EventPool
from cython.cimports.flowwarden.decode.frame_bytes import (
    NO_OFFSET,
    FrameCursor,
    hash_bytes,
    load_be32,
    read_mac,
)
from cython.cimports.flowwarden.decode.link_layer import decode_link
from cython.cimports.flowwarden.decode.messages import MALFORMED_MESSAGE, TRUNCATED_MESSAGE, parse_message
from cython.cimports.flowwarden.schema.records import (
    ICMP,
    ICMP6,
    TCP,
    UDP,
    BytePointer,
    ByteView,
    FrameView,
    Packet,
    PacketView,
    get_view_bytes,
    is_ipv4,
)
from cython.cimports.libc.string import memset

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.decode.link_types import SUPPORTED_LINK_TYPES
from flowwarden.schema.arrays import Records
from flowwarden.schema.records import PACKET

# The public counter name of each outcome before ARP_FRAME. All but the first are reasons to skip a frame.
OUTCOME_NAMES = ("metered", "not_ip", "truncated", "malformed", "unsupported_link")
PREFETCH_DISTANCE = cython.declare(cython.int, 8)
IPV4_SOURCE_OFFSET = cython.declare(cython.int, 26)
_FRAMING_BY_LINK_TYPE = np.zeros(2**16, np.int32)
_FRAMING_BY_LINK_TYPE[list(SUPPORTED_LINK_TYPES)] = list(SUPPORTED_LINK_TYPES.values())


@cython.final
@cython.cclass
class Decoder:
    def __init__(self) -> None:
        self.framing_by_link_type = _FRAMING_BY_LINK_TYPE
        self.outcome_counts, self.protocol_counts = [0] * 256, [0] * 256
        self.wire_bytes, self.ipv4_count = 0, 0
        self.message_counts = [0, 0, 0]
        self.event_pool, self.has_events = EventPool(), False
        self.interface_index = 0

    def enable_events(self) -> None:
        """From now on packets carry protocol events, which only a `FlowMeter` with this decoder releases."""
        self.address_cache_memory = allocate_lazy_zeros(cython.sizeof(AddressCache), np.uint8)
        memory: ByteView = self.address_cache_memory
        self.address_cache = cython.cast(cython.pointer[AddressCache], cython.address(memory[0]))
        self.has_events = True

    def decode_frames(self, chunk: memoryview, frames: FrameView) -> Records:
        """Return the IP packets among the `frames` of `chunk`, and the ARP frames if events are enabled."""
        packet_array = np.empty(len(frames), PACKET)
        chunk_view: ByteView = chunk
        packets: PacketView = packet_array
        packet_count: cython.int = 0
        for i in range(len(frames)):
            if self.has_events and i + PREFETCH_DISTANCE < len(frames):
                # Most frames are IPv4 over Ethernet. For the others, this guess is harmless.
                frame = cython.address(frames[i + PREFETCH_DISTANCE])
                if frame.captured_length >= IPV4_SOURCE_OFFSET + 4:
                    source = get_view_bytes(chunk_view, frame.offset + IPV4_SOURCE_OFFSET, 4)
                    prefetch_ipv4_entry(self.address_cache, load_be32(source))
            frame = cython.address(frames[i])
            length = frame.captured_length
            data = get_view_bytes(chunk_view, frame.offset, length) if length else cython.NULL
            packet = cython.address(packets[packet_count])
            packet.time = frame.time
            packet_count += self.decode_frame(packet, frame.link_type, data, length, frame.wire_length)
        return packet_array[:packet_count]

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def decode_frame(
        self,
        packet: cython.pointer[Packet],
        link_type: cython.int,
        data: BytePointer,
        captured_length: cython.int,
        wire_length: cython.int,
    ) -> cython.int:
        """Fill every field of `packet` but its time. Return false if the frame must be skipped."""
        frame = cython.declare(FrameCursor)
        frame.data, frame.packet, frame.tunnel_depth = data, packet, 0
        frame.captured_length, frame.wire_length = captured_length, wire_length
        frame.offsets.source_mac = frame.offsets.destination_mac = NO_OFFSET
        frame.offsets.arp = frame.offsets.vlan_tag = NO_OFFSET
        packet.is_link_broadcast = packet.is_first_fragment = False
        outcome = decode_link(cython.address(frame), self.framing_by_link_type[link_type], 0)
        self.outcome_counts[outcome] += 1
        self.wire_bytes += wire_length
        if outcome == DECODED:
            self.protocol_counts[packet.key.protocol] += 1
            self.ipv4_count += is_ipv4(cython.address(packet.key.source))
        if not self.has_events or outcome not in (DECODED, ARP_FRAME):
            return outcome == DECODED
        is_address_due: cython.bint = frame.offsets.arp == NO_OFFSET and record_source(
            self.address_cache,
            packet,
            read_mac(cython.address(frame), frame.offsets.source_mac),
            self.interface_index,
        )
        if outcome == ARP_FRAME:
            fill_arp_packet(cython.address(frame))
        if is_address_due or packet.key.protocol != TCP:
            self.collect_events(cython.address(frame), is_address_due)
        return True

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def collect_events(self, frame: cython.pointer[FrameCursor], is_address_due: cython.bint) -> cython.int:
        events = cython.declare(EventList)
        events.size = 0
        if is_address_due:
            add_address_event(cython.address(events), frame.packet, read_mac(frame, frame.offsets.source_mac))
        if frame.packet.key.protocol != TCP:
            self.message_counts[parse_message(frame, cython.address(events))] += 1
        if events.size:
            self.event_pool.attach_events(frame.packet, cython.address(events))
        return 0

    def get_counters(self) -> dict[str, int]:
        """Return Suricata's decoder counters. They describe the innermost packet."""
        outcomes = self.get_outcome_counts()
        return {
            "pkts": sum(outcomes.values()) + self.outcome_counts[ARP_FRAME],
            "bytes": self.wire_bytes,
            "invalid": outcomes["malformed"],
            "arp": self.outcome_counts[ARP_FRAME],
            "ipv4": self.ipv4_count,
            "ipv6": outcomes["metered"] - self.ipv4_count,
            "tcp": self.protocol_counts[TCP],
            "udp": self.protocol_counts[UDP],
            "icmpv4": self.protocol_counts[ICMP],
            "icmpv6": self.protocol_counts[ICMP6],
        }

    def get_message_counters(self) -> dict[str, int]:
        """Return the counts of ARP, neighbour discovery, DHCP, DNS and echo messages not reported whole."""
        return {
            "messages_truncated": self.message_counts[TRUNCATED_MESSAGE],
            "messages_malformed": self.message_counts[MALFORMED_MESSAGE],
            "messages_dropped": self.event_pool.dropped_count,
        }

    def get_outcome_counts(self) -> dict[str, int]:
        return dict(zip(OUTCOME_NAMES, list(self.outcome_counts), strict=False))


@cython.cfunc
def fill_arp_packet(frame: cython.pointer[FrameCursor]) -> cython.void:
    """The packet only carries the frame's time and events. Its key identifies copies of the frame."""
    packet, time_us, is_link_broadcast = frame.packet, frame.packet.time, frame.packet.is_link_broadcast
    memset(packet, 0, cython.sizeof(Packet))
    packet.time, packet.key.protocol, packet.is_link_broadcast = time_us, EVENTS_ONLY, is_link_broadcast
    size: cython.int = min(frame.captured_length - frame.offsets.arp, ARP_MESSAGE_BYTES)
    packet.key.source.low = hash_bytes(frame, frame.offsets.arp, size)
    packet.key.destination.low = read_mac(frame, frame.offsets.source_mac)
