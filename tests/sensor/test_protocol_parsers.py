"""The protocol parsers, with scapy as the independent builder of messages."""

import struct
from ipaddress import IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers import dhcp6, inet6
from scapy.layers.dhcp import BOOTP, DHCP
from scapy.layers.dns import DNS, DNSQR, DNSRR, dns_compress
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, Dot1Q, Ether

from flowwarden.decode.decoder import Decoder
from packets import build_pcap, build_udp
from protocol_packets import pack_mac, pack_name, pack_record
from sensor_runner import read_protocol_events

SENDER, RECEIVER, CLAIMED = "02:00:00:00:00:0a", "02:00:00:00:00:0b", "02:00:00:00:00:0c"
ETHERNET = Ether(src=SENDER, dst=RECEIVER)
IPV4, IPV6 = ETHERNET / IP(src="10.0.0.1", dst="10.0.0.2"), ETHERNET / IPv6(src="fe80::1", dst="fe80::2")
MACS = st.binary(min_size=6, max_size=6).map(lambda mac: mac.hex(":"))
LABELS = st.lists(st.binary(min_size=1, max_size=63), max_size=3)


def format_address(high, low):
    address = IPv6Address(int(high) << 64 | int(low))
    return str(address.ipv4_mapped or address) if high or low else None


def get_field(event, name):
    if name == "answers":
        return [format_address(*words) for words in event[name].reshape(-1, 2)[: event["answer_count"]]]
    if name in ("name", "host_name"):
        return event[name].tobytes()[: event[f"{name}_length"]].decode()
    if name.endswith("_mac"):
        return pack_mac(int(event[name])).hex(":")
    return format_address(*event[name].item()) if event[name].dtype.names else event[name]


def decode_message(frame, event_type, snap=None):
    """Return the events of one type, and the decoder's counts of truncated and malformed messages."""
    decoder = Decoder()
    events = read_protocol_events(build_pcap([(0, bytes(frame))], snap=snap), decoder=decoder)
    counters = decoder.get_message_counters()
    return getattr(events, event_type), (counters["messages_truncated"], counters["messages_malformed"])


def assert_event(frame, event_type, snap=None, counts=(0, 0), **expected):
    (event,), actual_counts = decode_message(frame, event_type, snap)
    assert {name: get_field(event, name) for name in expected} == expected
    assert actual_counts == counts
    return event


@given(st.sampled_from([1, 2]), MACS, st.ip_addresses(v=4).map(str), st.integers(0, 4095))
def test_arp(operation, mac, address, vlan_id):
    message = ARP(op=operation, hwsrc=mac, psrc=address, hwdst=RECEIVER, pdst="10.0.0.2")
    assert_event(
        ETHERNET / Dot1Q(prio=5, vlan=vlan_id) / message,
        "neighbors",
        message_type=operation - 1,
        sender=address,
        target="10.0.0.2",
        claimed_mac=mac,
        source_mac=SENDER,
        destination_mac=RECEIVER,
        vlan_id=vlan_id,
    )


