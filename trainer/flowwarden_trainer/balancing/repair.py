"""Constraint repair: project generated values onto flow records that the meter could have written.

A generator produces only the independent features of a flow. They are clipped into the meter's record, from
which the feature table derives all 79 columns, so the dependent features are consistent by construction.
"""

from collections.abc import Mapping

import numpy as np

from flowwarden.flows.cic_features import create_column_getter
from flowwarden.schema.arrays import Column, ColumnGetter, Records, Values
from flowwarden.schema.protocols import ACK, CWR, ECE, FIN, PSH, RST, SYN, TCP, UDP, URG
from flowwarden.schema.records import FLOW_RECORD
from flowwarden_trainer.data.rows import build_table, make_column_getter

MAX_FLOW_DURATION_US = 120_000_000
IDLE_THRESHOLD_US = 5_000_000
MAX_HEADER_BYTES = 60
MAX_PACKETS = 2**23
"""Per direction. A float32 cannot represent a larger total exactly."""
FIRST_LENGTH = "first length"
INDEPENDENT_FEATURES = (
    *("Flow Duration", "Tot Fwd Pkts", "Tot Bwd Pkts", "TotLen Fwd Pkts", "TotLen Bwd Pkts"),
    *("Fwd IAT Tot", "Bwd IAT Tot", "Active Mean", "Idle Mean"),
    *("Fwd Header Len", "Bwd Header Len", "Fwd Act Data Pkts", FIRST_LENGTH),
    *(
        f"{series} {statistic}"
        for series in ("Fwd Pkt Len", "Bwd Pkt Len", "Flow IAT", "Fwd IAT", "Bwd IAT", "Active", "Idle")
        for statistic in ("Min", "Max", "Std")
    ),
)
_FLAG_BITS = {
    "FIN Flag Cnt": RST,
    "SYN Flag Cnt": PSH,
    "RST Flag Cnt": ECE,
    "PSH Flag Cnt": SYN,
    "ACK Flag Cnt": ACK,
    "URG Flag Cnt": FIN,
    "CWE Flag Count": URG,
    "ECE Flag Cnt": CWR,
}
_TEMPLATE_COLUMNS = (
    "Dst Port",
    "Protocol",
    "Init Fwd Win Byts",
    "Init Bwd Win Byts",
    "Fwd Seg Size Min",
    *_FLAG_BITS,
)
REQUIRED_COLUMNS = frozenset({*INDEPENDENT_FEATURES, *_TEMPLATE_COLUMNS, "Pkt Size Avg"} - {FIRST_LENGTH})

Features = Mapping[str, Column]


def extract_independent_features(table: Values) -> Values:
    columns = make_column_getter(table)
    packet_count = columns("Tot Fwd Pkts") + columns("Tot Bwd Pkts")
    first_length = (
        columns("Pkt Size Avg") * packet_count - columns("TotLen Fwd Pkts") - columns("TotLen Bwd Pkts")
    )
    first_length = np.clip(first_length, columns("Fwd Pkt Len Min"), columns("Fwd Pkt Len Max")).round()
    return np.column_stack(
        [first_length if name == FIRST_LENGTH else columns(name) for name in INDEPENDENT_FEATURES]
    ).clip(0)


def repair_flows(values: Values, templates: Values) -> Values:
    """Return a flow table. Each row copies its ports, protocol, flags and TCP windows from `templates`."""
    features = dict(zip(INDEPENDENT_FEATURES, np.clip(values.astype(float), 0, 2**31 - 1).T, strict=True))
    template_columns = make_column_getter(templates)
    flows = np.zeros(len(values), FLOW_RECORD)
    forward = np.clip(features["Tot Fwd Pkts"].round(), 1, MAX_PACKETS)
    backward = np.clip(features["Tot Bwd Pkts"].round(), forward == 1, MAX_PACKETS)
    has_ports = np.isin(template_columns("Protocol"), (TCP, UDP))
    for direction, series, count in (("Fwd", "forward_sizes", forward), ("Bwd", "backward_sizes", backward)):
        minimum, maximum = _clip_extremes(features, f"{direction} Pkt Len", 0, 65535 * has_ports)
        total = _clip_total(features[f"TotLen {direction} Pkts"], count, minimum, maximum)
        _set_statistics(flows[series], count, total, minimum, maximum, features[f"{direction} Pkt Len Std"])
    _set_inter_arrival_times(flows, features)
    _set_idle_and_active_times(flows, features)
    _set_header_fields(flows, features, template_columns, has_ports)
    return build_table(create_column_getter(flows))


