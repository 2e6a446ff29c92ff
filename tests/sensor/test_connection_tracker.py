"""Connection records: roles, states and totals, also on a tap that reorders or omits packets."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.pipeline.batch_reader import read_batches
from flowwarden.schema.findings import Endpoints
from packets import (
    ACK,
    FIN,
    PSH,
    RST,
    SYN,
    build_connection,
    build_handshake,
    build_icmp_error,
    build_rejected,
    build_tcp,
    build_udp,
)
from sensor.attacks import for_each_ip_version
from sensor_runner import analyze_packets, write_temporary_capture
from traffic import IPV4, build_flood, build_polling, build_port_scan, select_sender

STATES = ("unanswered", "rejected", "half-open", "midstream", "established", "reset")
ECN_FLAGS = 0xC0
CLIENT, SERVER = (IPV4.attacker, 40000), (IPV4.victim, 50051)


def read_records(packets):
    with write_temporary_capture(packets) as path:
        return [record for batch in read_batches(path) for record in batch.connection_records]


def get_client(record):
    endpoints = Endpoints.from_key(record["key"])
    return str(endpoints.source), endpoints.source_port


def space_frames(*frames):
    return [(index / 100, frame) for index, frame in enumerate(frames)]


def build_states(client, server):
    def from_client(flags, size=0):
        return build_tcp(client, server, flags, size)

    def from_server(flags, size=0):
        return build_tcp(server, client, flags, size)

    query = build_udp(client, server, 30)
    return [
        ("unanswered", space_frames(from_client(SYN), from_client(SYN))),
        ("unanswered", space_frames(query)),
        ("rejected", build_rejected(0, client, server)),
        ("rejected", space_frames(from_server(RST | ACK), from_client(SYN))),
        ("rejected", space_frames(query, build_icmp_error(server[0], client[0], query))),
        ("half-open", space_frames(from_client(SYN), from_server(SYN | ACK), from_client(RST))),
        ("established", build_connection(0, client, server)),
        ("established", space_frames(query, build_udp(server, client, 90))),
        ("established", space_frames(from_client(SYN | ECN_FLAGS), from_server(SYN | ACK), from_client(ACK))),
        ("established", space_frames(from_server(SYN | ACK), from_client(SYN), from_client(ACK))),
        ("established", space_frames(from_server(SYN | ACK), from_client(ACK), from_client(FIN | ACK))),
        ("reset", [*build_handshake(0, client, server), (1, from_server(RST))]),
    ]


@for_each_ip_version
def test_the_first_packets_decide_the_client_and_the_state(hosts):
    client = (hosts.attacker, 40000)
    for expected_state, packets in build_states(client, (hosts.victim, 50051)):
        (record,) = read_records(packets)
        assert (get_client(record), STATES[record["state"]]) == (client, expected_state)


def test_ports_decide_the_client_of_a_midstream_connection():
    server = (IPV4.victim, 443)
    (record,) = read_records(
        space_frames(build_tcp(server, CLIENT, ACK, 900), build_tcp(CLIENT, server, ACK))
    )
    assert (get_client(record), STATES[record["state"]]) == (CLIENT, "midstream")


@given(st.lists(st.integers(-1400, 1400).filter(bool), min_size=1, max_size=200), st.sampled_from([0.01, 3]))
def test_the_final_record_has_the_totals_of_each_direction(sizes, pause):
    records = read_records(build_connection(0, CLIENT, SERVER, sizes, pause))
    assert [record["record_index"] for record in records] == list(range(len(records)))
    assert [record["is_final"] for record in records] == [0] * (len(records) - 1) + [1]
    for totals, sent in (
        (records[-1]["client_totals"], [size for size in sizes if size > 0] + [0] * 3),
        (records[-1]["server_totals"], [-size for size in sizes if size < 0] + [0]),
    ):
        assert totals.tolist() == (len(sent), sum(sent))


@pytest.mark.parametrize("protocol", ["tcp", "udp"])
def test_an_open_connection_emits_records_periodically(protocol):
    def build_packet(*endpoints):
        return build_tcp(*endpoints, PSH | ACK, 100) if protocol == "tcp" else build_udp(*endpoints, 100)

    packets = [
        (time, build_packet(*(CLIENT, SERVER)[:: 1 if time % 20 else -1])) for time in range(10, 3600, 10)
    ]
    times = [record["time"] / 1e6 for record in read_records(packets)]
    assert len(times) > 8 and max(later - earlier for earlier, later in pairwise(times)) <= 490


def test_flows_to_a_high_port_are_scored_with_and_without_ecn():
    def count_scored(syn_flags):
        packets = []
        for index in range(10):
            client = (IPV4.attacker, 40000 + index)
            packets += [
                (index, build_tcp(client, SERVER, syn_flags)),
                *build_connection(index, client, SERVER)[1:],
            ]
        return analyze_packets(packets).stats["flowwarden"]["flows_scored"]

    assert count_scored(SYN) == count_scored(SYN | ECN_FLAGS) == 10


@pytest.mark.parametrize("sender", [IPV4.attacker, IPV4.victim], ids=["client", "server"])
def test_a_one_way_capture_is_noticed_and_its_silence_is_no_failure(sender):
    def build_exchange(index):
        endpoints = (IPV4.attacker, 1024 + index), (IPV4.victim, 123)
        return build_udp(*endpoints[:: 1 if sender == IPV4.attacker else -1], 48)

    polling = [
        packet
        for n in range(5)
        for packet in build_connection(n / 10, (IPV4.attacker, 900 + n), SERVER, (90, -90) * 3)
    ]
    exchanges = [(1 + time, frame) for time, frame in build_flood(build_exchange, rate=400, seconds=10)]
    result = analyze_packets(select_sender(polling, sender) + exchanges)
    assert result.alerts == [] and result.stats["flowwarden"]["one_way_capture"] == 1
    result = analyze_packets(polling + exchanges)
    assert result.alerts and result.stats["flowwarden"]["one_way_capture"] == 0


def test_a_syn_scan_is_found_in_a_one_way_capture():
    scan = [(100 + time, frame) for time, frame in build_port_scan(IPV4)]
    result = analyze_packets(select_sender(build_polling(IPV4, count=10) + scan, IPV4.attacker))
    assert result.stats["flowwarden"]["one_way_capture"] == 1 and result.signatures == {"Port scan"}
