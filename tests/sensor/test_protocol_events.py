"""Protocol events on their way from frames to batches."""

import os
from itertools import chain
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.capture import time_order
from flowwarden.capture.capture_set import CaptureSet
from flowwarden.decode.decoder import Decoder
from flowwarden.flows import batch_buffer
from flowwarden.flows.meter import MAX_BATCH_SPAN_US, FlowMeter
from packets import START_SECONDS, SYN, build_pcap, build_tcp
from protocol_packets import (
    CLIENT_MAC,
    build_arp_request,
    build_dns_query,
    build_dns_response,
    build_echo,
    parse_mac,
    set_macs,
)
from sensor.sample_frames import ENCAPSULATIONS, wrap_in_gre
from sensor_runner import analyze_packets, export_flows, read_protocol_events

CLIENT, SERVER = "10.0.0.1", "10.0.0.2"
ARP_REQUEST = build_arp_request(CLIENT_MAC, CLIENT, SERVER)
SEGMENT = build_tcp((CLIENT, 1), (SERVER, 2), SYN)


def get_seconds(events):
    return [round(time_us / 10**6 - START_SECONDS, 6) for time_us in events["time"].tolist()]


def build_numbered(number):
    """Return a frame with one event, which holds `number` as the low bits of `target` or `server`."""
    address = f"10.1.{number // 256}.{number % 256}"
    return (
        build_arp_request(CLIENT_MAC, CLIENT, address)
        if number % 2
        else build_dns_query(CLIENT, address, "a")
    )


def meter_captures(paths, batch_size=5120):
    """Return the (time, number) of the events of `build_numbered`, and the watermark, of each batch."""
    decoder, results = Decoder(), []
    with patch.object(batch_buffer, "BATCH_FLOW_COUNT", batch_size):
        meter = FlowMeter(1024, decoder)
    batches = chain.from_iterable(map(meter.add_packets, CaptureSet(paths, decoder)))
    for batch in chain(batches, meter.flush_flows()):
        events, pairs = batch.protocol_events, []
        assert all((np.diff(array["time"]) >= 0).all() for array in events)
        for array, field in ((events.neighbors, "target"), (events.dns, "server")):
            pairs += zip(get_seconds(array), (array[field]["low"] & 0xFFFF).tolist(), strict=True)
        results.append((sorted(pairs), batch.watermark_us / 10**6 - START_SECONDS))
    assert decoder.event_pool.byte_count == 0
    return results


def write_captures(directory, packet_lists):
    paths = [directory / f"{index}.pcap" for index in range(len(packet_lists))]
    for path, packets in zip(paths, packet_lists, strict=True):
        path.write_bytes(build_pcap(packets))
    return paths


@given(
    st.lists(st.lists(st.integers(0, 2000), min_size=1, max_size=30), min_size=1, max_size=3),
    st.integers(1, 9),
)
def test_merged_files_give_each_event_once_in_time_order(tmp_path_factory, time_lists, batch_size):
    numbers = iter(range(100))
    files = [[(time, next(numbers)) for time in sorted(times)] for times in time_lists]
    packet_lists = [[(time, build_numbered(number)) for time, number in file] for file in files]
    batches = meter_captures(write_captures(tmp_path_factory.mktemp("merge"), packet_lists), batch_size)
    events = [event for pairs, _ in batches for event in pairs]
    assert sorted(events) == sorted(chain(*files))
    assert [time for time, _ in events] == sorted(time for time, _ in events)
    previous_watermark = 0
    for pairs, watermark in batches:
        assert all(previous_watermark <= time <= watermark for time, _ in pairs)
        assert not pairs or pairs[-1][0] - pairs[0][0] <= MAX_BATCH_SPAN_US / 10**6
        previous_watermark = watermark


def test_events_get_the_corrected_sensor_time_of_their_packets(tmp_path):
    """A late packet, an outlier, and then a clock step."""
    times = [100, 101, 100.5, 9000, 102, 103, 10, 11]
    paths = write_captures(tmp_path, [[(time, build_numbered(number)) for number, time in enumerate(times)]])
    ((events, _),) = meter_captures(paths)
    assert events == [(100, 0), (100.5, 2), (100.5, 3), (101, 1), (102, 4), (103, 5), (103, 6), (104, 7)]


def test_no_event_of_a_burst_is_lost(tmp_path):
    batches = meter_captures(
        write_captures(tmp_path, [[(0, build_numbered(0)), (0, build_numbered(1))] * 40_000])
    )
    assert sum(len(pairs) for pairs, _ in batches) == 80_000 and len(batches) > 5


def test_large_events_shorten_the_reorder_buffer(tmp_path):
    frame = build_dns_response(CLIENT, SERVER, ".".join(["a" * 60] * 4), [SERVER] * 16)
    decoder, event_bytes = Decoder(), []
    meter = FlowMeter(1024, decoder)
    with patch.object(time_order, "MAX_EVENT_BYTES", 1 << 20):
        for packets in CaptureSet(write_captures(tmp_path, [[(0, frame)] * 20_000]), decoder):
            event_bytes.append(decoder.event_pool.byte_count)
            list(meter.add_packets(packets))
    assert max(event_bytes) < 4 << 20