def _clip_extremes(
    features: Features, series: str, lower_bound: Column | int, upper_bound: Column
) -> tuple[Column, Column]:
    minimum, maximum = np.clip(
        np.sort([features[f"{series} Min"], features[f"{series} Max"]], axis=0).round(),
        lower_bound,
        upper_bound,
    )
    return minimum, maximum


def _clip_total(total: Column, count: Column, minimum: Column, maximum: Column) -> Column:
    """Clip `total` to the possible sums of `count` values that include `minimum` and `maximum`."""
    return np.clip(
        total.round(),
        maximum + (count - 1) * minimum,
        minimum + (count - 1) * maximum + (count == 1) * (maximum - minimum),
    )


def _set_statistics(
    series: Records, count: Column, total: Column, minimum: Column, maximum: Column, std: Column
) -> None:
    """Store `count` and `total` in `series`, with `minimum`, `maximum` and `std` made feasible."""
    size = np.maximum(count, 1).astype(np.int64)
    total = np.where(count > 0, total, 0).astype(np.int64)
    minimum = np.where(size == 1, total, np.minimum(minimum, total // size)).astype(np.int64)
    degrees_of_freedom = size - 1
    maximum = np.clip(
        maximum,
        minimum + np.ceil((total - size * minimum) / np.maximum(degrees_of_freedom, 1)),
        total - degrees_of_freedom * minimum,
    )
    # The sum of squared deviations is minimal if all other values are equal, and maximal if all are at the
    # extremes.
    span, excess = maximum - minimum, (total - size * minimum).astype(float)
    count_at_maximum, remainder = np.divmod(excess, np.maximum(span, 1))
    min_squared_error = span**2 + (excess - span) ** 2 / np.maximum(size - 2, 1) - excess**2 / size
    max_squared_error = count_at_maximum * span**2 + remainder**2 - excess**2 / size
    squared_error = np.clip(std**2 * degrees_of_freedom, min_squared_error, max_squared_error)
    integer_mean, mean_remainder = np.divmod(total, size)
    series["count"], series["sum"], series["minimum"], series["maximum"] = count, total, minimum, maximum
    series["sum_of_squares"] = integer_mean * (total + mean_remainder) + np.round(
        squared_error + mean_remainder**2 / size
    ).astype(np.int64)


def _set_inter_arrival_times(flows: Records, features: Features) -> None:
    duration = np.minimum(features["Flow Duration"].round(), MAX_FLOW_DURATION_US)
    forward, backward = flows["forward_sizes"]["count"], flows["backward_sizes"]["count"]
    minimum, maximum = _clip_extremes(features, "Flow IAT", 0, duration)
    _set_statistics(
        flows["iat"], forward + backward - 1, duration, minimum, maximum, features["Flow IAT Std"]
    )
    min_gap = flows["iat"]["minimum"].astype(np.int64)
    for direction, series, count in (
        ("Fwd", "forward_iat", forward - 1),
        ("Bwd", "backward_iat", backward - 1),
    ):
        # An inter-arrival time in one direction spans at least one of the bidirectional flow.
        minimum, maximum = _clip_extremes(features, f"{direction} IAT", min_gap, duration)
        total = np.clip(features[f"{direction} IAT Tot"].round(), count * min_gap, duration)
        _set_statistics(
            flows[series], np.maximum(count, 0), total, minimum, maximum, features[f"{direction} IAT Std"]
        )
    flows["forward_iat"][backward == 0] = flows["iat"][backward == 0]


def _set_idle_and_active_times(flows: Records, features: Features) -> None:
    """The features omit the number of idle and active periods, so use the smallest feasible one."""
    inter_arrival = flows["iat"]
    available_time = np.where(
        (inter_arrival["maximum"] > IDLE_THRESHOLD_US) & (features["Idle Max"] > IDLE_THRESHOLD_US / 2),
        inter_arrival["sum"],
        0,
    )
    available_gaps = inter_arrival["count"]
    for name, series, lower_bound in (
        ("Idle", "idle_times", IDLE_THRESHOLD_US + 1),
        ("Active", "active_times", 1),
    ):
        upper_bound = (
            np.minimum(available_time, inter_arrival["maximum"]) if name == "Idle" else available_time
        )
        minimum, maximum = _clip_extremes(features, name, lower_bound, np.maximum(upper_bound, lower_bound))
        mean = np.clip(features[f"{name} Mean"], minimum, maximum)
        count = np.ceil(
            (maximum - minimum) / np.maximum(np.minimum(mean - minimum, maximum - mean), 1) - 0.01
        )
        count = np.maximum(
            count, np.round(1 + ((maximum - minimum) / (features[f"{name} Std"] + 1)) ** 2 / 2)
        )
        count = np.minimum(count, np.minimum(available_gaps, (available_time - maximum) // minimum + 1))
        count *= (available_time >= lower_bound) & (features[f"{name} Max"] >= 1)
        total = _clip_total(np.minimum(mean * count, available_time), count, minimum, maximum)
        _set_statistics(flows[series], count, total, minimum, maximum, features[f"{name} Std"])
        available_time, available_gaps = (
            (available_time - flows[series]["sum"]) * (count > 0),
            np.minimum(count, available_gaps - count),
        )


def _set_header_fields(
    flows: Records, features: Features, template_columns: ColumnGetter, has_ports: Column
) -> None:
    key, forward, backward = flows["key"], flows["forward_sizes"], flows["backward_sizes"]
    key["source_port"], key["destination_port"] = (
        np.clip(template_columns(f"{end} Port"), 0, 65535) for end in ("Src", "Dst")
    )
    key["protocol"] = np.clip(template_columns("Protocol"), 0, 255)
    is_tcp = key["protocol"] == TCP
    flows["first_flags"] = is_tcp * sum(
        bit * (template_columns(flag) > 0) for flag, bit in _FLAG_BITS.items()
    )
    flows["first_window"] = np.where(is_tcp, np.clip(template_columns("Init Fwd Win Byts"), 0, 65535), -1)
    has_reply = is_tcp & (backward["count"] > 0)
    flows["last_backward_window"] = np.where(
        has_reply, np.clip(template_columns("Init Bwd Win Byts"), 0, 65535), -1
    )

    min_header_bytes, max_header_bytes = np.where(is_tcp, 20, 8) * has_ports, MAX_HEADER_BYTES * has_ports
    flows["min_forward_header"] = np.clip(
        template_columns("Fwd Seg Size Min"), min_header_bytes, max_header_bytes
    )
    for direction, field, count, minimum in (
        ("Fwd", "forward_header_bytes", forward["count"], flows["min_forward_header"]),
        ("Bwd", "backward_header_bytes", backward["count"], min_header_bytes),
    ):
        aligned_bytes = 4 * np.round(features[f"{direction} Header Len"] / 4)
        flows[field] = np.clip(aligned_bytes, count * minimum, count * max_header_bytes)
    flows["forward_header_bytes"] = np.where(
        forward["count"] == 1, flows["min_forward_header"], flows["forward_header_bytes"]
    )

    first_length = np.clip(features[FIRST_LENGTH].round(), forward["minimum"], forward["maximum"])
    nearest_extreme = np.where(
        2 * first_length > forward["minimum"] + forward["maximum"], forward["maximum"], forward["minimum"]
    )
    max_inner_length = (
        forward["sum"] - forward["minimum"] - forward["maximum"] - (forward["count"] - 3) * forward["minimum"]
    )
    is_feasible = (
        (forward["count"] > 3) & (first_length <= max_inner_length) & (flows["first_flags"] & SYN == 0)
    )
    flows["first_payload_length"] = first_length = np.where(is_feasible, first_length, nearest_extreme)
    later_bytes = forward["sum"] - first_length
    min_data_packets = np.where(
        forward["minimum"] > 0, forward["count"] - 1, np.ceil(later_bytes / np.maximum(forward["maximum"], 1))
    )
    flows["forward_data_packets"] = np.clip(
        features["Fwd Act Data Pkts"].round(), min_data_packets, np.minimum(forward["count"] - 1, later_bytes)
    )
