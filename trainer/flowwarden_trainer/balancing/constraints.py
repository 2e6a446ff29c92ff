"""The constraints that every flow record satisfies, stated independently of the repair code."""

from collections.abc import Iterator

import numpy as np

from flowwarden.flows.cic_features import COLUMNS
from flowwarden.schema.arrays import Column, ColumnGetter, Mask, Values
from flowwarden.schema.protocols import TCP
from flowwarden_trainer.data.rows import CATEGORICAL_COLUMNS, COLUMN_INDEX, FLAG_COLUMNS

_TCP_WINDOW_COLUMNS = ("Init Fwd Win Byts", "Init Bwd Win Byts")
"""These are -1 if the flow has no such TCP window."""
_INTEGER_COLUMNS = {*CATEGORICAL_COLUMNS, "Flow Duration", "Fwd Act Data Pkts", "Down/Up Ratio"} | {
    column for column in COLUMNS if any(word in column for word in ("Tot", "Min", "Max", "Header", "Subflow"))
}
_SERIES = ("Fwd Pkt Len", "Bwd Pkt Len", "Pkt Len", "Flow IAT", "Fwd IAT", "Bwd IAT", "Active", "Idle")


def find_violations(table: Values) -> dict[str, Mask]:
    """Return the name of each violated constraint, with a mask of the rows that violate it."""
    constraints = _evaluate_constraints(lambda column: table[:, COLUMN_INDEX[column]].astype(float))
    return {name: ~is_satisfied for name, is_satisfied in constraints if not is_satisfied.all()}


def is_valid_flow(table: Values) -> Mask:
    is_valid: Mask = ~np.any([np.zeros(len(table), bool), *find_violations(table).values()], axis=0)
    return is_valid


def _is_close(left: Column, right: Column) -> Mask:
    return np.isclose(left, right, rtol=1e-4, atol=1e-3)


def _is_at_most(left: Column, right: Column) -> Mask:
    return left <= right * (1 + 1e-5) + 1e-3


def _evaluate_constraints(columns: ColumnGetter) -> Iterator[tuple[str, Mask]]:
    for column in COLUMNS:
        yield (
            f"{column} is not negative",
            np.isfinite(columns(column)) & (columns(column) >= -(column in _TCP_WINDOW_COLUMNS)),
        )
        if column in _INTEGER_COLUMNS:
            yield f"{column} is an integer", columns(column) == columns(column).round()
        if column in FLAG_COLUMNS:
            yield f"{column} is 0 or 1", columns(column) <= 1
    for series in _SERIES:
        minimum, mean, maximum, std = (columns(f"{series} {part}") for part in ("Min", "Mean", "Max", "Std"))
        yield (
            f"{series}: minimum, mean and maximum in order",
            _is_at_most(minimum, mean) & _is_at_most(mean, maximum),
        )
        # Rounding to float32 can move a long time by 8 µs.
        yield (
            f"{series}: standard deviation within the range",
            std <= (maximum - minimum) * 0.7072 + 1 + maximum * 2e-7,
        )

    duration, packet_count = columns("Flow Duration"), columns("Tot Fwd Pkts") + columns("Tot Bwd Pkts")
    payload = columns("TotLen Fwd Pkts") + columns("TotLen Bwd Pkts")
    per_second = np.where(duration > 0, 1e6 / np.maximum(duration, 1), 0)
    yield "at least two packets, one of them forward", (packet_count >= 2) & (columns("Tot Fwd Pkts") >= 1)
    yield (
        "inter-arrival times add up to the duration",
        _is_close(columns("Flow IAT Mean") * (packet_count - 1), duration),
    )
    yield "byte rate", _is_close(columns("Flow Byts/s"), payload * per_second)
    yield "packet rate", _is_close(columns("Flow Pkts/s"), packet_count * per_second)
    yield "variance", _is_close(columns("Pkt Len Var"), columns("Pkt Len Std") ** 2)
    yield (
        "average size",
        _is_close(columns("Pkt Size Avg") * packet_count, columns("Pkt Len Mean") * (packet_count + 1)),
    )
    yield (
        "maximum size",
        columns("Pkt Len Max") == np.maximum(columns("Fwd Pkt Len Max"), columns("Bwd Pkt Len Max")),
    )
    yield (
        "down/up ratio",
        columns("Down/Up Ratio") == columns("Tot Bwd Pkts") // np.maximum(columns("Tot Fwd Pkts"), 1),
    )
    yield "packets with data", columns("Fwd Act Data Pkts") < np.maximum(columns("Tot Fwd Pkts"), 1)
    yield "a window only in TCP", (columns("Init Fwd Win Byts") >= 0) == (columns("Protocol") == TCP)
    yield "an idle time is an inter-arrival time", _is_at_most(columns("Idle Max"), columns("Flow IAT Max"))
    yield "an idle time is at least 5 s", (columns("Idle Max") == 0) | (columns("Idle Min") >= 5e6)
    yield (
        "active and idle times fit the duration",
        _is_at_most(columns("Active Max") + columns("Idle Max"), duration),
    )
    for direction in ("Fwd", "Bwd"):
        count, total, span = (
            columns(f"Tot {direction} Pkts"),
            columns(f"TotLen {direction} Pkts"),
            columns(f"{direction} IAT Tot"),
        )
        yield f"{direction} mean size", _is_close(columns(f"{direction} Pkt Len Mean") * count, total)
        yield f"{direction} maximum size", _is_at_most(columns(f"{direction} Pkt Len Max"), total)
        yield (
            f"{direction} mean inter-arrival time",
            _is_close(columns(f"{direction} IAT Mean") * np.maximum(count - 1, 0), span),
        )
        yield f"{direction} inter-arrival times fit the duration", _is_at_most(span, duration)
        yield f"{direction} rate", _is_close(columns(f"{direction} Pkts/s"), count * per_second)
        yield f"{direction} headers", _is_at_most(columns(f"{direction} Header Len"), 60 * count)
        yield (
            f"{direction} segment size",
            _is_close(columns(f"{direction} Seg Size Avg"), columns(f"{direction} Pkt Len Mean")),
        )
        yield (
            f"{direction} subflow",
            (columns(f"Subflow {direction} Pkts") == count) & (columns(f"Subflow {direction} Byts") == total),
        )
