import random
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.capture.pcap_parser import PcapParser
from flowwarden.decode.decoder import Decoder
from flowwarden.flows import batch_buffer
from flowwarden.flows.meter import FlowMeter
from flowwarden.schema.records import PACKET
from packets import (
    ACK,
    FIN,
    RST,
    START_SECONDS,
    SYN,
    build_connection,
    build_handshake,
    build_pcap,
    build_ping,
    build_rejected,
    build_tcp,
    build_udp,
    sort_by_time,
)
from sensor_runner import analyze_packets, export_flows

CLIENT, SERVER = ("10.0.0.1", 40000), ("10.0.0.2", 80)


def export_packet_counts(packets):
    return [
        (row["Src Port"], int(row["Tot Fwd Pkts"]), int(row["Tot Bwd Pkts"])) for row in export_flows(packets)
    ]


def decode_packets(packets):
    chunk = memoryview(build_pcap(packets))
    frames, consumed_size = PcapParser().parse_chunk(chunk)
    assert consumed_size == len(chunk)
    return Decoder().decode_frames(chunk, frames)


def collect_flows(*batch_iterators):
    return np.concatenate([batch.flows.copy() for batches in batch_iterators for batch in batches])


def test_the_first_fin_ends_a_flow_and_the_teardown_starts_another():
    assert export_packet_counts(build_connection(0, CLIENT, SERVER)) == [("40000", 4, 2), ("80", 1, 1)]


def test_a_server_may_close_first_and_repeat_its_fin():
    fin_packets = [(time, build_tcp(SERVER, CLIENT, FIN | ACK)) for time in (1, 2, 3)]
    assert export_packet_counts(build_handshake(0, CLIENT, SERVER) + fin_packets) == [
        ("40000", 2, 2),
        ("80", 2, 0),
    ]


def test_reset_and_port_reuse_do_not_end_a_flow():
    packets = [
        *build_handshake(0, CLIENT, SERVER),
        (1, build_tcp(CLIENT, SERVER, RST)),
        *build_handshake(2, CLIENT, SERVER),
    ]
    assert export_packet_counts(packets) == [("40000", 5, 2)]


def test_after_the_active_timeout_a_new_flow_inherits_the_direction():
    packets = [
        (0, build_udp(CLIENT, SERVER, 1)),
        (120, build_udp(SERVER, CLIENT, 1)),
        (120.000001, build_udp(SERVER, CLIENT, 9)),
    ]
    assert export_packet_counts(packets) == [("40000", 1, 1), ("40000", 1, 0)]
    assert export_flows(packets)[1]["TotLen Fwd Pkts"] == "9"


def test_time_is_monotonic():
    times = [0, 1.5, 1.4, -3600, -3599, 3, 4]
    (row,) = export_flows(build_pcap([(time, build_udp(CLIENT, SERVER, 1)) for time in times]))
    assert (row["Tot Fwd Pkts"], row["Flow IAT Min"], row["Flow Duration"]) == ("7", "0", "4000000")


def test_flows_expire_when_no_packet_arrives():
    meter, packets = FlowMeter(256), decode_packets([(0, build_tcp(CLIENT, SERVER, SYN))])
    assert not len(
        collect_flows(meter.add_packets(packets), meter.advance_time((START_SECONDS + 119) * 10**6))
    )
    flows = collect_flows(meter.advance_time((START_SECONDS + 121) * 10**6))
    assert flows["start"].tolist() == [START_SECONDS * 10**6]


def test_a_full_table_counts_evictions_and_keeps_established_connections():
    meter = FlowMeter(256)
    flood = [(1 + n / 1e4, build_tcp((f"10.9.{n >> 8}.{n & 255}", 1), SERVER, SYN)) for n in range(5000)]
    packets = decode_packets(
        [*build_handshake(0, CLIENT, SERVER), *flood, (3, build_tcp(CLIENT, SERVER, ACK))]
    )
    flows = collect_flows(meter.add_packets(packets), meter.flush_flows())
    assert meter.table.eviction_count == 5001 - 256
    assert sorted(flows["forward_sizes"]["count"]) == [1] * 5000 + [3]


