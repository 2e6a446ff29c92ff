"""Tunnel headers that are truncated, invalid or only apparent."""

import random

import pytest

from flowwarden.capture.file_source import CaptureFile
from flowwarden.decode.decoder import Decoder
from packets import build_fragment, build_pcap, build_udp
from sensor.sample_frames import (
    ENCAPSULATIONS,
    MPLS_HEADER,
    TRAFFIC,
    TUNNEL_ENDPOINTS,
    wrap_in_capwap,
    wrap_in_gtp,
    wrap_in_udp,
    wrap_in_wlan,
)
from sensor_runner import analyze_packets, export_flows, write_temporary_capture


@pytest.mark.parametrize("name", ENCAPSULATIONS)
def test_a_frame_may_be_truncated_at_any_byte(name):
    link_type, wrap = ENCAPSULATIONS[name]
    frame = wrap(TRAFFIC[0][1])
    capture = build_pcap([(0, frame[:size]) for size in range(len(frame))], link_type)
    assert analyze_packets(capture).stats["decoder"]["pkts"] == len(frame)


@pytest.mark.parametrize("port", [2152, 5247, 6081, 7932, 37008])
def test_other_udp_traffic_on_a_tunnel_port_is_not_decapsulated(port):
    rng = random.Random(port)
    payloads = [rng.randbytes(rng.randrange(1, 200)) for _ in range(2000)] + [bytes(100)]
    (row,) = export_flows([(0, wrap_in_udp(port, payload)) for payload in payloads])
    assert (row["Dst Port"], row["Tot Fwd Pkts"]) == (str(port), "2001")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda frame: wrap_in_udp(6081, b"\x40\x00\x65\x58" + bytes(4) + frame),
        lambda frame: wrap_in_udp(6081, b"\x00\x80\x65\x58" + bytes(4) + frame),
        lambda frame: wrap_in_gtp(frame, message_type=1),
        lambda frame: wrap_in_udp(2152, b"\x30\xff\0\1\0\0\0\1" + frame[14:]),
        lambda frame: wrap_in_gtp(frame, 0x34, b"\0\0\0\x85" + bytes(4)),
        lambda frame: wrap_in_udp(37008, b"\1\4\0\1\1" + frame),
        lambda frame: wrap_in_capwap(frame, 0x08),
        lambda frame: wrap_in_capwap(frame, 0x80, fragment_offset=100),
        lambda frame: wrap_in_capwap(wrap_in_wlan(frame, b"\x80\x00", 26), 0x100),
    ],
)
def test_control_messages_and_invalid_headers_are_not_decapsulated(wrap):
    assert export_flows([(0, wrap(TRAFFIC[0][1]))])[0]["Src IP"] == TUNNEL_ENDPOINTS[0]


def test_an_ip_packet_in_mpls_may_resemble_ethernet():
    """The source address is at the offset of an EtherType, and continues like an IPv4 header."""
    frame = build_udp(("8.0.69.0", 1000), ("10.0.0.2", 53), 40)
    assert export_flows([(0, MPLS_HEADER + frame[14:])]) == export_flows([(0, frame)])


def test_a_pseudowire_packet_inherits_nothing_from_a_skipped_frame():
    frame = TRAFFIC[0][1]
    frames = [build_fragment(frame, 0, True)[:40], ENCAPSULATIONS["pseudowire"][1](frame)]
    with write_temporary_capture([(0, each) for each in frames]) as path:
        (packets,) = CaptureFile(path, Decoder())
    assert packets["is_first_fragment"].tolist() == [0]
