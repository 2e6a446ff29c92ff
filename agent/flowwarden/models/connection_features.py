"""The encoder's inputs: the sizes, counts and duration of one connection record, in one byte each.

Device baselines store these bytes, so their order and meaning are part of the stored format, and no bundle
can change them. Names and descriptions are public: alerts hold them.
"""

from typing import NamedTuple

import cython
import numpy as np
from cython.cimports.flowwarden.schema.records import (
    SECOND_US,
    TCP,
    ConnectionRecord,
    ConnectionRecordView,
    DirectionStats,
    DirectionTotals,
    MutableByteView,
)
from cython.cimports.libc.math import log2f, sqrtf
from cython.cimports.libc.stdint import uint8_t

from flowwarden.models.preprocessing import MAX_SEGMENT_BYTES
from flowwarden.schema.arrays import PackedInputs, Records, Values

STEPS_PER_DOUBLING = 8
WINDOW_SECONDS = 30
"""A longer connection is described by its mean over this time, so that all of its records are similar."""
DURATION_RESOLUTION_SECONDS = 0.1

_STEPS_PER_DOUBLING = cython.declare(cython.float, STEPS_PER_DOUBLING)
_WINDOW_SECONDS = cython.declare(cython.float, WINDOW_SECONDS)
_DURATION_RESOLUTION_SECONDS = cython.declare(cython.float, DURATION_RESOLUTION_SECONDS)
_MAX_SEGMENT_BYTES = cython.declare(cython.float, MAX_SEGMENT_BYTES)


class ConnectionFeature(NamedTuple):
    description: str
    unit: str


def _define_direction_features(verb: str) -> dict[str, ConnectionFeature]:
    return {
        f"{verb}_packets": ConnectionFeature(f"packets {verb} in {WINDOW_SECONDS} s", "packets"),
        f"{verb}_bytes": ConnectionFeature(f"data {verb} in {WINDOW_SECONDS} s", "bytes"),
        f"{verb}_size_mean": ConnectionFeature(f"mean size {verb}", "bytes"),
        f"{verb}_size_std": ConnectionFeature(f"spread of sizes {verb}", "bytes"),
    }


CONNECTION_FEATURES = {
    "open_time": ConnectionFeature(f"duration, up to {WINDOW_SECONDS} s", "s"),
    "messages": ConnectionFeature(f"TCP messages in {WINDOW_SECONDS} s", "messages"),
    **_define_direction_features("sent"),
    **_define_direction_features("received"),
}


def compute_connection_inputs(records: Records, is_server: bool = False) -> PackedInputs:
    """Return one row for each `CONNECTION_RECORD`. "Sent" refers to the server if `is_server`."""
    inputs = np.empty((len(records), len(CONNECTION_FEATURES)), np.uint8)
    source: ConnectionRecordView = np.ascontiguousarray(records)
    target: MutableByteView = inputs.ravel()
    input_count: cython.Py_ssize_t = inputs.shape[1]
    for row in range(source.shape[0]):
        write_connection_inputs(
            cython.address(source[row]), is_server, cython.address(target[row * input_count])
        )
    return inputs


def unpack_inputs(inputs: PackedInputs) -> Values:
    """Return the values in their natural units. The relative error of a large value is under 4.5%."""
    values: Values = np.exp2(inputs / np.float32(STEPS_PER_DOUBLING)) - 1
    values[..., 0] *= DURATION_RESOLUTION_SECONDS
    return values


@cython.cfunc
@cython.exceptval(check=False)
def write_connection_inputs(
    record: cython.pointer[cython.const[ConnectionRecord]],
    is_server: cython.bint,
    inputs: cython.pointer[uint8_t],
) -> cython.void:
    seconds: cython.float = record.stats.duration / SECOND_US
    is_closed: cython.bint = record.stats.closed_by_client or record.stats.closed_by_server
    if record.is_final and not record.record_index and not is_closed:
        # The duration of a short connection that expired, such as any over UDP, is mostly its idle timeout.
        seconds = record.stats.round_trip_time / SECOND_US
    window_share: cython.float = _WINDOW_SECONDS / max(seconds, _WINDOW_SECONDS)
    inputs[0] = pack_value(seconds * window_share / _DURATION_RESOLUTION_SECONDS)
    inputs[1] = pack_value(record.stats.message_count * window_share)
    is_tcp: cython.bint = record.key.protocol == TCP
    client_inputs = cython.address(inputs[6 if is_server else 2])
    server_inputs = cython.address(inputs[2 if is_server else 6])
    write_direction_inputs(record.client_totals, record.stats.client, is_tcp, window_share, client_inputs)
    write_direction_inputs(record.server_totals, record.stats.server, is_tcp, window_share, server_inputs)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def write_direction_inputs(
    totals: DirectionTotals,
    segments: DirectionStats,
    is_tcp: cython.bint,
    window_share: cython.float,
    inputs: cython.pointer[uint8_t],
) -> cython.void:
    # TCP's segment statistics exclude acknowledgements and keep-alive probes. UDP has only totals.
    payload_bytes: cython.float = segments.payload_bytes if is_tcp else totals.payload_bytes
    segment_count: cython.float = max(segments.segment_count if is_tcp else totals.packet_count, 1)
    mean: cython.float = payload_bytes / segment_count
    std: cython.float = sqrtf(max(segments.sum_of_squares / segment_count - mean * mean, 0))
    inputs[0] = pack_value(totals.packet_count * window_share)
    inputs[1] = pack_value(payload_bytes * window_share)
    # Larger sizes come from receive offload, which depends on the capture setup.
    inputs[2] = pack_value(min(mean, _MAX_SEGMENT_BYTES))
    inputs[3] = pack_value(min(std, _MAX_SEGMENT_BYTES / 2))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def pack_value(value: cython.float) -> uint8_t:
    return cython.cast(uint8_t, min(_STEPS_PER_DOUBLING * log2f(1 + max(value, 0)) + 0.5, 255))
