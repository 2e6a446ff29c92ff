"""The 79 features of a flow, as CICFlowMeter 3.0 wrote them for CSE-CIC-IDS2018, quirks included.

This table is their only definition. Column names and descriptions are public: CSV files, bundles and
alerts hold them.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from flowwarden.schema.arrays import Column, ColumnGetter, Records
from flowwarden.schema.protocols import ACK, CWR, ECE, FIN, PSH, RST, SYN, URG

FEATURE_SCHEMA = "cicflowmeter-3.0"


class Feature(NamedTuple):
    column: str
    description: str
    unit: str
    compute: Callable[[Records], Column]


def compute_mean(stats: Records) -> Column:
    mean: Column = stats["sum"] / np.maximum(stats["count"], 1)
    return mean


def compute_variance(stats: Records) -> Column:
    # Shifting by the integer part of the mean keeps the sums exact.
    count, total = np.maximum(stats["count"], 1), stats["sum"].astype(np.int64)
    quotient, remainder = np.divmod(total, count)
    deviations = stats["sum_of_squares"] - quotient * (total + remainder) - remainder * remainder / count
    variance: Column = np.maximum(deviations, 0) / np.maximum(count - 1, 1)
    return variance


def count_packets(flows: Records) -> Column:
    packet_count: Column = flows["forward_sizes"]["count"] + flows["backward_sizes"]["count"]
    return packet_count


def sum_payload(flows: Records) -> Column:
    payload_bytes: Column = flows["forward_sizes"]["sum"] + flows["backward_sizes"]["sum"]
    return payload_bytes


_STATISTICS: dict[str, tuple[str, Callable[[Records], Column]]] = {
    "Tot": ("total", lambda stats: stats["sum"]),
    "Mean": ("mean", compute_mean),
    "Std": ("spread of", lambda stats: np.sqrt(compute_variance(stats))),
    "Max": ("greatest", lambda stats: stats["maximum"]),
    "Min": ("least", lambda stats: stats["minimum"]),
}


def _define_statistics(
    prefix: str, suffixes: str, description: str, unit: str, get_stats: Callable[[Records], Records]
) -> Iterator[Feature]:
    def define_feature(suffix: str) -> Feature:
        qualifier, statistic = _STATISTICS[suffix]
        return Feature(
            f"{prefix} {suffix}", f"{qualifier} {description}", unit, lambda f: statistic(get_stats(f))
        )

    return map(define_feature, suffixes.split())


def _define_flag(column: str, flag_name: str, bit: int) -> Feature:
    return Feature(column, f"{flag_name} on the first packet", "", lambda f: np.sign(f["first_flags"] & bit))


def _define_zeros(*columns: str) -> Iterator[Feature]:
    return (Feature(column, "always zero", "", lambda f: np.zeros(len(f), np.int8)) for column in columns)


def _get_duration(flows: Records) -> Column:
    return flows["iat"]["sum"]


def _compute_rate(amount: Column, flows: Records) -> Column:
    """For a duration of 0 the rate is 0, where CICFlowMeter writes Infinity or NaN."""
    duration = _get_duration(flows)
    return np.where(duration > 0, amount * 1e6 / np.maximum(duration, 1), 0.0)


def _merge_sizes(flows: Records) -> Records:
    """Return the size statistics of both directions. CICFlowMeter counts the first packet twice."""
    forward, backward = flows["forward_sizes"], flows["backward_sizes"]
    first = flows["first_payload_length"].astype(np.int64)
    sizes = np.empty(len(flows), forward.dtype)
    sizes["count"] = count_packets(flows) + 1
    sizes["sum"] = sum_payload(flows) + first
    sizes["sum_of_squares"] = forward["sum_of_squares"] + backward["sum_of_squares"] + first * first
    sizes["maximum"] = np.maximum(forward["maximum"], backward["maximum"])
    sizes["minimum"] = np.where(
        backward["count"], np.minimum(forward["minimum"], backward["minimum"]), forward["minimum"]
    )
    return sizes


FEATURES = (
    Feature("Src Port", "source port", "", lambda f: f["key"]["source_port"]),
    Feature("Dst Port", "destination port", "", lambda f: f["key"]["destination_port"]),
    Feature("Protocol", "IP protocol", "", lambda f: f["key"]["protocol"]),
    Feature("Flow Duration", "duration", "µs", _get_duration),
    Feature("Tot Fwd Pkts", "packets sent", "packets", lambda f: f["forward_sizes"]["count"]),
    Feature("Tot Bwd Pkts", "packets received", "packets", lambda f: f["backward_sizes"]["count"]),
    Feature("TotLen Fwd Pkts", "data sent", "bytes", lambda f: f["forward_sizes"]["sum"]),
    Feature("TotLen Bwd Pkts", "data received", "bytes", lambda f: f["backward_sizes"]["sum"]),
    *_define_statistics(
        "Fwd Pkt Len", "Max Min Mean Std", "size sent", "bytes", lambda f: f["forward_sizes"]
    ),
    *_define_statistics(
        "Bwd Pkt Len", "Max Min Mean Std", "size received", "bytes", lambda f: f["backward_sizes"]
    ),
    Feature("Flow Byts/s", "data rate", "bytes/s", lambda f: _compute_rate(sum_payload(f), f)),
    Feature("Flow Pkts/s", "packet rate", "packets/s", lambda f: _compute_rate(count_packets(f), f)),
    *_define_statistics("Flow IAT", "Mean Std Max Min", "gap between packets", "µs", lambda f: f["iat"]),
    *_define_statistics(
        "Fwd IAT", "Tot Mean Std Max Min", "gap in sending", "µs", lambda f: f["forward_iat"]
    ),
    *_define_statistics(
        "Bwd IAT", "Tot Mean Std Max Min", "gap in replies", "µs", lambda f: f["backward_iat"]
    ),
    _define_flag("Fwd PSH Flags", "PSH", PSH),
    *_define_zeros("Bwd PSH Flags"),
    _define_flag("Fwd URG Flags", "URG", URG),
    *_define_zeros("Bwd URG Flags"),
    Feature("Fwd Header Len", "headers sent", "bytes", lambda f: f["forward_header_bytes"]),
    Feature("Bwd Header Len", "headers received", "bytes", lambda f: f["backward_header_bytes"]),
    Feature(
        "Fwd Pkts/s", "sending rate", "packets/s", lambda f: _compute_rate(f["forward_sizes"]["count"], f)
    ),
    Feature(
        "Bwd Pkts/s", "reply rate", "packets/s", lambda f: _compute_rate(f["backward_sizes"]["count"], f)
    ),
    *_define_statistics("Pkt Len", "Min Max Mean Std", "packet size", "bytes", _merge_sizes),
    Feature("Pkt Len Var", "variance of packet size", "bytes²", lambda f: compute_variance(_merge_sizes(f))),
    # CICFlowMeter writes the flags in hash-table order, so most are in another flag's column.
    _define_flag("FIN Flag Cnt", "RST", RST),
    _define_flag("SYN Flag Cnt", "PSH", PSH),
    _define_flag("RST Flag Cnt", "ECE", ECE),
    _define_flag("PSH Flag Cnt", "SYN", SYN),
    _define_flag("ACK Flag Cnt", "ACK", ACK),
    _define_flag("URG Flag Cnt", "FIN", FIN),
    _define_flag("CWE Flag Count", "URG", URG),
    _define_flag("ECE Flag Cnt", "CWR", CWR),
    Feature(
        "Down/Up Ratio",
        "replies per packet",
        "",
        lambda f: f["backward_sizes"]["count"] // f["forward_sizes"]["count"],
    ),
    Feature(
        "Pkt Size Avg",
        "average packet",
        "bytes",
        lambda f: (sum_payload(f) + f["first_payload_length"]) / count_packets(f),
    ),
    Feature("Fwd Seg Size Avg", "mean size sent", "bytes", lambda f: compute_mean(f["forward_sizes"])),
    Feature("Bwd Seg Size Avg", "mean size received", "bytes", lambda f: compute_mean(f["backward_sizes"])),
    *_define_zeros("Fwd Byts/b Avg", "Fwd Pkts/b Avg", "Fwd Blk Rate Avg"),
    *_define_zeros("Bwd Byts/b Avg", "Bwd Pkts/b Avg", "Bwd Blk Rate Avg"),
    Feature("Subflow Fwd Pkts", "packets sent", "packets", lambda f: f["forward_sizes"]["count"]),
    Feature("Subflow Fwd Byts", "data sent", "bytes", lambda f: f["forward_sizes"]["sum"]),
    Feature("Subflow Bwd Pkts", "packets received", "packets", lambda f: f["backward_sizes"]["count"]),
    Feature("Subflow Bwd Byts", "data received", "bytes", lambda f: f["backward_sizes"]["sum"]),
    Feature("Init Fwd Win Byts", "first window sent", "bytes", lambda f: f["first_window"]),
    Feature("Init Bwd Win Byts", "last window received", "bytes", lambda f: f["last_backward_window"]),
    Feature("Fwd Act Data Pkts", "later packets with data", "packets", lambda f: f["forward_data_packets"]),
    Feature("Fwd Seg Size Min", "least header sent", "bytes", lambda f: f["min_forward_header"]),
    *_define_statistics("Active", "Mean Std Max Min", "burst time", "µs", lambda f: f["active_times"]),
    *_define_statistics("Idle", "Mean Std Max Min", "idle time", "µs", lambda f: f["idle_times"]),
)
FEATURES_BY_COLUMN = {feature.column: feature for feature in FEATURES}
COLUMNS = tuple(FEATURES_BY_COLUMN)


def create_column_getter(flows: Records) -> ColumnGetter:
    return lambda column: FEATURES_BY_COLUMN[column].compute(flows)
