"""Password guessing on any service, and the legitimate clients that resemble it."""

import random

import pytest

from packets import ACK, FIN, PSH, build_handshake, build_tcp
from sensor_runner import analyze_packets
from traffic import IPV4, IPV6

SERVICE = IPV4.victim, 4711
MEDIUM, LOW = 2, 3
STEADY_RETRIES = "Repeated failed logins: a stale password, or slow password guessing"


def build_session(time, client, messages, closed_by_server=False, server=SERVICE):
    """A positive integer is the client's message, a negative one the server's, and a float is a delay."""
    packets = build_handshake(time, client, server)
    time += 0.002
    for message in messages:
        if isinstance(message, float):
            time += message
        else:
            endpoints = (client, server) if message > 0 else (server, client)
            packets.append((time := time + 0.011, build_tcp(*endpoints, PSH | ACK, abs(message))))
    first, second = (server, client) if closed_by_server else (client, server)
    return [
        *packets,
        (time + 0.002, build_tcp(first, second, FIN | ACK)),
        (time + 0.004, build_tcp(second, first, FIN | ACK)),
    ]


def build_sessions(protocol, count, period, get_length=lambda: 8, get_source=lambda number: IPV4.attacker):
    build_messages, closed_by_server = protocol
    return [
        packet
        for number in range(count)
        for packet in build_session(
            number * period,
            (get_source(number), 20000 + number),
            build_messages(get_length()),
            closed_by_server,
        )
    ]


def create_word_list(seed=0):
    """Return a function that gives the length of the next password."""
    rng = random.Random(seed)
    return lambda: rng.randint(5, 12)


def drop_packets(packets, rate):
    rng = random.Random(1)
    return [packet for packet in packets if rng.random() >= rate]


def get_severities(result):
    return [alert["alert"]["severity"] for alert in result.alerts]


TLS_HANDSHAKE = [517, -1400, 80, -500]
# Each has the messages for a password's length, and whether the server closes the connection.
DISCONNECTING = (lambda length: [27 + length, -4], True)
DELAYING = (lambda length: [*TLS_HANDSHAKE, 40, -120, 55 + length, 2.0, -80, 24], False)
EXPLAINING = (lambda length: [20 + length, -70], False)
HASHING = (lambda length: [-90, 190, -75], True)


@pytest.mark.parametrize("loss_rate", [0, 0.1])
@pytest.mark.parametrize(
    "protocol",
    [DISCONNECTING, DELAYING, EXPLAINING, HASHING],
    ids=["disconnecting", "delaying", "explaining", "hashing"],
)
def test_guessing_is_found_whichever_way_the_server_refuses(protocol, loss_rate):
    packets = build_sessions(protocol, 120, 0.2, create_word_list())
    result = analyze_packets(drop_packets(packets, loss_rate))
    assert result.incidents == [("brute-force", IPV4.attacker, IPV4.victim)]


@pytest.mark.parametrize("period", [0.05, 1])
def test_a_client_that_logs_in_for_every_request_raises_no_alert(period):
    rng = random.Random(0)
    protocol = lambda length: [30, -5, 50, -5, rng.randint(200, 600), -5], False
    assert analyze_packets(build_sessions(protocol, 300, period)).alerts == []


