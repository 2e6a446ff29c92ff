from ipaddress import ip_address
from pathlib import Path

import pytest
from publicsuffixlist import PSLFILE, PublicSuffixList

from flowwarden.pipeline.batch_reader import read_batches
from flowwarden.site.domains import DomainCache
from flowwarden.site.public_suffixes import get_registered_domain
from packets import build_connection
from protocol_packets import build_dns_lookup, build_dns_response, build_mdns_response
from sensor_runner import write_temporary_capture

CLIENT, OTHER_CLIENT, RESOLVER, SERVER = "192.168.1.10", "192.168.1.11", "192.168.1.1", "203.0.113.9"
DAY = 86400


def feed_packets(packets, cache=None):
    cache = cache or DomainCache(capacity=64)
    with write_temporary_capture(packets) as path:
        for batch in read_batches(path, with_protocol_events=True):
            cache.process_batch(batch)
    return cache


def find_domain(cache, address=SERVER, client=CLIENT):
    return cache.find_domain(ip_address(address), ip_address(client))


def build_visit(time, name="api.example.com"):
    lookup = build_dns_lookup(time, CLIENT, RESOLVER, name, [SERVER], ttl=5)
    return lookup + build_connection(time + 1, (CLIENT, 40000), (SERVER, 443))


def build_answer_flood(time):
    names_and_addresses = [(f"{index}.flood.example", [f"198.51.100.{index}"]) for index in range(200)] * 2
    return [(time, build_dns_response(OTHER_CLIENT, RESOLVER, *each)) for each in names_and_addresses]


def test_registered_domains_agree_with_the_library_for_every_rule():
    library = PublicSuffixList()
    lines = Path(PSLFILE).read_text(encoding="utf-8").splitlines()
    suffixes = [line.lstrip("!*.").encode("idna").decode() for line in lines if line and line[0] != "/"]
    names = [prefix + suffix for suffix in [*suffixes, "lan"] for prefix in ("", "a.", "c.b.a.")]
    assert list(map(get_registered_domain, names)) == list(map(library.privatesuffix, names))
    assert get_registered_domain("WWW.Example.CO.UK.") == "example.co.uk"
    assert get_registered_domain("") is None


def test_each_client_keeps_its_own_name_for_a_shared_address():
    packets = build_dns_lookup(0, CLIENT, RESOLVER, "First.example", [SERVER, "2001:db8::9"])
    cache = feed_packets(packets + build_dns_lookup(1, OTHER_CLIENT, RESOLVER, "second.example", [SERVER]))
    assert find_domain(cache) == find_domain(cache, "2001:db8::9") == "first.example"
    assert (
        find_domain(cache, client="192.168.1.99") == cache.find_domain(ip_address(SERVER)) == "second.example"
    )


def test_blocked_names_and_mdns_name_nothing():
    packets = build_dns_lookup(0, CLIENT, RESOLVER, "ads.example", ["0.0.0.0", "::"])
    cache = feed_packets([*packets, (1, build_mdns_response(2, CLIENT, "laptop.local"))])
    assert cache.get_counters()["domains_cached"] == 0


def test_an_unsolicited_response_replaces_no_name():
    forged = build_dns_response(CLIENT, RESOLVER, "forged.example", [SERVER], transaction_id=2)
    assert find_domain(feed_packets([*build_visit(0), (9, forged)])) == "api.example.com"


def test_a_long_name_loses_its_first_labels():
    name = ".".join(["a" * 60, "b" * 60, "c" * 60, "example.com"])
    assert find_domain(feed_packets(build_visit(0, name))) == f"{'c' * 60}.example.com"


@pytest.mark.parametrize(("last_use_day", "expected"), [(20, "api.example.com"), (5, None)])
def test_a_name_lasts_while_connections_use_it(last_use_day, expected):
    packets = build_visit(0)
    for day in range(1, 25):
        server = SERVER if day <= last_use_day else "203.0.113.10"
        packets += build_connection(day * DAY, (CLIENT, 40000), (server, 443))
    assert find_domain(feed_packets(packets)) == expected


def test_a_flood_of_answers_evicts_no_name_in_use_even_after_a_restart():
    cache = feed_packets(build_visit(0))
    restored = DomainCache(capacity=64)
    restored.restore_state(cache.export_state())
    assert restored.export_state() == cache.export_state()
    for each in (cache, restored):
        feed_packets(build_answer_flood(DAY), each)
        assert find_domain(each) == "api.example.com"
        assert each.get_counters()["domains_cached"] == 64 and each.get_counters()["domains_evicted"] > 300


def test_a_damaged_state_raises_no_error():
    state = feed_packets(build_visit(0)).export_state()
    for index in range(len(state)):
        DomainCache(capacity=4).restore_state(state[:index] + b"\xff" + state[index + 1 :])
        (cache := DomainCache(capacity=4)).restore_state(state[:index])
        assert find_domain(cache) is None
