import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.outputs.number_format import format_csv_rows
from packets import build_connection, build_pcap, build_udp

CLIENT, SERVER = ("10.0.0.1", 40000), ("10.0.0.2", 80)


@given(st.lists(st.floats(-1e15, 1e15), min_size=1, max_size=20))
def test_numbers_round_trip_through_csv(numbers):
    (line,) = format_csv_rows(np.array([numbers]))
    assert [float(cell) for cell in line.split(b",")] == pytest.approx(numbers, rel=1e-6, abs=1e-9)


def test_flows_scores_all_but_teardowns_and_single_packets(flowwarden, tmp_path):
    (tmp_path / "in").write_bytes(
        build_pcap([*build_connection(0, CLIENT, SERVER), (1, build_udp(CLIENT, SERVER, 9))])
    )
    assert flowwarden("flows", tmp_path / "in", "-o", tmp_path / "out.csv", "--score").returncode == 0
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["Verdict"] == "unscored" for row in rows] == [False, True, True]
    assert 0 < float(rows[0]["Confidence"]) <= 1 and rows[0]["Class"]


def test_a_failed_command_keeps_its_input_and_output(flowwarden, tmp_path):
    capture, output = tmp_path / "in", tmp_path / "out.csv"
    capture.write_bytes(b"not a capture")
    output.write_text("previous")
    assert flowwarden("flows", capture, "-o", output).returncode == 1
    assert "would overwrite the input" in flowwarden("flows", capture, "-o", capture).stderr
    assert (output.read_text(), len(list(tmp_path.iterdir()))) == ("previous", 2)