@pytest.mark.parametrize(
    ("protocol", "period", "loss_rate"),
    [(DISCONNECTING, 10, 0), (DELAYING, 60, 0), (DELAYING, 60, 0.1), (HASHING, 600, 0)],
)
def test_a_stale_password_for_24_hours_gives_one_low_alert(protocol, period, loss_rate):
    result = analyze_packets(drop_packets(build_sessions(protocol, 86400 // period, period), loss_rate))
    assert result.signatures == {STEADY_RETRIES}
    assert get_severities(result) == [LOW]


@pytest.mark.parametrize("protocol", [DISCONNECTING, DELAYING, HASHING])
def test_a_stale_password_for_ten_minutes_raises_no_alert(protocol):
    assert analyze_packets(build_sessions(protocol, 60, 10)).alerts == []


@pytest.mark.parametrize(
    ("messages", "expected_severities"),
    [([28, -64], [LOW]), ([53, -64, 14, -34], [LOW]), ([28, -5, 14, -64], [])],
    ids=["refused", "refused twice", "accepted"],
)
def test_a_stale_redis_password_gives_one_low_alert(messages, expected_severities):
    packets = [
        packet
        for number in range(400)
        for packet in build_session(
            number * 10, (IPV4.attacker, 20000 + number), messages, server=(IPV4.victim, 6379)
        )
    ]
    assert get_severities(analyze_packets(packets)) == expected_severities


def test_guessing_is_found_after_the_report_of_a_stale_password():
    stale = build_sessions(DISCONNECTING, 400, 10)
    guessing = [
        (time + 4000, frame) for time, frame in build_sessions(DISCONNECTING, 80, 0.3, create_word_list())
    ]
    assert get_severities(analyze_packets(stale + guessing))[:2] == [LOW, MEDIUM]


@pytest.mark.parametrize(
    "protocol",
    [
        (lambda length: [*TLS_HANDSHAKE, 60, -400, 45, -320, 36, -90], True),
        (lambda length: [120, -250], True),
        (lambda length: [*TLS_HANDSHAKE, 300, 2.0, -700, 24, -24], False),
    ],
    ids=["mailbox", "HTTP", "slow HTTPS"],
)
def test_hours_of_successful_polling_raise_no_alert(protocol):
    assert analyze_packets(build_sessions(protocol, 200, 60)).alerts == []


def test_an_https_health_check_twice_a_second_raises_no_alert():
    protocol = lambda length: [*TLS_HANDSHAKE, 111, -527], True
    assert analyze_packets(build_sessions(protocol, 200, 0.5)).alerts == []


def test_polling_whose_replies_are_captured_before_their_requests_raises_no_alert():
    protocol = lambda length: [-17, 27, -290, 18, *[5.0, -17, 18] * (length // 2 + 1)], False
    assert analyze_packets(build_sessions(protocol, 100, 40, create_word_list())).alerts == []


def test_guessing_from_many_sources_is_one_incident():
    packets = build_sessions(DELAYING, 60, 1, create_word_list(), IPV4.get_external_address)
    result = analyze_packets(packets)
    assert result.signatures == {"Password guessing from many sources"}
    assert [(family, victim) for family, _, victim in result.incidents] == [("brute-force", IPV4.victim)]
    assert result.alerts[-1]["alert"]["context"]["counts"]["sources"] >= 50


def test_occasional_typing_errors_of_many_users_raise_no_alert():
    packets = build_sessions(DELAYING, 100, 120, create_word_list(), IPV4.get_external_address)
    assert analyze_packets(packets).alerts == []


SESSION_GUESSES = {
    "plain": ([], lambda length: [20 + length, -64]),
    "HTTPS": (TLS_HANDSHAKE, lambda length: [180 + length // 3 * 4, -400, -250]),
    "delayed": ([-30], lambda length: [12, -5, 7 + length, 1.0, -30]),
}


@pytest.mark.parametrize(("hosts", "loss_rate"), [(IPV4, 0), (IPV6, 0), (IPV4, 0.1)])
@pytest.mark.parametrize("name", SESSION_GUESSES)
def test_guessing_in_one_connection_is_found(name, hosts, loss_rate):
    (preamble, build_attempt), get_length = SESSION_GUESSES[name], create_word_list()
    messages = preamble + [message for _ in range(300) for message in build_attempt(get_length())]
    packets = build_session(0, (hosts.attacker, 20000), messages, server=(hosts.victim, 4711))
    # A loss among the first replies looks like a successful login, so the rule needs those intact.
    result = analyze_packets(packets[:20] + drop_packets(packets[20:], loss_rate))
    assert result.signatures == {"Password guessing in one connection"}
    assert result.incidents == [("brute-force", hosts.attacker, hosts.victim)]


SESSION_WORKLOADS = {
    "updates": ([], lambda length: [40 + length, -5]),
    "telemetry": ([], lambda length: [250 + length, -150]),
    "queries after a login": ([30, -5], lambda length: [20 + length, -64]),
    "polling": ([], lambda length: [12, -64]),
    "lookups": ([], lambda length: [20 + length, -60 - 7 * length]),
}


@pytest.mark.parametrize("name", SESSION_WORKLOADS)
def test_a_busy_connection_raises_no_alert(name):
    (preamble, build_request), get_length = SESSION_WORKLOADS[name], create_word_list()
    messages = preamble + [message for _ in range(300) for message in build_request(get_length())]
    assert analyze_packets(build_session(0, (IPV4.attacker, 20000), messages)).alerts == []


@pytest.mark.parametrize("connections_per_client", [1, 3])
def test_other_clients_do_not_evict_a_slow_guesser(connections_per_client):
    background = [
        packet
        for number in range(6000)
        for packet in build_session(
            number / 10,
            (IPV4.get_external_address(number // connections_per_client), 20000 + number),
            [300, -1200],
            server=(IPV4.victim, 443),
        )
    ]
    guessing = build_sessions(DELAYING, 30, 20, create_word_list())
    result = analyze_packets(background + guessing, limits={"flows": 512})
    assert result.incidents == [("brute-force", IPV4.attacker, IPV4.victim)]
    assert result.stats["flowwarden"]["conversations_evicted"] > 1000


def test_no_eviction_is_counted_while_the_tables_have_room():
    result = analyze_packets(build_sessions(HASHING, 50, 1000) + build_sessions(EXPLAINING, 50, 1000))
    assert result.stats["flowwarden"]["conversations_evicted"] == 0