@pytest.mark.parametrize(
    ("extension", "is_fragmented"),
    [
        (b"", 0),
        (inet6.IPv6ExtHdrHopByHop() / inet6.IPv6ExtHdrDestOpt(), 0),
        (inet6.IPv6ExtHdrFragment(m=1) / inet6.IPv6ExtHdrDestOpt(), 1),
    ],
    ids=["plain", "options", "fragment"],
)
def test_neighbor_discovery(extension, is_fragmented):
    headers = ETHERNET / IPv6(src="fe80::1", dst="fe80::2", hlim=254)
    headers = headers / extension if extension else headers
    shared = {"source_mac": SENDER, "hop_limit": 254, "is_fragmented": is_fragmented}
    solicitation = inet6.ICMPv6ND_NS(tgt="fe80::3")
    assert_event(
        headers / solicitation, "neighbors", message_type=2, target="fe80::3", claimed_mac=SENDER, **shared
    )
    assert_event(
        headers / solicitation / inet6.ICMPv6NDOptSrcLLAddr(lladdr=CLAIMED), "neighbors", claimed_mac=CLAIMED
    )
    assert_event(
        headers
        / inet6.ICMPv6ND_NA(tgt="fe80::3", R=1, S=0, O=1)
        / inet6.ICMPv6NDOptDstLLAddr(lladdr=CLAIMED),
        "neighbors",
        message_type=3,
        sender="fe80::1",
        claimed_mac=CLAIMED,
        is_router=1,
        is_solicited=0,
        is_override=1,
        **shared,
    )
    assert_event(
        headers
        / inet6.ICMPv6ND_RA(M=1, prf=1, routerlifetime=9000)
        / inet6.ICMPv6NDOptPrefixInfo(prefix="2001:db8:1::", prefixlen=64)
        / inet6.ICMPv6NDOptPrefixInfo(prefix="2001:db8:2::", prefixlen=48)
        / inet6.ICMPv6NDOptRouteInfo(prefix="2000::", plen=3)
        / inet6.ICMPv6NDOptRouteInfo(prefix="fd00::", plen=8)
        / inet6.ICMPv6NDOptRDNSS(dns=["fe80::53", "fe80::54"])
        / inet6.ICMPv6NDOptMTU(mtu=1400)
        / inet6.ICMPv6NDOptSrcLLAddr(lladdr=CLAIMED),
        "routers",
        source="fe80::1",
        prefix="2001:db8:1::",
        prefix_length=64,
        prefix_count=2,
        min_route_length=3,
        dns_server="fe80::53",
        mtu=1400,
        claimed_mac=CLAIMED,
        flags=0x88,
        router_lifetime=9000,
        has_extension_header=bool(extension),
        **shared,
    )


def test_a_router_advertisement_is_reported_without_readable_options():
    first_fragment = IPV6 / inet6.IPv6ExtHdrFragment(m=1, nh=58) / bytes(IPV6 / inet6.ICMPv6ND_RA())[54:62]
    assert_event(first_fragment, "routers", counts=(1, 0), is_fragmented=1, router_lifetime=1800)
    assert_event(IPV6 / inet6.ICMPv6ND_RA() / bytes(8), "routers", counts=(0, 1), min_route_length=255)


def build_dhcp(options, ports=(68, 67), **fields):
    bootp = BOOTP(chaddr=pack_mac(CLAIMED), xid=0xFEDCBA98, **fields)
    return IPV4 / UDP(sport=ports[0], dport=ports[1]) / bootp / DHCP(options=[*options, "end"])


def test_dhcp_request():
    options = [
        ("message-type", "request"),
        "pad",
        ("requested_addr", "10.0.0.9"),
        ("hostname", b"Pc\x1b\xc3\0"),
    ]
    assert_event(
        build_dhcp([*options, ("server_id", "10.0.0.3")], ciaddr="10.0.0.8"),
        "dhcp",
        ip_version=4,
        message_type=3,
        is_from_server=0,
        client_address="10.0.0.9",
        client_mac=CLAIMED,
        source_mac=SENDER,
        server_id="10.0.0.3",
        host_name="Pc??",
        transaction_id=0xFEDCBA98,
        client_id=0,
        relay=None,
    )
    assert_event(
        build_dhcp([("message-type", "request")], ciaddr="10.0.0.8"), "dhcp", client_address="10.0.0.8"
    )


@pytest.mark.parametrize("ports", [(67, 68), (67, 67), (53, 68), (5353, 68)], ids=str)
def test_dhcp_reply_from_any_port(ports):
    options = [
        ("message-type", "ack"),
        ("router", "10.0.0.4", "10.0.0.5"),
        ("name_server", "10.0.0.6", "10.0.0.7"),
    ]
    assert_event(
        build_dhcp(options, ports, op=2, yiaddr="10.0.0.9", giaddr="10.0.0.1"),
        "dhcp",
        message_type=5,
        is_from_server=1,
        client_address="10.0.0.9",
        relay="10.0.0.1",
        router="10.0.0.4",
        dns_server="10.0.0.6",
        has_static_routes=0,
    )


