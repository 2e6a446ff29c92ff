"""The limits of docs/limits.md, tested through the command line with limited memory and CPU time."""

import gzip
import json
import os
import resource
import shutil
import struct
import tracemalloc

import pytest

from flowwarden.bundles.manifest import MANIFEST_NAME, MAX_BUNDLE_BYTES
from flowwarden.capture.file_source import CaptureFile
from flowwarden.capture.pcap_parser import MAX_RECORD_BYTES
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.decode.decoder import Decoder
from flowwarden.settings.yaml_reader import MAX_FILE_BYTES
from packets import (
    MAC_ADDRESSES,
    SYN,
    build_ethernet,
    build_ip,
    build_pcap,
    build_pcapng,
    build_pcapng_block,
    build_tcp,
)

SYN_FRAME = build_tcp(("10.0.0.1", 40000), ("10.0.0.2", 80), SYN)
MAX_MEMORY_BYTES, MAX_CPU_SECONDS = 256 * 2**20, 10


@pytest.fixture
def analyze_with_limits(flowwarden, tmp_path):
    def set_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))

    def analyze(*options, capture=None):
        (tmp_path / "capture").write_bytes(capture or build_pcap([(0, SYN_FRAME)]))
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread reserves memory
        return flowwarden(
            "analyze", "--json", tmp_path / "capture", *options, preexec_fn=set_limits, env=environment
        )

    return analyze


@pytest.fixture
def write_input(tmp_path):
    def write_file(content):
        (tmp_path / "input").write_bytes(content)
        return tmp_path / "input"

    return write_file


def get_decoder_counters(process):
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout.splitlines()[-1])["stats"]["decoder"]


def get_error_line(process):
    assert (process.returncode, process.stderr.count("\n")) == (1, 1), process.stderr
    return process.stderr


@pytest.mark.parametrize(
    ("build_capture", "overhead", "step"),
    [(build_pcap, 0, 1), (build_pcapng, 32, 4)],
    ids=["record", "block"],
)
def test_the_largest_record_is_read_and_the_next_size_is_rejected(
    analyze_with_limits, build_capture, overhead, step
):
    def analyze_record(size):
        return analyze_with_limits(
            capture=build_capture([(0, SYN_FRAME.ljust(size - overhead, b"\0")), (1, SYN_FRAME)])
        )

    assert get_decoder_counters(analyze_record(MAX_RECORD_BYTES))["tcp"] == 2
    assert "over the limit of 16 MiB" in get_error_line(analyze_record(MAX_RECORD_BYTES + step))


def test_a_gzip_file_may_decompress_to_more_than_the_memory_limit(analyze_with_limits):
    padding = gzip.compress(build_pcapng_block(0xBAD, bytes(2**22)))
    content = gzip.compress(build_pcapng([])) + padding * 80 + gzip.compress(build_pcapng([(0, SYN_FRAME)]))
    assert get_decoder_counters(analyze_with_limits(capture=content))["tcp"] == 1


def test_deep_nesting_costs_one_pass_over_the_frame(analyze_with_limits):
    """Only tunnels have a depth limit, because only they are decoded recursively."""
    outer = build_ip("10.0.0.1", "10.0.0.2", 4, b"")
    layers = [
        (MAC_ADDRESSES, b"\x81\x00\x00\x05", SYN_FRAME[12:]),  # VLAN
        (MAC_ADDRESSES + b"\x88\x47", b"\x00\x01\x00\x40", b"\x00\x02\x01\x40" + SYN_FRAME[14:]),  # MPLS
        (
            build_ethernet(build_ip("fd00::1", "fd00::2", 0, b"")),
            bytes(8),
            b"\x06" + bytes(7) + SYN_FRAME[34:],
        ),  # hop by hop
        (b"", MAC_ADDRESSES + b"\x88\x47\x00\x02\x01\x40" + bytes(4), SYN_FRAME),  # pseudowire
        (MAC_ADDRESSES + b"\x08\x00", outer[:2] + bytes(2) + outer[4:], SYN_FRAME[14:]),  # IP in IP
    ]
    frames = [(0, prefix + layer * 500_000 + payload) for prefix, layer, payload in layers]
    counters = get_decoder_counters(analyze_with_limits(capture=build_pcap(frames)))
    assert (counters["pkts"], counters["tcp"], counters["ipv4"]) == (5, 3, 3)


ALIASES = f"detection:\n  allowlist: [&a {{ports: [{'1,' * 30_000}]}}{', *a' * 30_000}]"


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("#" * (MAX_FILE_BYTES + 1), "over the limit of 256 KiB"),
        ("- " * (MAX_FILE_BYTES // 2), "nested over 16 levels"),
        (ALIASES, "aliases expand to over 200,000 values"),
    ],
    ids=["size", "depth", "aliases"],
)
def test_settings_over_a_limit_are_rejected(analyze_with_limits, write_input, text, expected_error):
    assert expected_error in get_error_line(analyze_with_limits("--config", write_input(text.encode())))


def test_an_unbounded_settings_stream_is_rejected(analyze_with_limits):
    assert "over the limit of 256 KiB" in get_error_line(analyze_with_limits("--config", "/dev/zero"))


def test_the_largest_bundle_loads_and_one_more_byte_is_rejected(analyze_with_limits, tmp_path):
    bundle = shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle")
    path = bundle / MANIFEST_NAME
    other_files_size = sum((bundle / name).stat().st_size for name in json.loads(path.read_bytes())["files"])
    path.write_bytes(path.read_bytes().ljust(MAX_BUNDLE_BYTES - other_files_size))
    assert get_decoder_counters(analyze_with_limits("--model", bundle))["pkts"]
    path.write_bytes(path.read_bytes() + b" ")
    assert "over the size limit of 32 MiB" in get_error_line(analyze_with_limits("--model", bundle))
    os.truncate(path, 2**34)
    assert "over the size limit of 32 MiB" in get_error_line(analyze_with_limits("--model", bundle))


def test_a_deeply_nested_manifest_is_rejected(analyze_with_limits, tmp_path):
    (tmp_path / MANIFEST_NAME).write_bytes(b'{"x":' + b"[" * 10**6)
    assert "is corrupt" in get_error_line(analyze_with_limits("--model", tmp_path))


def test_a_declared_length_allocates_no_memory_before_its_data_arrives(write_input):
    capture = CaptureFile(
        write_input(build_pcap([]) + struct.pack("<IIII", 0, 0, MAX_RECORD_BYTES, 0)), Decoder()
    )
    tracemalloc.start()
    try:
        list(capture)
        assert tracemalloc.get_traced_memory()[1] < MAX_RECORD_BYTES / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("build_capture", [build_pcap, build_pcapng])
def test_the_packets_before_a_corrupt_record_are_read(write_input, build_capture):
    decoder = Decoder()
    with pytest.raises(FlowwardenError, match="corrupt capture"):
        list(CaptureFile(write_input(build_capture([(0, SYN_FRAME)]) + b"\xff" * 16), decoder))
    assert decoder.get_counters()["tcp"] == 1


@pytest.mark.parametrize("link_types", [(1, 127), (127, 1)])
def test_a_section_with_an_unsupported_link_type_is_skipped_in_any_position(write_input, link_types):
    capture = CaptureFile(
        write_input(b"".join(build_pcapng([(0, SYN_FRAME)], link_type) for link_type in link_types)),
        Decoder(),
    )
    assert sum(map(len, capture)) == 1
    assert "radiotap" in "".join(capture.warnings)