@given(
    st.lists(
        st.tuples(st.integers(0, 400), st.integers(0, 63), st.booleans(), st.floats(-3, 30)), max_size=600
    )
)
def test_no_packet_is_lost_for_any_flags_and_times(steps):
    time, packets = 10_000, []
    for port, flags, is_forward, gap in steps:
        time += gap
        endpoints = [("10.0.0.1", port), SERVER]
        packets.append((time, build_tcp(*(endpoints if is_forward else endpoints[::-1]), flags)))
    rows = export_flows(build_pcap(packets))
    assert sum(int(row["Tot Fwd Pkts"]) + int(row["Tot Bwd Pkts"]) for row in rows) == len(packets)
    assert all(0 <= int(row["Flow Duration"]) <= 120 * 10**6 for row in rows)
    assert analyze_packets(build_pcap(packets), limits={"flows": 256}).stats["flow"]["active"] == 0


@pytest.mark.parametrize("seed", range(3))
def test_flows_expire_on_time_while_most_leave_their_queue_early(seed):
    rng, packets, expected_times = random.Random(seed), [], {}
    for port in range(1, 3000):
        start, duration = port / 4, rng.choice([0.1, 7.1, 90.1, None])
        packets.append((start, build_tcp(("10.0.0.1", port), SERVER, SYN)))
        if duration:
            packets.append((start + duration, build_tcp(("10.0.0.1", port), SERVER, FIN)))
        expected_times[port] = round((START_SECONDS + start + (duration or 120)) * 10**6)
    packets.append((1000, build_udp(CLIENT, SERVER)))
    meter = FlowMeter(512)
    flows = collect_flows(meter.add_packets(decode_packets(sort_by_time(packets))), meter.advance_time())
    assert dict(zip(flows["key"]["source_port"], flows["export_time"], strict=True)) == pytest.approx(
        expected_times, abs=1
    )
    assert (len(flows), meter.table.eviction_count) == (len(expected_times), 0)


def test_flows_are_found_after_the_hash_index_has_grown():
    def record_replies(batches):
        for batch in batches:
            reply_counts.extend(batch.flows["backward_sizes"]["count"].tolist())

    meter, packets, reply_counts = FlowMeter(2**18), np.zeros(140_000, PACKET), []
    packets["time"], packets["key"]["protocol"] = START_SECONDS * 10**6, 17
    for client, server in (("source", "destination"), ("destination", "source")):
        packets["key"][client]["low"], packets["key"][server]["low"] = np.arange(len(packets)) + 1, 0
        for part in np.split(packets, 20):
            record_replies(meter.add_packets(part))
    record_replies(meter.flush_flows())
    assert reply_counts == [1] * len(packets)


def build_random_traffic(seed):
    """Return connections in every state, with gaps that cross each timeout and reused ports."""
    rng, time, packets = random.Random(seed), 0, []
    for _ in range(300):
        time += rng.choice([0.001] * 30 + [0.5] * 6 + [4, 35, 130])
        client, server = (f"10.0.1.{rng.randrange(4)}", rng.randrange(40000, 40040)), SERVER
        connection = build_connection(time, client, server, (200, 20, -900, 20), rng.choice([0.01, 12, 50]))
        packets += rng.choice(
            [
                connection,
                connection[: rng.randrange(1, len(connection))],
                connection[rng.randrange(len(connection)) :],
                build_rejected(time, client, server),
                [(time, build_udp(client, server, 40))],
                [(time, build_ping(client[0], server[0]))],
            ]
        )
    return sort_by_time(packets)


def run_meter(packets, capacity, batch_flow_count, idle_seconds):
    """Return the number of batches, and all records of each event type."""
    with patch.object(batch_buffer, "BATCH_FLOW_COUNT", batch_flow_count):
        meter = FlowMeter(capacity)
    end_time_us = int(packets["time"][-1]) + idle_seconds * 10**6
    batches = [
        [array.tolist() for array in (batch.flows, batch.connection_events, batch.connection_records)]
        for step in (meter.add_packets(packets.copy()), meter.advance_time(end_time_us), meter.flush_flows())
        for batch in step
    ]
    return len(batches), [
        [record for part in parts for record in part] for parts in zip(*batches, strict=True)
    ]


@given(
    st.integers(0, 2**32), st.sampled_from([16, 64, 4096]), st.integers(1, 9), st.sampled_from([0, 40, 500])
)
def test_output_does_not_depend_on_the_batch_size(seed, capacity, batch_flow_count, idle_seconds):
    packets = decode_packets(build_random_traffic(seed))
    large_batch_count, expected_output = run_meter(packets, capacity, 5120, idle_seconds)
    small_batch_count, output = run_meter(packets, capacity, batch_flow_count, idle_seconds)
    assert large_batch_count == 2 and small_batch_count > 10 and all(expected_output)
    assert output == expected_output