@pytest.mark.parametrize("step", [1, -1])
def test_a_classless_default_route_overrides_the_router_option(step):
    options = [
        ("router", "10.0.0.4"),
        ("classless_static_routes", ["10.8.0.0/17:10.0.0.5", "0.0.0.0/0:10.0.0.6"]),
    ]
    assert_event(build_dhcp(options[::step]), "dhcp", router="10.0.0.6", has_static_routes=1)


@pytest.mark.parametrize(
    ("overload", "expected"), [(0, (0, "")), (1, (2, "")), (2, (0, "pc")), (3, (2, "pc"))]
)
def test_dhcp_option_overload(overload, expected):
    frame = build_dhcp(
        [("dhcp-option-overload", overload)], file=b"\x35\x01\x02\xff", sname=b"\x0c\x02pc\xff"
    )
    assert_event(frame, "dhcp", message_type=expected[0], host_name=expected[1])


@pytest.mark.parametrize("fqdn", [b"\0\0\0pc.a.test", b"\x04\0\0" + pack_name("pc.a.test")])
def test_the_fqdn_option_gives_the_host_name_unless_option_12_does(fqdn):
    assert_event(build_dhcp([("client_FQDN", fqdn)]), "dhcp", host_name="pc")
    assert_event(build_dhcp([("client_FQDN", fqdn), ("hostname", "n" * 200)]), "dhcp", host_name="n" * 64)


@pytest.mark.parametrize("duid_class", [dhcp6.DUID_LL, dhcp6.DUID_LLT])
@pytest.mark.parametrize("relay_count", [0, 1, 3])
def test_dhcpv6(duid_class, relay_count):
    duid = duid_class(lladdr=CLAIMED)
    message = (
        dhcp6.DHCP6_Reply(trid=0xABCDEF)
        / dhcp6.DHCP6OptServerId(duid=dhcp6.DUID_LL(lladdr=SENDER))
        / dhcp6.DHCP6OptClientId(duid=duid)
        / dhcp6.DHCP6OptIA_NA(ianaopts=[dhcp6.DHCP6OptStatusCode(), dhcp6.DHCP6OptIAAddress(addr="fd00::9")])
        / dhcp6.DHCP6OptDNSServers(dnsservers=["fd00::53", "fd00::54"])
        / dhcp6.DHCP6OptClientFQDN(fqdn="pc.a.test")
    )
    for depth in range(relay_count):
        relay = dhcp6.DHCP6_RelayReply(linkaddr=f"fd00::{depth + 1}") / dhcp6.DHCP6OptIfaceId(ifaceid=b"eth0")
        message = relay / dhcp6.DHCP6OptRelayMsg(message=message)
    event = assert_event(
        IPV6 / UDP(sport=547, dport=547 if relay_count else 546) / message,
        "dhcp",
        ip_version=6,
        message_type=7,
        is_from_server=1,
        transaction_id=0xABCDEF,
        client_mac=CLAIMED,
        client_address="fd00::9",
        dns_server="fd00::53",
        host_name="pc",
        relay="fd00::1" if relay_count else None,
    )
    assert event["client_id"]
    assert_event(
        build_dhcp([("client_id", b"\xff\0\0\0\1" + bytes(duid))]), "dhcp", client_id=event["client_id"]
    )


def test_a_client_id_keeps_its_stored_hash():
    """The FNV-1a test vector for "foobar", without its last bit."""
    assert_event(build_dhcp([("client_id", b"foobar")]), "dhcp", client_id=0x85944171F73967E8 >> 1)


