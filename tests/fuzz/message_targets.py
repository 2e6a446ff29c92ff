"""A fuzz target for each protocol parser. An input is one byte that selects the headers, and a message."""

import struct
import zlib
from functools import partial

import numpy as np

from flowwarden.decode.decoder import Decoder
from flowwarden.flows.meter import FlowMeter
from flowwarden.schema.records import FRAME
from packets import MAC_ADDRESSES, build_ethernet, build_ip, build_udp
from protocol_packets import (
    CLIENT_MAC,
    DESTINATION_OPTIONS_HEADER,
    FIRST_FRAGMENT_HEADER,
    V6_REPLY,
    build_arp_request,
    build_dhcp_reply,
    build_dhcp_request,
    build_dhcpv6,
    build_dns_query,
    build_dns_response,
    build_echo,
    build_mdns_response,
    build_neighbor_advertisement,
    build_neighbor_solicitation,
    build_router_advertisement,
)

IPV4, IPV6 = ("10.0.0.1", "10.0.0.2"), ("fd00::1", "fd00::2")


def _build_ip_headers(hosts, protocol, prefix=b""):
    return build_ethernet(build_ip(*hosts, protocol, prefix))


def _build_udp_headers(hosts, source_port, destination_port):
    return build_udp((hosts[0], source_port), (hosts[1], destination_port))


HEADERS = {
    "arp": [MAC_ADDRESSES + b"\x08\x06"],
    "neighbor": [
        _build_ip_headers(IPV6, 58),
        *(
            _build_ip_headers(IPV6, each[0], each[1:])
            for each in (DESTINATION_OPTIONS_HEADER, FIRST_FRAGMENT_HEADER)
        ),
    ],
    "echo": [_build_ip_headers(IPV4, 1), _build_ip_headers(IPV6, 58)],
    "dhcp": [_build_udp_headers(IPV4, 68, 67), _build_udp_headers(IPV4, 67, 68)],
    "dhcpv6": [_build_udp_headers(IPV6, 546, 547), _build_udp_headers(IPV6, 547, 546)],
    "dns": [_build_udp_headers(IPV4, 53, 53), _build_udp_headers(IPV6, 53, 4000)],
    "mdns": [_build_udp_headers(IPV4, 5353, 5353), _build_udp_headers(IPV6, 5353, 5353)],
}

# One meter serves every input, because it takes longer to create than to use.
_decoder = Decoder()
_meter = FlowMeter(64, _decoder)


def check_message(protocol, content):
    """The events are well formed, and depend on no byte after the message. A cut message raises nothing."""
    headers = HEADERS[protocol]
    frame = _build_frame(headers[sum(content[:1]) % len(headers)], content[1:])
    events = _decode_events(frame, len(frame))
    if protocol != "arp" and content[1:]:  # ARP has no length field, and an IPv6 length of 0 means unknown
        assert _decode_events(frame + content[::-1], len(frame) + len(content)) == events
    _decode_events(frame[: len(frame) - zlib.crc32(content) % (len(content) + 1)], len(frame))
    assert _decoder.event_pool.byte_count == 0


def check_events(events):
    for array, field, max_length in ((events.dns, "name", 253), (events.dhcp, "host_name", 64)):
        for event in array:
            text, length = event[field].tobytes().rstrip(b"\0").decode("ascii"), event[f"{field}_length"]
            assert text.isprintable() and len(text) == length <= max_length
            assert field != "name" or (text == text.lower() and (not text or all(text.split("."))))
    for event in events.dns:
        assert event["answer_count"] <= 16 and not event["answers"][2 * event["answer_count"] :].any()


def _build_frame(headers, message):
    frame = bytearray(headers + message)
    if frame[13] != 0x06:
        is_ipv4 = frame[13] == 0
        struct.pack_into(">H", frame, *((16, len(frame) - 14) if is_ipv4 else (18, len(frame) - 54)))
        if frame[23 if is_ipv4 else 20] == 17:
            struct.pack_into(">H", frame, len(headers) - 4, 8 + len(message))
    return bytes(frame)


def _decode_events(frame, wire_length):
    """In a buffer of the frame's size, an out-of-bounds read fails a bounds check or the sanitizer."""
    buffer, frames = (
        np.frombuffer(frame, np.uint8).copy(),
        np.array([(1, 0, len(frame), wire_length, 1)], FRAME),
    )
    assert not list(_meter.add_packets(_decoder.decode_frames(buffer.data, frames)))
    (batch,) = _meter.advance_time()
    check_events(batch.protocol_events)
    return [array.tobytes() for array in batch.protocol_events[1:]]


def _build_seeds():
    dhcp_options = [(52, b"\x03"), (81, b"\x04\0\0\x02pc\0"), (121, b"\x08\x0a\x0a\0\0\1\0\x0a\0\0\2")]
    dhcpv6 = build_dhcpv6(
        V6_REPLY, CLIENT_MAC, IPV6[0], CLIENT_MAC, address=IPV6[1], dns_server=IPV6[0], host_name="pc"
    )
    relayed = dhcpv6[:62] + b"\x0d" + bytes(33) + struct.pack(">HH", 9, len(dhcpv6) - 62) + dhcpv6[62:]
    frames = {
        "arp": [build_arp_request(CLIENT_MAC, *IPV4)],
        "neighbor": [
            build_neighbor_solicitation(CLIENT_MAC, *IPV6),
            build_neighbor_advertisement(CLIENT_MAC, IPV6[0]),
            build_router_advertisement(CLIENT_MAC, IPV6[0], dns_server=IPV6[1], mtu=1400, routes=["::/0"]),
        ],
        "echo": [build_echo(*IPV4, 8), build_echo(*IPV4, 0, is_reply=True)],
        "dhcp": [
            build_dhcp_request(
                CLIENT_MAC, address=IPV4[0], host_name="p" * 70, client_id=b"\xff" + bytes(14)
            ),
            build_dhcp_request(CLIENT_MAC, options=[(81, b"\0\0\0pc.test")]),
            build_dhcp_reply(CLIENT_MAC, IPV4[0], CLIENT_MAC, IPV4[1], options=dhcp_options),
        ],
        "dhcpv6": [dhcpv6, relayed],
        "dns": [
            build_dns_query(*IPV4, [b"a" * 63] * 3 + [b"b" * 61]),
            build_dns_response(*IPV4, "www.a.test", [*IPV4, *IPV6] * 5, data=b"\x01a"),
        ],
        "mdns": [
            build_mdns_response(CLIENT_MAC, IPV4[0], "pc.local", [*IPV4, *IPV6] * 5),
            build_mdns_response(
                CLIENT_MAC, IPV4[0], "pc.local", services=[f"_{n}._udp.local" for n in range(7)]
            ),
        ],
    }
    return {name: [b"\0" + frame[len(HEADERS[name][0]) :] for frame in frames[name]] for name in HEADERS}


MESSAGE_TARGETS = {protocol: partial(check_message, protocol) for protocol in HEADERS}
MESSAGE_SEEDS = _build_seeds()
