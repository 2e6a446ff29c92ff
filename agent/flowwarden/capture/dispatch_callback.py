"""The C callback for `pcap_dispatch`. It decodes each frame in libpcap's ring buffer, without a copy."""

import cython
from cython.cimports.flowwarden.capture.wall_clock import WallClock
from cython.cimports.flowwarden.decode.decoder import Decoder
from cython.cimports.flowwarden.schema.records import SECOND_US, BytePointer, PacketView, PcapHeader

from flowwarden.common.memory import allocate_lazy_zeros
from flowwarden.schema.arrays import Records
from flowwarden.schema.records import PACKET


@cython.final
@cython.cclass
class DispatchBuffer:
    """Call `pcap_dispatch` with `free_count`, `CALLBACK_ADDRESS`, and this object as the user argument."""

    frame_count = cython.declare(cython.int, visibility="readonly")
    captured_bytes = cython.declare(cython.longlong, visibility="readonly")
    last_time_us = cython.declare(cython.longlong, visibility="readonly")
    """The time of the last frame, whether or not it was kept."""
    decoder: Decoder
    clock: WallClock
    packets: PacketView
    packet_array: Records
    link_type: cython.int
    interface_index: cython.int
    packet_count: cython.int
    earliest_us: cython.longlong
    start_us: cython.longlong
    end_us: cython.longlong

    def __init__(
        self, capacity: int, link_type: int, interface_index: int, decoder: Decoder, clock: WallClock
    ) -> None:
        self.packets = self.packet_array = allocate_lazy_zeros(capacity, PACKET)
        self.link_type, self.decoder, self.clock = link_type, decoder, clock
        self.interface_index = interface_index

    @property
    def free_count(self) -> int:
        return len(self.packets) - self.frame_count

    def start_batch(self, earliest_us: int, start_us: int, end_us: int) -> None:
        """The frames arrived at `earliest_us` or later. Keep those from `start_us` to `end_us`."""
        self.frame_count, self.captured_bytes, self.packet_count = 0, 0, 0
        self.earliest_us = self.last_time_us = earliest_us
        self.start_us, self.end_us = start_us, end_us
        self.decoder.interface_index = self.interface_index

    def get_packets(self) -> Records:
        """Return the packets, with monotonic times. They are valid until the next batch starts."""
        return self.packet_array[: self.packet_count]


@cython.cfunc
@cython.exceptval(-1, check=False)
def handle_frame(buffer: DispatchBuffer, header: cython.pointer[PcapHeader], data: BytePointer) -> cython.int:
    timestamp_us = (
        cython.cast(cython.longlong, header.timestamp.tv_sec) * SECOND_US + header.timestamp.tv_usec
    )
    buffer.last_time_us = buffer.clock.convert_to_monotonic(timestamp_us, buffer.earliest_us)
    buffer.frame_count += 1
    buffer.captured_bytes += header.captured_length
    if buffer.start_us <= buffer.last_time_us < buffer.end_us:
        packet = cython.address(buffer.packets[buffer.packet_count])
        packet.time, wire_length = buffer.last_time_us, max(header.wire_length, header.captured_length)
        buffer.packet_count += buffer.decoder.decode_frame(
            packet, buffer.link_type, data, header.captured_length, wire_length
        )
    return 0


CALLBACK_ADDRESS = cython.cast(cython.Py_ssize_t, cython.cast(cython.p_void, handle_frame))
