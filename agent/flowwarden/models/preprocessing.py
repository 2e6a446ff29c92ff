"""The transform from flow columns to model inputs, shared by the trainer and the sensor."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from flowwarden.schema.arrays import Column, ColumnGetter, Mask, Values
from flowwarden.schema.protocols import TCP, UDP

CLIP_LIMIT = 6.0
"""Standardized inputs are clipped at this many standard deviations, which bounds their int8 range."""
INT8_SCALE = 2 * CLIP_LIMIT / 255
MAX_PADDING_BYTES = 6
"""The most Ethernet padding that CIC-IDS2017 counts as the payload of an empty TCP segment."""
MAX_SEGMENT_BYTES = 1460
"""A longer payload is several segments that receive offload merged before the capture."""

# For each length column, the column that shows whether it holds anything but padding.
_PADDING_INDICATORS = {
    **{f"TotLen {direction} Pkts": f"{direction} Pkt Len Max" for direction in ("Fwd", "Bwd")},
    **{
        f"{direction}Pkt Len {statistic}": f"{direction}Pkt Len {'Min' if statistic == 'Min' else 'Max'}"
        for direction in ("Fwd ", "Bwd ", "")
        for statistic in ("Max", "Min", "Mean", "Std")
    },
}


def is_scorable(get_column: ColumnGetter) -> Mask:
    """Select TCP and UDP flows, except single packets and the tail of a connection's teardown."""
    packet_count = get_column("Tot Fwd Pkts") + get_column("Tot Bwd Pkts")
    is_tcp, is_udp = get_column("Protocol") == TCP, get_column("Protocol") == UDP
    is_empty = get_column("TotLen Fwd Pkts") + get_column("TotLen Bwd Pkts") == 0
    is_teardown = is_tcp & is_empty & (packet_count <= 3) & (get_column("PSH Flag Cnt") == 0)
    mask: Mask = (is_tcp | is_udp) & (packet_count > 1) & ~is_teardown
    return mask


def normalize_length_columns(get_column: ColumnGetter) -> ColumnGetter:
    """Remove padding and merged segments, which depend on the capture setup and not on the traffic.

    Some published files also round long times to three digits. That needs no correction, because an
    int8 input quantizes a logarithm far more coarsely.
    """

    @cache
    def has_payload(indicator: str) -> Column:
        mask: Column = (get_column(indicator) > MAX_PADDING_BYTES) | (get_column("Protocol") != TCP)
        return mask

    def get_normalized_column(name: str) -> Column:
        if name not in _PADDING_INDICATORS:
            return get_column(name)
        length: Column = get_column(name) * has_payload(_PADDING_INDICATORS[name])
        return length if name.startswith("TotLen") else np.minimum(length, MAX_SEGMENT_BYTES, out=length)

    return get_normalized_column


def compute_flow_inputs(get_column: ColumnGetter, inputs: Sequence[str], normalize_lengths: bool) -> Values:
    """Return the named `inputs` in their natural units, shaped (flows, 1 step, inputs)."""
    if normalize_lengths:
        get_column = normalize_length_columns(get_column)
    # Each input is contiguous, which NumPy fills and scales fastest.
    by_input = np.empty((len(inputs), len(get_column(inputs[0]))), np.float32)
    for row, name in zip(by_input, inputs, strict=True):
        row[:] = get_column(name)
    return by_input.T[:, None, :]


def signed_log(values: Values) -> Values:
    result = np.abs(values)
    result += 1
    return np.copysign(np.log(result, out=result), values, out=result)


def signed_exp(logarithms: Values) -> Values:
    return np.copysign(np.expm1(np.abs(logarithms)), logarithms)


def standardize_values(values: Values, mean: Values, std: Values) -> Values:
    scaled = signed_log(values)
    scaled -= mean
    scaled /= std
    return np.clip(scaled, -CLIP_LIMIT, CLIP_LIMIT, out=scaled)


def quantize_values(scaled: Values) -> Values:
    """Return the integers, as floats, to which a quantized network rounds its inputs."""
    quantized: Values = scaled * np.float32(1 / INT8_SCALE)
    return np.rint(quantized, out=quantized).clip(-128, 127, out=quantized)


def round_to_int8_grid(scaled: Values) -> Values:
    return quantize_values(scaled) * np.float32(INT8_SCALE)


def scale_to_unit_range(scaled: Values) -> Values:
    """Return the VAE's targets. Its decoder ends in a sigmoid."""
    targets = scaled * np.float32(0.5 / CLIP_LIMIT)
    targets += np.float32(0.5)
    return targets
