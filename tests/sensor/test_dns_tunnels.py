"""DNS tunnels, and the benign traffic that resembles them."""

import random
from ipaddress import ip_address

import pytest

from packets import build_connection
from protocol_packets import NXDOMAIN, TYPE_A, TYPE_AAAA, TYPE_MX, TYPE_NULL, TYPE_PTR, TYPE_TXT
from sensor.covert_attacks import (
    CLIENT,
    RESOLVER,
    TUNNEL_DOMAIN,
    UPSTREAM,
    build_command_tunnel,
    build_file_upload,
    build_idle_ip_tunnel,
    build_lookups,
    list_hex_labels,
    list_random_labels,
    list_scattered_addresses,
)
from sensor_runner import analyze_packets

TUNNELS = {
    "idle command channel": build_command_tunnel,
    "one poll in 30 seconds": lambda: build_command_tunnel(200, 30),
    "idle NULL tunnel": build_idle_ip_tunnel,
    "idle TXT tunnel": lambda: build_idle_ip_tunnel(TYPE_TXT),
    "idle MX tunnel": lambda: build_idle_ip_tunnel(TYPE_MX),
    "upload that is denied": lambda: build_file_upload(response_code=NXDOMAIN),
    "upload that is answered": lambda: build_file_upload(addresses=["203.0.113.9"]),
    "upload without responses": lambda: build_file_upload()[::2],
    "upload in full names": lambda: build_file_upload(3, count=20),
    "upload in short labels": lambda: build_file_upload(20, 8, count=30),
}


@pytest.mark.parametrize("name", TUNNELS)
def test_a_tunnel_is_one_incident_with_its_domain(name):
    result = analyze_packets(TUNNELS[name]())
    assert result.incidents == [("tunnel", CLIENT, RESOLVER)]
    context = result.alerts[0]["alert"]["context"]
    assert context["domain"] == TUNNEL_DOMAIN
    assert f"distinct names under {TUNNEL_DOMAIN}" in context["summary"]


def test_the_summary_counts_distinct_names_and_their_bytes():
    packets = build_command_tunnel(60, 2)
    retransmissions = [(time + 0.5, frame) for time, frame in packets]
    summary = analyze_packets(packets + retransmissions).alerts[-1]["alert"]["context"]["summary"]
    assert f"60 distinct names under {TUNNEL_DOMAIN}, which hold 2,100 bytes" in summary


def test_a_tunnel_without_a_domain_is_one_incident():
    result = analyze_packets(build_command_tunnel(template="dnscat.{}"))
    assert result.incidents == [("tunnel", CLIENT, RESOLVER)]
    assert "share no domain" in result.alerts[0]["alert"]["context"]["summary"]


def test_a_tunnel_over_ipv6_with_binary_labels_has_a_printable_summary():
    rng = random.Random(0)
    names = [[rng.randbytes(60).replace(b".", b"x"), b"example", b"com"] for _ in range(40)]
    result = analyze_packets(build_lookups(names, 1, (TYPE_NULL,), client="fd00::10", server="fd00::1"))
    assert result.incidents == [("tunnel", "fd00::10", "fd00::1")]
    assert result.alerts[0]["alert"]["context"]["summary"].isprintable()


@pytest.mark.parametrize("resolver_address", [RESOLVER, "192.168.0.2"])
def test_a_forwarded_tunnel_blames_the_client(resolver_address):
    forwarded = build_command_tunnel(client=resolver_address, server=UPSTREAM, start=0.001)
    assert analyze_packets(forwarded).incidents == [("tunnel", resolver_address, UPSTREAM)]
    assert analyze_packets(build_command_tunnel() + forwarded).incidents == [("tunnel", CLIENT, RESOLVER)]


def test_a_resolver_that_minimizes_its_queries_is_not_blamed():
    parents = [f"{label}.{TUNNEL_DOMAIN}" for label in list_hex_labels(100, 60)]
    names = [f"{label}.{parent}" for label, parent in zip(list_hex_labels(100, 60, 1), parents, strict=True)]
    packets = build_lookups(names, 1, (TYPE_TXT,))
    for step, (each, query_type) in enumerate([(parents, TYPE_A), (names, TYPE_A), (names, TYPE_TXT)], 1):
        packets += build_lookups(each, 1, (query_type,), client=RESOLVER, server=UPSTREAM, start=step / 10)
    assert analyze_packets(packets).incidents == [("tunnel", CLIENT, RESOLVER)]


def test_two_resolvers_share_an_incident_and_two_domains_do_not():
    packets = build_command_tunnel(200)
    packets = packets[:200] + build_command_tunnel(200, server=UPSTREAM)[200:]
    assert len(analyze_packets(packets).incidents) == 1
    assert len(analyze_packets(packets + build_command_tunnel(template="{}.example.org")).incidents) == 2


