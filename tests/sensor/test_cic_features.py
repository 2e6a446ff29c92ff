import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.flows.cic_features import COLUMNS
from packets import ACK, PSH, SYN, build_pcap, build_ping, build_tcp, build_udp
from sensor_runner import export_flows

CLIENT, SERVER = ("10.0.0.1", 40000), ("10.0.0.2", 80)


def test_there_are_79_features():
    assert len(COLUMNS) == 79


def test_flag_columns_describe_the_first_packet_under_other_names():
    (row,) = export_flows([(0, build_tcp(CLIENT, SERVER, SYN)), (1, build_tcp(CLIENT, SERVER, PSH | ACK, 5))])
    assert {name for name in row if "Flag" in name and row[name] == "1"} == {"PSH Flag Cnt"}


def test_idle_gaps_split_a_flow_into_active_periods():
    (row,) = export_flows([(time, build_udp(CLIENT, SERVER, 1)) for time in (0, 1, 7, 10, 20)])
    assert (row["Active Min"], row["Active Max"], row["Idle Mean"]) == ("1000000", "3000000", "8000000")


def test_single_packets_and_icmp_give_finite_features():
    rows = export_flows(
        [
            (0, build_tcp(CLIENT, SERVER, SYN)),
            (0, build_ping("10.0.0.1", "10.0.0.2")),
            (0, build_ping("fd00::1", "fd00::2")),
        ]
    )
    assert [row["Protocol"] for row in rows] == ["6", "1", "58"]
    assert all(np.isfinite(float(row[name])) for row in rows for name in COLUMNS)


@given(
    st.lists(
        st.tuples(st.integers(0, 4_000_000), st.booleans(), st.integers(0, 1400)), min_size=2, max_size=28
    )
)
def test_statistics_match_a_reference_computation(steps):
    times = np.cumsum([gap for gap, _, _ in steps]).tolist()
    endpoints = [(CLIENT, SERVER) if is_forward else (SERVER, CLIENT) for _, is_forward, _ in steps]
    (row,) = export_flows(
        build_pcap(
            [
                (time / 1e6, build_udp(*direction, step[2]))
                for time, direction, step in zip(times, endpoints, steps, strict=True)
            ]
        )
    )
    sizes = [size for _, _, size in steps]
    series = {
        "Fwd Pkt Len": [
            size for size, direction in zip(sizes, endpoints, strict=True) if direction == endpoints[0]
        ],
        "Bwd IAT": np.diff(
            [time for time, direction in zip(times, endpoints, strict=True) if direction != endpoints[0]]
        ).tolist(),
        "Flow IAT": np.diff(times).tolist(),
        "Pkt Len": sizes[:1] + sizes,
    }
    for name, values in series.items():
        values = values or [0]
        expected = [
            min(values),
            max(values),
            statistics.fmean(values),
            statistics.stdev(values) if values[1:] else 0,
        ]
        assert [float(row[f"{name} {part}"]) for part in ("Min", "Max", "Mean", "Std")] == pytest.approx(
            expected, abs=1e-5
        )


def test_rows_match_cicflowmeter(shared):
    command = Path(sys.executable).with_name("flowwarden")
    process = subprocess.run(
        [sys.executable, shared / "tools" / "compare_flows.py", "--command", command], capture_output=True
    )
    assert process.returncode == 0, process.stdout