def test_a_pipe_gives_events():
    read_end, write_end = os.pipe()
    os.write(write_end, build_pcap([(0, build_numbered(1)), (1, build_numbered(2))]))
    os.close(write_end)
    assert meter_captures([Path(f"/dev/fd/{read_end}")])[0][0] == [(0, 1), (1, 2)]
    os.close(read_end)


def test_a_long_gap_takes_few_batches(tmp_path):
    batches = meter_captures(
        write_captures(tmp_path, [[(time, build_numbered(1)) for time in (0, 1, 86400, 86401)]])
    )
    assert [(len(pairs), watermark) for pairs, watermark in batches] == [(2, 300), (0, 86400), (2, 86401)]


def test_arp_is_neither_skipped_nor_a_flow():
    packets = [(0, ARP_REQUEST), (1, ARP_REQUEST)]
    stats = analyze_packets(packets).stats
    assert (stats["decoder"]["pkts"], stats["decoder"]["arp"], stats["flow"]["total"]) == (2, 2, 0)
    assert not any(stats["flowwarden"]["packets_skipped"].values())
    assert export_flows(packets) == []


def test_a_decoder_without_a_meter_keeps_no_events(tmp_path):
    decoder = Decoder()
    (packets,) = CaptureSet(write_captures(tmp_path, [[(0, build_numbered(n)) for n in range(4)]]), decoder)
    assert (packets["key"]["protocol"].tolist(), decoder.event_pool.byte_count) == ([17, 17], 0)


def test_an_address_is_reported_at_first_sight_each_minute_and_when_its_mac_changes():
    sightings = [(0, 1), (30, 1), (60, 1), (61, 2), (61.1, 1), (61.2, 2), (63, 1), (64, 1)]
    events = read_protocol_events([(time, set_macs(SEGMENT, mac)) for time, mac in sightings]).addresses
    assert list(zip(get_seconds(events), events["mac"], strict=True)) == [(0, 1), (60, 1), (61, 2), (63, 1)]


def test_every_address_but_the_unspecified_ones_is_reported():
    sources = ["0.0.0.0", *(f"10.2.{number // 256}.{number % 256}" for number in range(10_000))]
    frames = [
        build_echo("::", "ff02::1"),
        *(SEGMENT[:26] + bytes(map(int, each.split("."))) + SEGMENT[30:] for each in sources),
    ]
    events = read_protocol_events([(0, frame) for frame in frames]).addresses
    assert (events["address"]["low"] & 0xFFFF).tolist() == list(range(10_000))


@pytest.mark.parametrize("name", ENCAPSULATIONS)
def test_an_encapsulated_message_gives_its_events_and_no_outer_mac(name):
    link_type, wrap = ENCAPSULATIONS[name]
    frame = build_dns_query(CLIENT, SERVER, "a.test", mac="02:aa:bb:cc:dd:ee")
    wrapped = wrap(frame)
    events = read_protocol_events(build_pcap([(0, wrapped)], link_type))
    assert events.dns["name_length"].tolist() == [6]
    if frame[6:12] in wrapped:
        assert events.addresses["mac"].tolist() == [0x02AABBCCDDEE]
    elif wrapped[12:14] == b"\x08\x00":
        assert events.addresses["mac"].tolist() == [0]


@pytest.mark.parametrize(
    ("link_type", "frame"),
    [
        (113, b"\0\1\0\1\0\6" + ARP_REQUEST[6:12] + bytes(2) + ARP_REQUEST[12:]),
        (276, ARP_REQUEST[12:14] + bytes(8) + b"\1\6" + ARP_REQUEST[6:12] + bytes(2) + ARP_REQUEST[14:]),
        *((1, ENCAPSULATIONS[name][1](ARP_REQUEST)) for name in ("vxlan", "erspan 2", "tzsp", "pseudowire")),
        *(
            (
                1,
                wrap_in_gre(
                    0, 0x8200, b"\x08" + flags + bytes(2) + macs + b"\xaa\xaa\x03\0\0\0" + ARP_REQUEST[12:]
                ),
            )
            for flags, macs in (
                (b"\1", bytes(6) + ARP_REQUEST[6:12] + ARP_REQUEST[:6] + bytes(2)),
                (b"\2", ARP_REQUEST[:6] + bytes(6) + ARP_REQUEST[6:12] + bytes(2)),
                (b"\3", bytes(12) + ARP_REQUEST[:6] + bytes(2) + ARP_REQUEST[6:12]),
            )
        ),
    ],
    ids=["sll", "sll2", "vxlan", "erspan", "tzsp", "pseudowire", "to ds", "from ds", "four addresses"],
)
def test_encapsulated_arp_has_the_macs_of_its_frame(link_type, frame):
    (event,) = read_protocol_events(build_pcap([(0, frame)], link_type)).neighbors
    assert (event["source_mac"], event["destination_mac"]) == (parse_mac(CLIENT_MAC), 2**48 - 1)