def test_an_exempt_domain_does_not_hide_record_types_that_its_service_never_uses():
    names = [f"{label}.mcafee.com" for label in list_hex_labels(100, 34)]
    assert analyze_packets(build_lookups(names, 1, (TYPE_NULL,))).signatures == {"DNS tunnel"}


def test_the_allowlist_exempts_a_domain():
    allowlist = [{"domains": [TUNNEL_DOMAIN]}]
    assert not analyze_packets(build_command_tunnel(), detection={"allowlist": allowlist}).alerts


def test_a_flood_of_names_hides_no_tunnel_and_opens_few_incidents():
    noise = [f"a.{label}.com" for label in list_random_labels(3000)]
    packets = build_lookups(noise, 0.03, (TYPE_TXT,), client="192.168.70.66") + build_command_tunnel()
    assert analyze_packets(packets, limits={"flows": 4096}).incidents == [("tunnel", CLIENT, RESOLVER)]
    names = [f"{label}.site{index // 40}.com" for index, label in enumerate(list_hex_labels(2000, 60))]
    assert 1 < len(analyze_packets(build_lookups(names, 0.05, (TYPE_TXT,))).incidents) < 12


def list_reversed_addresses(zone, version):
    rng = random.Random(0)
    addresses = [ip_address(rng.randbytes(4 if version == 4 else 16)) for _ in range(400)]
    return [address.reverse_pointer.rsplit(".", 2)[0] + "." + zone for address in addresses]


def build_content_lookups(has_connections=True):
    """Each name has its own hash and its own address."""
    packets = []
    for index, (label, address) in enumerate(
        zip(list_hex_labels(300, 56), list_scattered_addresses(300), strict=True)
    ):
        name = f"{label}.edge.cdn-example.net"
        packets += build_lookups([name], query_types=(TYPE_AAAA,), start=index)
        packets += build_lookups([name], start=index, addresses=[address])
        if has_connections:
            packets += build_connection(index + 0.02, (CLIENT, 30000 + index), (address, 443))
    return packets


def build_named_lookups(template, query_types=(TYPE_A,), length=32, count=400, interval=0.5, **response):
    names = [template.format(label) for label in list_hex_labels(count, length)]
    return build_lookups(names, interval, query_types, **response)


LOOKALIKES = {
    "antivirus by TXT": lambda: build_named_lookups("3.{0}.{0}.i.00.s.sophosxl.net", (TYPE_TXT,)),
    "antivirus by address": lambda: build_named_lookups(
        "a-0.{0}.{0}.avts.mcafee.com", addresses=["127.0.4.8"]
    ),
    "IPv4 blocklist": lambda: build_lookups(
        list_reversed_addresses("bl.example.org", 4), 0.2, (TYPE_A, TYPE_TXT), response_code=NXDOMAIN
    ),
    "IPv6 blocklist": lambda: build_lookups(
        list_reversed_addresses("bl.example.org", 6), 0.2, (TYPE_A, TYPE_TXT), addresses=["127.0.0.2"]
    ),
    "domain blocklist": lambda: build_named_lookups(
        "shop{}.com.dbl.example.org", (TYPE_A, TYPE_TXT), 8, response_code=NXDOMAIN
    ),
    "reverse lookups": lambda: build_lookups(
        list_reversed_addresses("in-addr.arpa", 4) + list_reversed_addresses("ip6.arpa", 6),
        0.1,
        (TYPE_PTR,),
        response_code=NXDOMAIN,
    ),
    "CDN": build_content_lookups,
    "blocked tracker with hashed names": lambda: build_named_lookups(
        "{}.frame.tracker-example.com", interval=15, count=1000, addresses=["0.0.0.0"]
    ),
    "a hashed domain for each customer": lambda: build_named_lookups("pub-{}.r2.dev"),
    "DKIM selectors": lambda: build_named_lookups("s{}._domainkey.example.com", (TYPE_TXT,), 8),
    "search suffix": lambda: build_named_lookups(
        "api-{}.googleusercontent.com.corp.example.com", length=8, response_code=NXDOMAIN
    ),
    "the host command in a loop": lambda: (
        build_named_lookups("pc{}.example.com", length=8)
        + build_named_lookups("pc{}.example.com", (TYPE_MX,), 8, start=0.1)
    ),
    "one TXT record that is polled": lambda: build_named_lookups("current.db.example.net", (TYPE_TXT,)),
    "the Internet asks a local name server": lambda: build_command_tunnel(client=UPSTREAM),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_raises_no_alert(name):
    assert analyze_packets(LOOKALIKES[name]()).incidents == []


def test_a_cdn_differs_from_a_tunnel_by_its_connections():
    assert analyze_packets(build_content_lookups(has_connections=False)).signatures == {"DNS tunnel"}
