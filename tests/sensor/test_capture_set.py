"""Several files, directories, compression and irregular timestamps."""

import json
import random
import resource
from compression import bz2, gzip, lzma, zstd

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.capture import stream_merge
from flowwarden.capture.capture_set import CaptureSet
from flowwarden.capture.file_source import CaptureFile
from flowwarden.capture.time_order import correct_outliers, sort_packets
from flowwarden.common.errors import FlowwardenError
from flowwarden.decode.decoder import Decoder
from packets import START_SECONDS, build_connection, build_pcap, build_udp
from sensor_runner import analyze_packets, export_flows, write_temporary_capture
from traffic import IPV4, build_port_scan

FRAME = build_udp(("10.0.0.1", 1000), ("10.0.0.2", 53))
SCAN = build_port_scan(IPV4, ports=range(1, 31), gap=1)
each_format = pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd], ids=lambda module: module.__name__)


def build_capture(times):
    return build_pcap([(time, FRAME) for time in times])


def write_captures(directory, contents):
    paths = [directory / f"capture{index}" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return paths


def get_times(batches):
    return [(time - START_SECONDS * 10**6) / 10**6 for batch in batches for time in batch["time"].tolist()]


def repair_times(times, chunk_size):
    with write_temporary_capture(build_capture(times)) as path:
        return get_times(sort_packets(correct_outliers(CaptureFile(path, Decoder(), chunk_size))))


@given(st.lists(st.lists(st.integers(0, 50)).map(sorted), max_size=6))
def test_files_are_merged_by_time(tmp_path_factory, time_lists):
    paths = write_captures(tmp_path_factory.mktemp("merge"), list(map(build_capture, time_lists)))
    assert get_times(CaptureSet(paths, Decoder())) == sorted(time for times in time_lists for time in times)


def test_files_of_many_batches_are_interleaved(tmp_path):
    time_lists = [range(0, 60000, 2), range(1, 60000, 3), range(30000, 70000, 7)]
    paths = write_captures(tmp_path, list(map(build_capture, time_lists)))
    assert get_times(CaptureSet(paths, Decoder())) == sorted(time for times in time_lists for time in times)


def test_two_directions_give_the_flows_of_one_file(flowwarden, tmp_path):
    packets = build_connection(0, ("10.0.0.1", 40000), ("10.0.0.2", 80))
    directions = [[packet for packet in packets if packet[1][29] == host] for host in (2, 1)]
    *paths, both = write_captures(tmp_path, [*map(build_pcap, directions), build_pcap(packets)])
    assert flowwarden("flows", *paths).stdout == flowwarden("flows", both).stdout != ""


def test_thousands_of_rotated_files_need_few_descriptors(flowwarden, tmp_path):
    write_captures(tmp_path, [build_capture([index, index + 0.5]) for index in range(2000)])
    result = flowwarden(
        "analyze", "--json", tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(result.stdout.splitlines()[-1])["stats"]["decoder"]["pkts"] == 4000


def test_overlapping_files_past_the_limit_are_read_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(stream_merge, "MAX_OPEN_STREAMS", 2)
    captures = CaptureSet(write_captures(tmp_path, [build_capture(range(10))] * 4), Decoder())
    assert len(get_times(captures)) == 40
    assert ["overlap in time" in warning for warning in captures.warnings] == [True]


def test_a_directory_is_read_recursively_and_each_file_once(tmp_path):
    (tmp_path / "day").mkdir()
    (first,) = write_captures(tmp_path / "day", [build_capture([1])])
    _, notes = write_captures(tmp_path, [gzip.compress(build_capture([2])), b"notes"])
    captures = CaptureSet([tmp_path, first], Decoder())
    assert get_times(captures) == [1, 2]
    assert captures.warnings == [f"{notes} was skipped: it is not a capture file"]


def test_a_directory_without_captures_is_an_error(tmp_path):
    with pytest.raises(FlowwardenError, match="contains no capture"):
        list(CaptureSet([tmp_path], Decoder()))


def test_errors_lose_no_readable_packet(flowwarden, tmp_path):
    contents = [build_pcap(SCAN[:30]) + b"\xff" * 64, b"not a capture", build_pcap(SCAN[30:])]
    result = flowwarden("analyze", tmp_path / "missing", *write_captures(tmp_path, contents))
    assert result.returncode == 1
    assert "Found: 1 scan" in result.stdout and "60 packets" in result.stdout
    assert all(
        error in result.stderr for error in ("missing: No such", "capture0: corrupt", "capture1: not a")
    )


@each_format
def test_concatenated_compressed_streams_are_read(module):
    content = build_pcap(SCAN)
    assert export_flows(module.compress(content[:999]) + module.compress(content[999:])) == export_flows(SCAN)


@each_format
def test_corrupt_compressed_data_is_a_clear_error(module):
    with pytest.raises(FlowwardenError, match="corrupt compressed data"):
        export_flows(module.compress(build_pcap(SCAN))[:5] + b"\xff" * 200)


@each_format
def test_a_truncated_compressed_file_is_read_with_a_warning(module, tmp_path):
    content = module.compress(build_capture([1, 2])) + module.compress(bytes(100))[:12]
    captures = CaptureSet(write_captures(tmp_path, [content]), Decoder())
    assert get_times(captures) == [1, 2]
    assert "truncated" in captures.warnings[0]


@pytest.mark.parametrize("outlier_time", [3600, -3600, -START_SECONDS])
@pytest.mark.parametrize("index", [0, 30, 60])
def test_one_outlier_does_not_hide_a_scan(outlier_time, index):
    packets = [*SCAN[:index], (outlier_time, FRAME), *SCAN[index:]]
    assert analyze_packets(build_pcap(packets)).incidents == [("scan", IPV4.attacker, IPV4.victim)]


@given(st.integers(2, 18), st.sampled_from([3600, -3600]), st.integers(24, 400), st.sampled_from([1, 10]))
def test_an_outlier_is_corrected_at_any_batch_boundary(index, outlier_time, chunk_size, interval):
    times = list(range(0, 20 * interval, interval))
    expected = sorted([*times, times[index - 1]])
    assert repair_times([*times[:index], outlier_time, *times[index:]], chunk_size) == expected


def test_an_outlier_at_the_end_of_a_rotated_file_is_corrected(tmp_path):
    paths = write_captures(tmp_path, [build_capture([0, 1, -3600]), build_capture([10, 11])])
    assert get_times(CaptureSet(paths, Decoder())) == [0, 1, 1, 10, 11]


@given(st.integers(), st.integers(24, 2000))
def test_late_packets_are_sorted(seed, chunk_size):
    rng = random.Random(seed)
    times = [(index + rng.randrange(24)) / 16 for index in range(200)]
    assert repair_times(times, chunk_size) == sorted(times)


@given(st.integers(24, 400))
def test_idle_periods_and_clock_steps_are_kept(chunk_size):
    times = [0, 1, 3600, 7200, 7201, 100, 101, 102]
    assert repair_times(times, chunk_size) == times


def test_a_small_step_backwards_keeps_flow_durations():
    first, second = (
        build_connection(start, ("10.0.0.1", port), ("10.0.0.2", 80), pause=0.7)
        for start, port in ((0, 40000), (0.2, 40001))
    )
    assert export_flows(build_pcap(first + second)) == export_flows(first + second)
