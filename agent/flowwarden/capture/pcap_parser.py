"""Parse the records of a pcap or pcapng stream.

libpcap is not used for this, because it cannot read pcapng files that mix link types.
"""

import cython
import numpy as np
from cython.cimports.flowwarden.schema.records import (
    SECOND_US,
    BytePointer,
    ByteView,
    FrameView,
    get_view_bytes,
)

from flowwarden.common.errors import FlowwardenError
from flowwarden.schema.arrays import Records
from flowwarden.schema.records import FRAME

MAX_RECORD_BYTES = 16 * 2**20
MAX_INTERFACES = 4096
_MAX_BATCH_FRAMES = 8192

# For each pcap magic number: whether times are in nanoseconds, and the size of a record's header.
_PCAP_VARIANTS = {0xA1B2C3D4: (False, 16), 0xA1B23C4D: (True, 16), 0xA1B2CD34: (False, 24)}
_BYTE_ORDER_MAGIC = 0x1A2B3C4D
_OPTION_TIME_RESOLUTION, _OPTION_TIME_OFFSET = 9, 14

SECTION_BLOCK = cython.declare(cython.uint, 0x0A0D0D0A)
INTERFACE_BLOCK = cython.declare(cython.uint, 1)
OBSOLETE_PACKET_BLOCK = cython.declare(cython.uint, 2)
SIMPLE_PACKET_BLOCK = cython.declare(cython.uint, 3)
ENHANCED_PACKET_BLOCK = cython.declare(cython.uint, 6)
MAX_LENGTH = cython.declare(cython.uint, MAX_RECORD_BYTES)
MAX_TIME_SECONDS = cython.declare(cython.longlong, 2**32)


def _get_ticks_per_second(resolution: int) -> int:
    return int((2 if resolution & 0x80 else 10) ** (resolution & 0x7F))


@cython.final
@cython.cclass
class Interface:
    link_type: cython.int
    snap_length: cython.uint
    ticks_per_second: cython.ulonglong
    offset_seconds: cython.double

    def __init__(self, link_type: int, snap_length: int, ticks_per_second: int) -> None:
        self.link_type, self.snap_length, self.ticks_per_second = link_type, snap_length, ticks_per_second


