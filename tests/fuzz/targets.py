"""The checks that the fuzzers run on each input. Any exception is a failure."""

import struct
import tempfile
import zlib
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from flowwarden.capture import file_source, pcap_parser
from flowwarden.capture.time_order import correct_outliers, sort_packets
from flowwarden.common.errors import FlowwardenError
from flowwarden.decode.decoder import Decoder
from flowwarden.decode.link_types import SUPPORTED_LINK_TYPES
from flowwarden.flows import batch_buffer
from flowwarden.flows.cic_features import count_packets
from flowwarden.flows.meter import FlowMeter
from flowwarden.schema.records import FRAME
from fuzz.message_targets import MESSAGE_TARGETS, check_events

LINK_TYPES = list(SUPPORTED_LINK_TYPES)
COMPRESSED_FIRST_BYTES = (b"\x1f", b"B", b"\xfd", b"\x28", b"\x50")
FRAME_HEADER = struct.Struct("<BhHB")
"""Precedes each frame of the decoder's input: link type index, time step, truncated bytes and length."""


def check_parser(content):
    """A file is read or raises FlowwardenError, with the same result for any chunk size."""
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(content)
        expected = _read_capture(Path(file.name), chunk_bytes=4096, max_batch_frames=128)
        actual = _read_capture(Path(file.name), chunk_bytes=1 + len(content) % 97, max_batch_frames=2)
    if content.startswith(COMPRESSED_FIRST_BYTES) and expected[0]:
        assert actual[0]  # a decompressor discards the output of the call that fails
    else:
        assert actual == expected


def _read_capture(path, chunk_bytes, max_batch_frames):
    def decode_frames(chunk, frames):
        assert all(0 <= offset <= offset + size <= len(chunk) for _, offset, size, _, _ in frames.tolist())
        return decoder.decode_frames(chunk, frames)

    decoder, error_message, batches = Decoder(), None, []
    capture = file_source.CaptureFile(path, SimpleNamespace(decode_frames=decode_frames), chunk_bytes)
    try:
        with patch.object(pcap_parser, "_MAX_BATCH_FRAMES", max_batch_frames):
            for batch in capture:
                batches.append(batch.tobytes())
    except FlowwardenError as error:
        error_message = str(error)
    return error_message, b"".join(batches), decoder.get_counters(), capture.warnings


def check_decoder(content):
    """The decoder reads nothing outside a frame, and each decoded packet is in exactly one flow."""
    frames = np.array(list(_parse_frames(content)), FRAME)
    packets = Decoder().decode_frames(memoryview(bytearray(content)), frames)
    assert packets.tobytes() == b"".join(_decode_separately(content, frames))
    assert (packets["payload_length"] >= 0).all()
    # Mutations alone seldom truncate a frame inside a rare header.
    frames["captured_length"] = zlib.crc32(content) % (frames["captured_length"].astype(np.int64) + 1)
    list(_decode_separately(content, frames, with_events=True))

    batches = np.array_split(packets.copy(), 1 + len(content) % 5)
    assert sum(map(len, sort_packets(correct_outliers(batches)))) == len(packets)

    # A short input can fill a table and a batch of this size.
    with patch.object(batch_buffer, "BATCH_FLOW_COUNT", 4):
        meter = FlowMeter(4)
    packet_count = 0
    for batch in chain(meter.add_packets(packets), meter.flush_flows()):
        assert (batch.flows["export_time"] >= batch.flows["start"]).all()
        packet_count += count_packets(batch.flows).sum()
    assert (packet_count, meter.table.active_count) == (len(packets), 0)
    _check_frame_events(content, len(packets))


def _check_frame_events(content, ip_packet_count):
    """Events change no flow, and all of them reach a batch."""
    decoder, packet_count = Decoder(), 0
    with patch.object(batch_buffer, "BATCH_FLOW_COUNT", 4):
        meter = FlowMeter(4, decoder)
    frames = np.array(list(_parse_frames(content)), FRAME)
    packets = decoder.decode_frames(memoryview(bytearray(content)), frames)
    for batch in chain(meter.add_packets(packets), meter.flush_flows()):
        check_events(batch.protocol_events)
        packet_count += count_packets(batch.flows).sum()
    assert (packet_count, decoder.event_pool.byte_count) == (ip_packet_count, 0)


def _parse_frames(content):
    offset, time = 0, 1_700_000_000 * 10**6
    while offset + FRAME_HEADER.size <= len(content):
        link_index, time_step, truncated_bytes, length = FRAME_HEADER.unpack_from(content, offset)
        offset += FRAME_HEADER.size
        length = min(length, len(content) - offset)
        time = max(time + time_step**3, 0)  # from microseconds to a year, forward or backward
        yield time, offset, length, length + truncated_bytes, LINK_TYPES[link_index % len(LINK_TYPES)]
        offset += length


def _decode_separately(content, frames, with_events=False):
    """In a buffer of the frame's size, an out-of-bounds read fails a bounds check or the sanitizer."""
    decoder = Decoder()
    if with_events:
        decoder.enable_events()
    for time, offset, captured_length, wire_length, link_type in frames.tolist():
        buffer = np.frombuffer(content, np.uint8, captured_length, offset).copy()
        frame = np.array([(time, 0, captured_length, wire_length, link_type)], FRAME)
        yield decoder.decode_frames(buffer.data, frame).tobytes()


TARGETS = {"parser": check_parser, "decoder": check_decoder, **MESSAGE_TARGETS}
