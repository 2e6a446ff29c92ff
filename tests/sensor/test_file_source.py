import csv
import gzip
import json
import resource
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.common.errors import FlowwardenError
from packets import build_pcap, build_pcapng, build_pcapng_block
from sensor.sample_frames import MUTATIONS, TRAFFIC, mutate_bytes
from sensor_runner import analyze_packets, export_flows


@pytest.fixture
def run_analyze(flowwarden, tmp_path):
    def run_command(content):
        """Return the final counters and standard error."""
        (tmp_path / "input").write_bytes(content)
        process = flowwarden("analyze", "--json", tmp_path / "input", check=True)
        return json.loads(process.stdout)["stats"], process.stderr

    return run_command


@pytest.mark.parametrize(
    "content",
    [
        build_pcap(TRAFFIC, order=">"),
        build_pcap(TRAFFIC, nanoseconds=True),
        build_pcap(TRAFFIC, snap=74),
        build_pcapng(TRAFFIC, order=">"),
        gzip.compress(build_pcap(TRAFFIC)),
        gzip.compress(build_pcapng(TRAFFIC[:9])) + gzip.compress(build_pcapng(TRAFFIC[9:], order=">")),
    ],
    ids=[
        "big-endian",
        "nanoseconds",
        "short snap length",
        "big-endian pcapng",
        "gzip",
        "concatenated sections",
    ],
)
def test_every_file_format_gives_the_same_flows(content):
    assert export_flows(content) == export_flows(TRAFFIC)


@given(
    st.builds(
        mutate_bytes,
        st.sampled_from([build_pcap(TRAFFIC), build_pcapng(TRAFFIC)]),
        MUTATIONS,
        st.integers(0, 3000),
    )
)
def test_any_corrupt_file_is_read_or_rejected_with_a_message(content):
    try:
        assert analyze_packets(content).stats["decoder"]["pkts"] <= len(content) // 16
    except FlowwardenError as error:
        assert any(
            expected_error in str(error) for expected_error in ("not a capture", "corrupt", "link type")
        )


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b"", "not a capture"),
        (b"Flow ID,Src IP\n" * 10, "not a capture"),
        (gzip.compress(b"compressed text"), "not a capture"),
        (build_pcap(TRAFFIC, link=127), "radiotap"),
        (build_pcapng(TRAFFIC, link=189), "USB"),
        (build_pcap([]) + struct.pack("<IIII", 0, 0, 2**32 - 1, 60), "limit of 16 MiB"),
        (build_pcapng([]) + struct.pack("<III", 6, 2**31, 0), "limit of 16 MiB"),
        (build_pcapng([]) + struct.pack("<III", 6, 0, 0), "invalid length"),
        (build_pcapng([]) + build_pcapng_block(1, bytes(8)) * 5000, "4096 interfaces"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_file_gives_a_one_line_error_within_resource_limits(
    flowwarden, tmp_path, content, expected_error
):
    def set_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    (tmp_path / "invalid").write_bytes(content)
    process = flowwarden("analyze", tmp_path / "invalid", preexec_fn=set_limits)
    assert process.returncode == 1
    assert expected_error in process.stderr and process.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "compress", [bytes, lambda content: gzip.compress(content, 0)], ids=["plain", "gzip"]
)
def test_a_truncated_file_gives_its_complete_packets_and_a_warning(run_analyze, compress):
    stats, stderr = run_analyze(compress(build_pcap(TRAFFIC))[:-20])
    assert stats["decoder"]["pkts"] == len(TRAFFIC) - 1
    assert "truncated mid-packet" in stderr


def test_an_unsupported_interface_is_skipped_and_named(run_analyze):
    radiotap_blocks = build_pcapng_block(1, struct.pack("<HHI", 127, 0, 0)) + build_pcapng_block(
        6, struct.pack("<IIIII", 1, 0, 0, 4, 4) + bytes(4)
    )
    stats, stderr = run_analyze(build_pcapng(TRAFFIC) + radiotap_blocks)
    assert stats["flowwarden"]["packets_skipped"]["unsupported_link"] == 1
    assert "radiotap" in stderr


def test_standard_input_is_read_like_a_file(flowwarden, tmp_path):
    (tmp_path / "in").write_bytes(gzip.compress(build_pcapng(TRAFFIC)))
    with (tmp_path / "in").open() as stream:
        process = flowwarden("analyze", "-", "--json", stdin=stream)
    assert json.loads(process.stdout)["stats"]["decoder"]["pkts"] == len(TRAFFIC)


def test_real_files_give_tsharks_counts(shared):
    directory = shared / "data" / "formats"
    for expected in csv.DictReader((directory / "expected.tsv").read_text().splitlines(), delimiter="\t"):
        content = (directory / expected["file"]).read_bytes()
        if expected["link_type"].endswith("radiotap"):
            with pytest.raises(FlowwardenError, match="radiotap"):
                analyze_packets(content)
        else:
            decoder = analyze_packets(content).stats["decoder"]
            expected_counts = int(expected["total_packets"]), int(expected["tcp_packets"])
            assert (decoder["pkts"], decoder["tcp"]) == expected_counts, expected["file"]