def test_a_cut_dhcp_message_gives_what_was_readable():
    frame = build_dhcp([("message-type", "offer"), ("router", "10.0.0.4")], (67, 68), op=2)
    assert_event(frame, "dhcp", len(frame) - 2, (1, 0), message_type=2, router=None)
    assert_event(frame, "dhcp", 256, (1, 0), message_type=0, client_mac=CLAIMED)
    assert_event(frame, "dhcp", 42, (1, 0), is_from_server=1, source="10.0.0.1")
    frame = IPV6 / UDP(sport=546, dport=547) / dhcp6.DHCP6_Solicit()
    assert_event(frame, "dhcp", 62, (1, 0), message_type=0, is_from_server=0, source_mac=SENDER)


@given(st.lists(st.tuples(st.ip_addresses().filter(int), st.integers(0, 2**32 - 1)), max_size=20))
def test_the_answers_of_a_cname_chain_belong_to_the_question(answers):
    records = [DNSRR(rrname="www.a.test", type="CNAME", rdata="edge.b.test")]
    records += [
        DNSRR(rrname="edge.b.test", type="A" if address.version == 4 else "AAAA", rdata=str(address), ttl=ttl)
        for address, ttl in answers
    ]
    glue = DNSRR(rrname="ns.b.test", rdata="10.9.9.9")
    message = dns_compress(DNS(id=7, qr=1, qd=[DNSQR(qname="WwW.a.test", qtype=28)], an=records, ar=[glue]))
    assert_event(
        IPV4 / UDP(sport=53, dport=4000) / message,
        "dns",
        name="www.a.test",
        client="10.0.0.2",
        server="10.0.0.1",
        client_port=4000,
        is_response=1,
        query_type=28,
        transaction_id=7,
        message_length=len(message),
        record_count=len(records),
        answers=[str(getattr(address, "ipv4_mapped", None) or address) for address, _ in answers[:16]],
        ttl=min((ttl for _, ttl in answers[:16]), default=0),
    )


def test_dns_query_and_error():
    query = IPV6 / UDP(sport=5353, dport=53) / DNS(qd=[DNSQR(qname="a.test", qtype="TXT")])
    assert_event(query, "dns", client="fe80::1", name="a.test", query_type=16, is_response=0, is_mdns=0)
    assert_event(IPV6 / UDP(sport=53, dport=4000) / DNS(qr=1, rcode=3), "dns", response_code=3, answers=[])


def test_a_cut_dns_response_gives_its_whole_answers():
    records = [DNSRR(rrname="a.test", rdata=f"10.1.0.{number}") for number in (1, 2)]
    frame = IPV4 / UDP(sport=53, dport=4000) / DNS(qr=1, qd=[DNSQR(qname="a.test")], an=records)
    assert_event(frame, "dns", len(frame) - 1, (1, 0), answers=["10.1.0.1"], message_length=len(frame) - 42)
    events, counts = decode_message(frame, "dns", 58)
    assert (len(events), counts) == (0, (1, 0))


def build_query(packed_name):
    return build_udp(
        ("10.0.0.1", 4000), ("10.0.0.2", 53), payload=struct.pack(">4xH6x", 1) + packed_name + b"\0\1\0\1"
    )


@given(LABELS)
def test_any_byte_of_a_label_stays_one_printable_character_of_that_label(labels):
    expected = [
        "".join(chr(byte) if 32 <= byte < 127 and byte != 46 else "?" for byte in label) for label in labels
    ]
    assert_event(build_query(pack_name(labels)), "dns", name=".".join(expected).lower())


def test_the_longest_name_is_read():
    assert_event(build_query(pack_name([b"a" * 63] * 3 + [b"b" * 61])), "dns", name_length=253)


