"""Protocol events from live capture. Every address is in 127.0.0.0/8, or belongs to a test host."""

import struct
from contextlib import closing
from itertools import chain

import numpy as np
import pytest

from flowwarden.capture.live_source import LiveCapture
from flowwarden.decode.decoder import Decoder
from flowwarden.flows.meter import FlowMeter
from flowwarden.schema.protocol_events import ProtocolEvents
from flowwarden.settings.schema import CaptureSettings
from packets import ACK, build_tcp, build_udp
from protocol_packets import (
    CLIENT_MAC,
    SERVER_MAC,
    build_arp_reply,
    build_arp_request,
    build_dns_query,
    build_dns_response,
    build_ip_frame,
    build_udp_frame,
    pack_address,
    pack_name,
    pack_record,
    parse_mac,
)
from sensor_runner import read_protocol_events

CLIENT, SERVER, CLIENT_V6, SERVER_V6 = "127.0.0.1", "127.0.0.2", "fd00::1", "fd00::2"


def capture_events(network, frames, **settings):
    """Return the events and the decoder."""
    decoder = Decoder()
    meter, settings = FlowMeter(4096, decoder), CaptureSettings(**{"interfaces": ["eth0"]} | settings)
    with network.sensor_host.enter_namespace(), closing(LiveCapture(settings, decoder)) as capture:
        network.peer_host.send_packets([(0, frame) for frame in frames])
        capture.stop()
        batches = []
        while capture.is_open:
            batches.append(meter.add_packets(capture.read_packets(1).copy()))
    parts = [
        [each.copy() for each in batch.protocol_events] for batch in chain(*batches, meter.flush_flows())
    ]
    return ProtocolEvents(*map(np.concatenate, zip(*parts, strict=True))), decoder


@pytest.fixture
def long_messages(network):
    """In each frame, a decoded field lies beyond the default snap length."""
    network.peer_host.run_command("sh", "-c", "echo 0 > /proc/sys/net/ipv6/conf/lo/disable_ipv6")
    network.peer_host.run_ip(*(f"address add {address}/128 dev lo" for address in (CLIENT_V6, SERVER_V6)))
    dhcp = b"\x01\x01\x06" + bytes(233) + b"\x63\x82\x53\x63" + bytes(900) + b"\x35\x01\x03\x0c\x02pc\xff"
    dhcpv6 = b"\x01\0\0\0" + struct.pack(">HH", 16, 900) + bytes(900) + b"\0\x27\0\x05\0\x02pc\0"
    mdns = struct.pack(">HHHH4x", 0, 0x8400, 0, 2) + pack_record(b"\0", 16, bytes(1300))
    mdns += pack_record(pack_name("pc.local"), 1, pack_address(CLIENT))
    advertisement = b"\x86" + bytes(15) + b"\xfd\x96" + bytes(1198) + struct.pack(">BB2xI", 5, 1, 1400)
    dns = build_dns_response(CLIENT, SERVER, "a" * 60 + ".test", [CLIENT] * 16)
    return [
        dns,
        dns[:12] + b"\x81\x00\x00\x07" + dns[12:],
        dns[:12] + b"\x88\xa8\x00\x07\x81\x00\x00\x08" + dns[12:],
        build_udp((CLIENT, 1), (SERVER, 4789), payload=b"\x08" + bytes(7) + dns),
        build_dns_response(CLIENT_V6, SERVER_V6, "a.test", [CLIENT_V6] * 16),
        build_udp((CLIENT, 68), (SERVER, 67), payload=dhcp),
        build_udp((CLIENT_V6, 546), (SERVER_V6, 547), payload=dhcpv6),
        build_udp_frame(CLIENT_MAC, SERVER_MAC, (CLIENT, 5353), (SERVER, 5353), mdns),
        build_ip_frame(CLIENT_MAC, SERVER_MAC, CLIENT_V6, SERVER_V6, 58, advertisement),
        build_ip_frame(
            CLIENT_MAC, SERVER_MAC, CLIENT_V6, SERVER_V6, 60, b"\x3a\0" + bytes(6) + advertisement
        ),
        build_ip_frame(
            CLIENT_MAC, SERVER_MAC, CLIENT_V6, SERVER_V6, 44, b"\x3a\0\0\1" + bytes(4) + advertisement
        ),
    ]


@pytest.mark.parametrize(
    "settings", [{}, {"snap_length": 96, "filter": "not tcp port 22"}, {"interfaces": ["any"]}], ids=str
)
def test_messages_are_captured_whole(network, long_messages, settings):
    if "interfaces" in settings:
        del long_messages[2]  # on `any`, the kernel reports a wrong EtherType for a frame with two VLAN tags
    events, decoder = capture_events(network, long_messages, **settings)
    expected = read_protocol_events([(0, frame) for frame in long_messages])
    assert (len(expected.dhcp), len(expected.routers), expected.dns["answer_count"][0]) == (2, 3, 16)
    for actual_array, expected_array in zip(events[1:], expected[1:], strict=True):
        actual_array["time"] = expected_array["time"] = 0
        assert actual_array.tobytes() == expected_array.tobytes()
    assert not any(decoder.get_message_counters().values())


def test_the_user_filter_also_applies_to_messages(network):
    frames = [build_dns_query(client, SERVER, "a" * 60 + ".test") for client in (CLIENT, "127.0.0.3")]
    events, _ = capture_events(network, frames, filter=f"not host {CLIENT}", snap_length=96)
    assert events.dns["client"]["low"].tolist() == [0xFFFF_7F00_0003]


@pytest.mark.parametrize(
    "build_frame", [lambda *ends: build_tcp(*ends, ACK, 1400), lambda *ends: build_udp(*ends, 1400)]
)
def test_other_packets_keep_the_snap_length(network, build_frame):
    """Whole, these packets would take more than the ring buffer's size."""
    frames = [build_frame((CLIENT, 1), (SERVER, 443))] * 3000
    _, decoder = capture_events(network, frames, buffer_megabytes=4)
    assert decoder.get_counters()["pkts"] == len(frames)


def test_a_frame_that_ends_inside_its_headers_is_captured(network):
    _, decoder = capture_events(network, [build_dns_query(CLIENT, SERVER, "a.test")[:35]])
    assert decoder.get_outcome_counts()["truncated"] == 1


def test_a_bridge_and_its_port_give_each_event_once(network):
    network.add_bridge()
    request = build_arp_request(CLIENT_MAC, CLIENT, SERVER)
    reply = build_arp_reply(CLIENT_MAC, CLIENT, SERVER_MAC, SERVER)
    frames = [request, request, reply, build_dns_query(CLIENT, SERVER, "a.test")]
    events, decoder = capture_events(network, frames, interfaces=["br0", "eth0"])
    assert decoder.get_counters()["pkts"] == 2 * len(frames)
    assert (events.neighbors["message_type"].tolist(), len(events.dns)) == ([0, 0, 1], 1)
    assert events.addresses["mac"].tolist() == [parse_mac(CLIENT_MAC)]
    assert decoder.event_pool.byte_count == 0


def test_events_beyond_the_memory_limit_are_counted(network, monkeypatch):
    monkeypatch.setattr("flowwarden.capture.live_source._MAX_PENDING_EVENT_BYTES", 2000)
    events, decoder = capture_events(network, [build_arp_request(CLIENT_MAC, CLIENT, SERVER)] * 100)
    assert 0 < len(events.neighbors) == 100 - decoder.get_message_counters()["messages_dropped"] < 100