@cython.final
@cython.cclass
class PcapParser:
    """Locates the frames of one stream, one chunk at a time."""

    link_types = cython.declare(set[int], visibility="readonly")
    """Those of all interfaces so far."""
    has_file_header = cython.declare(cython.bint, visibility="readonly")
    record_header_size = cython.declare(cython.int, visibility="readonly")
    """0 in a pcapng stream."""
    interfaces: list[Interface]
    data: ByteView
    frames: FrameView
    frame_array: Records
    frame_count: cython.int
    is_big_endian: cython.bint
    is_nanoseconds: cython.bint
    link_type: cython.int
    time: cython.longlong

    def __init__(self) -> None:
        self.frames = self.frame_array = np.empty(_MAX_BATCH_FRAMES, FRAME)
        self.interfaces, self.link_types = [], set()

    def parse_chunk(self, chunk: memoryview) -> tuple[Records, int]:
        """Return frames, which are valid until the next call, and the number of bytes consumed."""
        self.data, self.frame_count = chunk, 0
        offset: cython.int = 0
        end: cython.int = len(chunk)
        size: cython.int
        try:
            while self.frame_count < len(self.frames):
                if self.record_header_size:
                    size = self.parse_pcap_record(offset, end - offset)
                elif self.has_file_header:
                    size = self.parse_block(offset, end - offset)
                else:
                    size = self.parse_file_header(end)
                if size > end - offset:
                    break
                offset += size
        except FlowwardenError:
            if not offset:  # otherwise the valid records are returned first, and the next call raises
                raise
        return self.frame_array[: self.frame_count], offset

    # Each of the next three methods returns its record's size, and parses the record only if it is complete.

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def parse_file_header(self, available: cython.int) -> cython.int:
        if available < 4:
            return 4
        if self.read_u32(0) == SECTION_BLOCK:
            self.has_file_header = True
            return 0
        self.is_big_endian = self.data[0] == 0xA1
        if self.read_u32(0) not in _PCAP_VARIANTS:
            raise FlowwardenError(
                "not a capture: expected pcap or pcapng, plain or in gzip, zstd, xz or bzip2"
            )
        if available >= 24:
            self.is_nanoseconds, self.record_header_size = _PCAP_VARIANTS[self.read_u32(0)]
            self.link_type, self.has_file_header = self.read_u32(20) & 0xFFFF, True
            self.link_types.add(self.link_type)
        return 24

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def parse_pcap_record(self, offset: cython.int, available: cython.int) -> cython.int:
        if available < self.record_header_size:
            return self.record_header_size
        header = get_view_bytes(self.data, offset, 16)
        captured_length = self.load_u32(header + 8)
        size: cython.int = self.record_header_size + self.check_length(captured_length)
        if size <= available:
            fraction = self.load_u32(header + 4)
            self.time = cython.cast(cython.longlong, self.load_u32(header)) * SECOND_US
            self.time += fraction // 1000 if self.is_nanoseconds else fraction
            wire_length = self.load_u32(header + 12)
            self.append_frame(self.link_type, offset + self.record_header_size, captured_length, wire_length)
        return size

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def parse_block(self, offset: cython.int, available: cython.int) -> cython.int:
        if available < 12:
            return 12
        block_type = self.read_u32(offset)
        if block_type == SECTION_BLOCK:
            self.is_big_endian = self.data[offset + 8] == 0x1A
            self.require(self.read_u32(offset + 8) == _BYTE_ORDER_MAGIC, "a section has no byte-order magic")
            self.interfaces = []
        size = self.check_length(self.read_u32(offset + 4))
        self.require(size >= 12 and size % 4 == 0, "a block has an invalid length")
        if size <= available:
            if block_type == ENHANCED_PACKET_BLOCK:
                self.parse_packet_block(offset, size, False)
            elif block_type == OBSOLETE_PACKET_BLOCK:
                self.parse_packet_block(offset, size, True)
            elif block_type == SIMPLE_PACKET_BLOCK:
                self.parse_simple_packet_block(offset, size)
            elif block_type == INTERFACE_BLOCK:
                self.parse_interface_block(offset, size)
        return size

    @cython.cfunc
    def parse_packet_block(
        self, offset: cython.int, size: cython.int, is_obsolete: cython.bint
    ) -> cython.void:
        self.require(
            size >= 32 and self.read_u32(offset + 20) <= cython.cast(cython.uint, size - 32),
            "a packet block is truncated",
        )
        interface = self.get_interface(
            self.read_u16(offset + 8) if is_obsolete else self.read_u32(offset + 8)
        )
        ticks = cython.cast(cython.ulonglong, self.read_u32(offset + 12)) << 32 | self.read_u32(offset + 16)
        seconds: cython.double = ticks // interface.ticks_per_second + interface.offset_seconds
        remainder: cython.double = ticks % interface.ticks_per_second
        self.time = cython.cast(cython.longlong, min(max(seconds, 0), MAX_TIME_SECONDS)) * SECOND_US
        self.time += cython.cast(cython.longlong, remainder * SECOND_US / interface.ticks_per_second)
        captured_length, wire_length = self.read_u32(offset + 20), self.read_u32(offset + 24)
        self.append_frame(interface.link_type, offset + 28, captured_length, wire_length)

    @cython.cfunc
    def parse_simple_packet_block(self, offset: cython.int, size: cython.int) -> cython.void:
        """This block has no timestamp, so it gets the previous packet's."""
        self.require(size >= 16, "a packet block is truncated")
        interface, wire_length = self.get_interface(0), self.read_u32(offset + 8)
        snap_length: cython.uint = interface.snap_length or MAX_LENGTH
        captured_length = min(wire_length, cython.cast(cython.uint, size - 16), snap_length)
        self.append_frame(interface.link_type, offset + 12, captured_length, wire_length)

    @cython.cfunc
    def parse_interface_block(self, offset: cython.int, size: cython.int) -> cython.void:
        self.require(size >= 20, "an interface block is truncated")
        self.require(len(self.interfaces) < MAX_INTERFACES, f"it has over {MAX_INTERFACES} interfaces")
        interface: Interface = Interface(self.read_u16(offset + 8), self.read_u32(offset + 12), SECOND_US)
        option: cython.int = offset + 16
        while option + 8 <= offset + size:
            code, length = self.read_u16(option), self.read_u16(option + 2)
            value_end: cython.int = min(option + 4 + cython.cast(cython.int, length), offset + size)
            value = bytes(self.data[option + 4 : value_end])
            if code == _OPTION_TIME_RESOLUTION and len(value) == 1:
                ticks_per_second = _get_ticks_per_second(value[0])
                self.require(ticks_per_second < 2**64, "an interface has an invalid time resolution")
                interface.ticks_per_second = ticks_per_second
            elif code == _OPTION_TIME_OFFSET and len(value) == 8:
                interface.offset_seconds = int.from_bytes(
                    value, "big" if self.is_big_endian else "little", signed=True
                )
            option += 4 + (length + 3) // 4 * 4
        self.interfaces.append(interface)
        self.link_types.add(interface.link_type)

    @cython.cfunc
    def get_interface(self, index: cython.uint) -> Interface:
        self.require(index < len(self.interfaces), "a packet refers to an undefined interface")
        return self.interfaces[index]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def append_frame(
        self,
        link_type: cython.int,
        offset: cython.int,
        captured_length: cython.uint,
        wire_length: cython.uint,
    ) -> cython.int:
        frame = cython.address(self.frames[self.frame_count])
        frame.time, frame.link_type, frame.offset = self.time, link_type, offset
        frame.captured_length = captured_length
        frame.wire_length = min(max(wire_length, captured_length), MAX_LENGTH)
        self.frame_count += 1
        return self.frame_count

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def check_length(self, length: cython.uint) -> cython.int:
        if length > MAX_LENGTH:
            self.require(False, f"a record claims {length} bytes, over the limit of {MAX_LENGTH >> 20} MiB")
        return length

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def require(self, condition: cython.bint, message: str) -> cython.int:
        if not condition:
            raise FlowwardenError(f"corrupt capture: {message}; pcapfix may repair it")
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(0xFFFFFFFF, check=True)
    def read_u16(self, offset: cython.Py_ssize_t) -> cython.uint:
        first: cython.uint = self.data[offset]
        second: cython.uint = self.data[offset + 1]
        return first << 8 | second if self.is_big_endian else second << 8 | first

    @cython.cfunc
    @cython.inline
    @cython.exceptval(0xFFFFFFFF, check=True)
    def read_u32(self, offset: cython.Py_ssize_t) -> cython.uint:
        return self.load_u32(get_view_bytes(self.data, offset, 4))

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def load_u32(self, data: BytePointer) -> cython.uint:
        value: cython.uint
        if self.is_big_endian:
            value = cython.cast(cython.uint, data[0]) << 24 | data[1] << 16 | data[2] << 8 | data[3]
        else:
            value = cython.cast(cython.uint, data[3]) << 24 | data[2] << 16 | data[1] << 8 | data[0]
        return value