@pytest.mark.parametrize(
    ("frame", "event_type"),
    [
        (build_query(b"\xc0\x0c"), "dns"),
        (build_query(b"\x01a\xc0\x0c"), "dns"),
        (build_query(b"\xc0\x0e\x01a\0"), "dns"),
        (build_query(b"\xc0\x00"), "dns"),
        (build_query(b"\x40" + b"a" * 64 + b"\0"), "dns"),
        (build_query(b"\x30a"), "dns"),
        (build_query(pack_name([b"a" * 63] * 3 + [b"b" * 62])), "dns"),
        (bytes(ETHERNET / ARP(hwsrc=SENDER, psrc="10.0.0.1"))[:40], "neighbors"),
        (IPV4 / UDP(sport=68, dport=67) / b"\x01 too short", "dhcp"),
        (
            IPV6 / UDP(sport=547, dport=547) / ((b"\x0c" + bytes(33) + b"\0\x09\xff\xff") * 10 + b"\1\0\0\0"),
            "dhcp",
        ),
        (IPV6 / inet6.ICMPv6Unknown(type=135, msgbody=bytes(8)), "neighbors"),
    ],
    ids=[
        "loop",
        "label loop",
        "forward",
        "header",
        "label",
        "overrun",
        "name",
        "arp",
        "dhcp",
        "relays",
        "nd",
    ],
)
def test_a_malformed_message_is_counted(frame, event_type):
    events, counts = decode_message(frame, event_type)
    assert (len(events), counts) == (0, (0, 1))


def test_mdns_gives_each_owner_its_addresses():
    answers = [
        *(
            DNSRR(rrname="_sleep-proxy._udp.local", type="PTR", rdata=f"{n}._sleep-proxy._udp.local")
            for n in "ab"
        ),
        DNSRR(rrname="1.0.0.10.in-addr.arpa", type="PTR", rdata="tv.local"),
        DNSRR(rrname="TV.local", rdata="10.0.0.1", cacheflush=1),
    ]
    additional = [
        DNSRR(rrname="pc.local", rdata="10.0.0.7"),
        DNSRR(rrname="tv.local", type="AAAA", rdata="fe80::1"),
    ]
    message = dns_compress(DNS(qr=1, qd=[], an=answers, ar=additional))
    events, counts = decode_message(IPV4 / UDP(sport=5353, dport=5353) / message, "dns")
    assert [
        [get_field(event, name) for name in ("name", "query_type", "answers", "client")] for event in events
    ] == [
        ["_sleep-proxy._udp.local", 12, [], "10.0.0.1"],
        ["tv.local", 1, ["10.0.0.1", "fe80::1"], "10.0.0.1"],
        ["pc.local", 1, ["10.0.0.7"], "10.0.0.1"],
    ]
    assert events["is_mdns"].all() and counts == (0, 0)
    assert not len(decode_message(IPV4 / UDP(sport=5353, dport=5353) / DNS(an=answers), "dns")[0])


def test_the_largest_mdns_response_keeps_its_services_from_displacing_hosts():
    names = [pack_name([f"_{number}".encode().ljust(63, b"a"), b"b" * 32]) for number in range(20)]
    records = [pack_record(name, 12, b"\0") for name in names[:10]]
    records += [pack_record(name, 28, bytes(range(16))) for name in names[10:]] * 20
    payload = struct.pack(">2xH2xH4x", 0x8400, len(records)) + b"".join(records)
    events, _ = decode_message(build_udp(("10.0.0.1", 5353), ("224.0.0.251", 5353), payload=payload), "dns")
    assert events["query_type"].tolist() == [12] * 5 + [28] * 3


@pytest.mark.parametrize(
    ("headers", "is_reply"),
    [
        (IPV4 / ICMP(type=8, id=3, seq=4), 0),
        (IPV4 / ICMP(type=0, id=3, seq=4), 1),
        (IPV6 / inet6.ICMPv6EchoRequest(id=3, seq=4), 0),
        (IPV6 / inet6.ICMPv6EchoReply(id=3, seq=4), 1),
    ],
    ids=["v4 request", "v4 reply", "v6 request", "v6 reply"],
)
def test_echo_needs_no_payload(headers, is_reply):
    frame = headers / bytes(700)
    assert_event(
        frame, "echoes", len(headers), identifier=3, sequence_number=4, payload_length=700, is_reply=is_reply
    )
