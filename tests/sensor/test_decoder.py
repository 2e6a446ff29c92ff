import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from packets import (
    MAC_ADDRESSES,
    SYN,
    build_ethernet,
    build_ip,
    build_pcap,
    build_pcapng,
    build_tcp,
    build_udp,
)
from sensor.sample_frames import ENCAPSULATIONS, MUTATIONS, TRAFFIC, mutate_bytes, wrap_in_vxlan
from sensor_runner import analyze_packets, export_flows

SEED_FRAMES = [
    wrap(frame) for link_type, wrap in ENCAPSULATIONS.values() if link_type == 1 for _, frame in TRAFFIC[::8]
]


@pytest.mark.parametrize("build_capture", [build_pcap, build_pcapng])
@pytest.mark.parametrize("name", ENCAPSULATIONS)
def test_every_encapsulation_gives_the_same_flows(name, build_capture):
    link_type, wrap = ENCAPSULATIONS[name]
    assert export_flows(
        build_capture([(time, wrap(frame)) for time, frame in TRAFFIC], link_type)
    ) == export_flows(TRAFFIC)


def test_an_offloaded_packet_without_an_ip_length_uses_its_wire_length():
    frame = build_tcp(("10.0.0.1", 1), ("10.0.0.2", 2), SYN) + bytes(400_000)
    (row,) = export_flows([(0, frame[:16] + bytes(2) + frame[18:])])
    assert row["TotLen Fwd Pkts"] == "400000"


def test_ipv6_extension_headers_and_fragments():
    segment = build_udp(("fd00::1", 7), ("fd00::2", 9), 100)[54:]
    first = build_ip("fd00::1", "fd00::2", 0, b"\x2c" + bytes(7) + b"\x11\x00\x00\x01" + bytes(4) + segment)
    later = build_ip("fd00::1", "fd00::2", 44, b"\x11\x00\x00\x70" + bytes(60))
    rows = export_flows([(0, build_ethernet(first)), (1, build_ethernet(later))])
    assert [(r["Protocol"], r["Dst Port"], r["TotLen Fwd Pkts"]) for r in rows] == [
        ("17", "9", "100"),
        ("0", "0", "0"),
    ]


def test_a_header_split_over_fragments_keeps_its_ports():
    datagram = bytearray(build_ip("10.0.0.1", "10.0.0.2", 6, struct.pack(">HHI", 50000, 22, 1)))
    datagram[6] = 0x20
    assert export_flows([(0, build_ethernet(bytes(datagram)))])[0]["Dst Port"] == "22"


def test_the_outer_packet_is_metered_if_the_inner_is_too_deep_or_malformed():
    frame = TRAFFIC[0][1]
    for _ in range(4):
        frame = wrap_in_vxlan(frame)
    assert export_flows([(0, frame)])[0]["Dst Port"] == "80"
    assert export_flows([(0, wrap_in_vxlan(frame))])[0]["Dst Port"] == "4789"
    assert export_flows([(0, wrap_in_vxlan(b"invalid"))])[0]["Dst Port"] == "4789"


def test_skipped_packets_are_counted_by_reason():
    valid_frame = TRAFFIC[0][1]
    invalid_frames = [
        MAC_ADDRESSES + b"\x88\xcc" + bytes(28),
        valid_frame[:30],
        valid_frame[:14] + b"\x42" + valid_frame[15:],
    ]
    stats = analyze_packets([(0, frame) for frame in [valid_frame, *invalid_frames]]).stats
    assert stats["decoder"]["pkts"] == 4
    assert stats["flowwarden"]["packets_metered"] == 1
    assert stats["flowwarden"]["packets_skipped"] == {
        "not_ip": 1,
        "truncated": 1,
        "malformed": 1,
        "unsupported_link": 0,
    }


@given(
    st.lists(
        st.builds(mutate_bytes, st.sampled_from(SEED_FRAMES), MUTATIONS, st.integers(0, 150)), max_size=40
    )
)
def test_any_frame_is_either_metered_or_skipped(frames):
    stats = analyze_packets([(0, frame) for frame in frames]).stats
    counters = stats["flowwarden"]
    assert (
        len(frames)
        == stats["decoder"]["pkts"]
        == stats["decoder"]["arp"] + counters["packets_metered"] + sum(counters["packets_skipped"].values())
    )
