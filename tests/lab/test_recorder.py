import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6EchoRequest, ICMPv6ND_NS, IPv6
from scapy.layers.l2 import ARP, Ether
from scapy.utils import PcapReader

from flowwarden_trainer.lab.recorder import Recorder, RecordingLimits, parse_headers

ETHERNET = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
IPV4, IPV6 = IP(src="10.1.0.2", dst="10.2.0.2"), IPv6(src="fd00:1::2", dst="fd00:2::2")
IPV4_REPLY = IP(src="10.2.0.2", dst="10.1.0.2")
TCP_TIMESTAMPS = TCP(options=[("NOP", None), ("NOP", None), ("Timestamp", (7, 9))])


def add_tcp_packet(recorder, timestamp, client_port, flags, direction=0):
    if direction:
        packet = IPV4_REPLY / TCP(sport=80, dport=client_port, flags=flags)
    else:
        packet = IPV4 / TCP(sport=client_port, dport=80, flags=flags)
    frame = bytes(ETHERNET / packet / b"secret")
    recorder.add_packet(timestamp, direction, parse_headers(frame), len(frame))


@given(
    st.sampled_from(
        [
            IPV4 / TCP(),
            IPV4 / TCP_TIMESTAMPS,
            IPV4 / UDP(),
            IPV4 / ICMP(),
            IPV6 / TCP_TIMESTAMPS,
            IPV6 / UDP(),
        ]
    ),
    st.binary(max_size=200),
)
def test_frame_is_truncated_after_transport_header(headers, payload):
    frame = bytes(ETHERNET / headers / payload)
    assert len(parse_headers(frame).data) == len(frame) - len(payload)


def test_arp_and_ndp_are_skipped_but_icmp_echo_is_recorded():
    assert parse_headers(bytes(ETHERNET / ARP(psrc="10.0.0.1", hwsrc=ETHERNET.src))) is None
    assert parse_headers(bytes(ETHERNET / IPV6 / ICMPv6ND_NS())) is None
    assert parse_headers(bytes(ETHERNET / IPV6 / ICMPv6EchoRequest())).flow_key is not None


@pytest.mark.parametrize(
    "limits", [RecordingLimits(2, 99, 99, 9), RecordingLimits(99, 2, 99, 9), RecordingLimits(99, 99, 2.5, 9)]
)
def test_limit_rejects_new_flows_and_continues_open_flows(limits):
    recorder = Recorder(limits, now=0)
    add_tcp_packet(recorder, 1, 1001, "S")
    add_tcp_packet(recorder, 2, 1002, "S")
    add_tcp_packet(recorder, 3, 1003, "S")
    add_tcp_packet(recorder, 4, 1001, "R", direction=1)
    add_tcp_packet(recorder, 5, 1002, "FA")
    assert not recorder.is_complete(5)
    add_tcp_packet(recorder, 6, 1002, "FA", direction=1)
    assert recorder.is_complete(6)
    assert (recorder.flow_count, len(recorder.packets)) == (2, 5)


def test_open_flow_does_not_extend_grace_period():
    recorder = Recorder(RecordingLimits(max_flows=1, max_packets=99, max_seconds=99, grace_seconds=10), now=0)
    add_tcp_packet(recorder, 1, 1001, "S")
    add_tcp_packet(recorder, 9, 1001, "A")
    assert not recorder.is_hard_limit_reached(10)
    assert recorder.is_hard_limit_reached(11)


def test_capture_is_sorted_by_timestamp_with_original_lengths_and_no_payload():
    recorder = Recorder(RecordingLimits(9, 9, 9, 9), now=0)
    add_tcp_packet(recorder, 2.5, 1001, "S")
    add_tcp_packet(recorder, 1.25, 1002, "S")
    content = gzip.decompress(recorder.encode_capture())
    packets = [(p.time, p[TCP].sport, p.wirelen, p[IP].len) for p in PcapReader(io.BytesIO(content))]
    assert packets == [(1.25, 1002, 60, 46), (2.5, 1001, 60, 46)]
    assert b"secret" not in content
