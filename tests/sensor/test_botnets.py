"""Generated domains and searches for peers, and the benign traffic that resembles them."""

import random
from itertools import product

import pytest

from packets import build_connection, build_udp
from protocol_packets import NXDOMAIN, TYPE_A, TYPE_AAAA, TYPE_MX
from sensor.covert_attacks import (
    CLIENT,
    RESOLVER,
    UPSTREAM,
    build_generated_lookups,
    build_lookups,
    build_peer_search,
    build_tcp_attempts,
    build_uplink_traffic,
    list_hex_labels,
    list_random_labels,
    list_scattered_addresses,
)
from sensor_runner import analyze_packets

SERVER_FAILURE = 2
WORDS = ["ad", "click", "metric", "pixel", "track", "media", "stat", "banner", "cloud", "shop", "news", "tag"]
READABLE_LABELS = ["".join(words) for words in product(WORDS, repeat=2)]
READABLE_DOMAINS = [f"{label}.com" for label in READABLE_LABELS]
# Some real domains are abbreviations.
MIXED_DOMAINS = random.Random(0).sample(
    READABLE_DOMAINS + [f"{label}.net" for label in list_random_labels(30, 7)], 174
)

GENERATORS = {
    "letters": build_generated_lookups,
    "short labels": lambda: build_generated_lookups(list_random_labels(60, 6), "{}.ws"),
    "long hashes": lambda: build_generated_lookups(list_hex_labels(300, 32), "{}.info"),
    "www and a suffix of two labels": lambda: build_generated_lookups(template="www.{}.co.uk"),
    "a dynamic DNS provider": lambda: build_generated_lookups(template="{}.duckdns.org"),
    "the test domain": lambda: build_generated_lookups(template="{}.test"),
    "one lookup in 5 minutes": lambda: build_generated_lookups(list_random_labels(60), interval=300),
    "during browsing": lambda: (
        build_generated_lookups(list_random_labels(60))
        + build_lookups(READABLE_DOMAINS, 3, addresses=["203.0.113.9"])
    ),
    "through a local resolver": lambda: (
        build_generated_lookups() + build_generated_lookups(client=RESOLVER, server=UPSTREAM, start=0.001)
    ),
}
DNS_LOOKALIKES = {
    **{
        f"Chromium's probes as {template}": lambda template=template: build_generated_lookups(
            template=template
        )
        for template in ("{}", "{}.lan", "{}.local", "{}.home.arpa", "{}.fritz.box", "{}.corp.example.com")
    },
    "an ad blocker": lambda: build_generated_lookups(MIXED_DOMAINS, "cdn.{}"),
    "an outage that denies every name": lambda: build_generated_lookups(MIXED_DOMAINS, "{}"),
    "an outage that fails every query": lambda: build_lookups(
        [f"{label}.com" for label in list_random_labels(100)], response_code=SERVER_FAILURE
    ),
    "a few dead domains that are retried": lambda: build_generated_lookups(
        list_random_labels(8) * 50, interval=30, query_types=(TYPE_A, TYPE_AAAA)
    ),
    "a busy resolver": lambda: (
        build_generated_lookups(list_random_labels(300), interval=0.3)
        + build_lookups([f"site{index}.org" for index in range(900)], 0.1, addresses=["203.0.113.9"])
    ),
    "a mail server that checks senders": lambda: build_generated_lookups(query_types=(TYPE_MX,)),
    "Punycode": lambda: build_generated_lookups(template="xn--{}.com"),
    "the Internet asks a local name server": lambda: build_generated_lookups(client=UPSTREAM),
}


@pytest.mark.parametrize("name", GENERATORS)
def test_generated_domains_are_one_incident(name):
    assert analyze_packets(GENERATORS[name]()).incidents == [("botnet", CLIENT, RESOLVER)]


def test_the_summary_names_a_domain_that_failed():
    domains = [f"{label}.com" for label in list_random_labels(40)]
    context = analyze_packets(build_lookups(domains, response_code=NXDOMAIN)).alerts[0]["alert"]["context"]
    assert context["domain"] in domains
    assert f"{context['counts']['events']} unreadable domains" in context["summary"]
    assert context["domain"] in context["summary"]


@pytest.mark.parametrize("name", DNS_LOOKALIKES)
def test_failed_lookups_with_a_benign_cause_raise_no_alert(name):
    assert analyze_packets(DNS_LOOKALIKES[name]()).incidents == []


PEERS = list_scattered_addresses(120)
SEARCHES = {
    "UDP peers of which some answer": build_peer_search,
    "web ports": lambda: build_tcp_attempts(PEERS, (80, 80, 80, 8080, 443)) + build_uplink_traffic(120),
    "slow Telnet worm": lambda: build_tcp_attempts(list_scattered_addresses(600), (23,)),
}


def build_named_attempts():
    lookups = [
        packet
        for index, peer in enumerate(PEERS)
        for packet in build_lookups([f"node{index}.example.com"], start=index, addresses=[peer])
    ]
    return lookups + build_tcp_attempts(PEERS, (8883,))


def build_browsing(failure_interval):
    """With encrypted DNS, no address has a name."""
    peers, packets = list_scattered_addresses(400), []
    for index, peer in enumerate(peers):
        if index % failure_interval:
            packets += build_connection(index, (CLIENT, 40000 + index), (peer, 443))
    return packets + build_tcp_attempts(peers[::failure_interval], (443,), failure_interval)


def build_lost_peers():
    packets = build_tcp_attempts(PEERS, (8883,))
    packets = [(time + 7200, frame) for time, frame in packets]
    for index, peer in enumerate(PEERS):
        packets += build_connection(index, (CLIENT, 40000 + index), (peer, 8883))
    return packets


PEER_LOOKALIKES = {
    "BitTorrent": lambda: build_peer_search(
        [port for index in range(100) for port in (6881, 20000 + index, 50000, 50000)], 400
    ),
    "a game's server browser": lambda: build_peer_search((26000, 26000, 26000, 26001), 400),
    "a Bitcoin node": lambda: build_tcp_attempts(PEERS, (8333,)),
    "STUN for calls": lambda: build_peer_search((3478,)),
    "an NTP pool": lambda: build_peer_search((123,)),
    "a recursive resolver": lambda: build_peer_search((53,)),
    "an uplink outage": lambda: build_tcp_attempts(PEERS, (443,)),
    "an outage that ends": lambda: (
        build_tcp_attempts(PEERS, (80, 443)) + build_connection(115, (CLIENT, 50000), (UPSTREAM, 443))
    ),
    "a maker's pool that DNS names": build_named_attempts,
    "a maker's fixed pool": lambda: [
        (index * 5, build_udp((CLIENT, 30000 + index), (PEERS[index % 30], 32100), 40))
        for index in range(600)
    ],
    "peers that worked before": build_lost_peers,
    "browsing with blocked trackers": lambda: build_browsing(3),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_for_peers_is_one_incident(name):
    result = analyze_packets(SEARCHES[name]())
    assert [incident[:2] for incident in result.incidents] == [("botnet", CLIENT)]
    assert result.alerts[0]["dest_ip"] in result.alerts[0]["alert"]["context"]["summary"]


def test_a_fast_worm_is_only_a_sweep():
    result = analyze_packets(build_tcp_attempts(list_scattered_addresses(1500), (23,), 0.04))
    assert [incident[:2] for incident in result.incidents] == [("scan", CLIENT)]


@pytest.mark.parametrize("name", PEER_LOOKALIKES)
def test_benign_failures_in_many_networks_raise_no_alert(name):
    assert analyze_packets(PEER_LOOKALIKES[name]()).incidents == []
