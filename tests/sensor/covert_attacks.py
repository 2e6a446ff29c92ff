"""Tunnels and botnet traffic, as their tools produce them. Every builder is seeded."""

import base64
import random
from functools import partial
from ipaddress import IPv4Address
from string import ascii_lowercase

from packets import SYN, build_connection, build_tcp, build_udp
from protocol_packets import (
    NXDOMAIN,
    TYPE_A,
    TYPE_CNAME,
    TYPE_MX,
    TYPE_NULL,
    TYPE_TXT,
    build_dns_lookup,
    build_echo,
)

CLIENT, RESOLVER, UPSTREAM, PEER = "192.168.70.10", "192.168.70.1", "198.51.100.53", "203.0.113.70"
TUNNEL_DOMAIN = "tunnel-example.co.uk"


def list_hex_labels(count, length, seed=0):
    rng = random.Random(seed)
    return [rng.randbytes(length // 2).hex() for _ in range(count)]


def list_random_labels(count, length=12, alphabet=ascii_lowercase, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(alphabet, k=length)) for _ in range(count)]


def list_scattered_addresses(count):
    """Each is in another /16."""
    networks = random.Random(0).sample(range(11 << 8, 100 << 8), count)
    return [str(IPv4Address(network << 16 | 0x0507)) for network in networks]


def build_lookups(
    names, interval=1, query_types=(TYPE_A,), *, client=CLIENT, server=RESOLVER, start=0, **response
):
    return [
        packet
        for index, name in enumerate(names)
        for packet in build_dns_lookup(
            start + index * interval,
            client,
            server,
            name,
            query_type=query_types[index % len(query_types)],
            port=20000 + index % 40000,
            **response,
        )
    ]


def build_command_tunnel(count=100, interval=1, template="{}." + TUNNEL_DOMAIN, **options):
    """An idle dnscat2 session."""
    names = [template.format(label) for label in list_hex_labels(count, 34)]
    return build_lookups(names, interval, (TYPE_TXT, TYPE_CNAME, TYPE_MX), data=b"\0", **options)


def build_idle_ip_tunnel(query_type=TYPE_NULL, **options):
    """Seven minutes of iodine's pings, without its handshake."""
    labels = [base64.b32encode(index.to_bytes(4))[:7].decode() for index in range(105)]
    names = [f"p{label}.t.{TUNNEL_DOMAIN}" for label in labels]
    return build_lookups(names, 4, (query_type,), data=b"\0", **options)


def build_file_upload(label_count=1, label_length=60, count=100, **options):
    """A file in hexadecimal, in queries for addresses."""
    labels = iter(list_hex_labels(count * label_count, label_length))
    names = [".".join([*(next(labels) for _ in range(label_count)), TUNNEL_DOMAIN]) for _ in range(count)]
    return build_lookups(names, 0.5, **options)


def build_generated_lookups(labels=None, template="{}.com", interval=1, **options):
    names = [template.format(label) for label in labels or list_random_labels(40)]
    return build_lookups(names, interval, response_code=NXDOMAIN, **options)


def build_echo_exchanges(sizes, interval=1, client=CLIENT, server=PEER, sequence_step=1):
    """Each item of `sizes` is the size of a request, or None if it is lost, and then those of its replies."""
    packets = []
    for index, (request_size, *reply_sizes) in enumerate(sizes):
        time, build = index * interval, partial(build_echo, sequence_number=index * sequence_step % 65536)
        if request_size is not None:
            packets.append((time, build(client, server, request_size)))
        packets += [(time + 0.01, build(server, client, size, is_reply=True)) for size in reply_sizes]
    return packets


def build_ip_over_icmp(**options):
    rng = random.Random(0)
    return build_echo_exchanges([(rng.randint(60, 600), rng.randint(60, 1400)) for _ in range(40)], **options)


def build_peer_search(ports=(16471,), count=120, interval=1, client=CLIENT, answer_interval=3):
    """Every `answer_interval`th UDP peer answers."""
    packets = []
    for index, peer in enumerate(list_scattered_addresses(count)):
        time, source, destination = index * interval, (client, 41000), (peer, ports[index % len(ports)])
        packets.append((time, build_udp(source, destination, 16)))
        if index % answer_interval == 0:
            packets.append((time + 0.1, build_udp(destination, source, 500)))
    return packets


def build_tcp_attempts(peers, ports, interval=1):
    return [
        (1 + index * interval, build_tcp((CLIENT, 30000 + index), (peer, ports[index % len(ports)]), SYN))
        for index, peer in enumerate(peers)
    ]


def build_uplink_traffic(seconds):
    return [
        packet
        for time in range(0, seconds, 30)
        for packet in build_connection(time, ("192.168.70.11", 30000 + time), (PEER, 443))
    ]


ATTACKS = {
    "dns-tunnel": partial(build_command_tunnel, client="192.168.71.10", server="192.168.71.1"),
    "icmp-tunnel": partial(build_ip_over_icmp, client="192.168.72.10", server="203.0.113.72"),
    "generated-domains": partial(build_generated_lookups, client="192.168.73.10", server="192.168.73.1"),
    "peer-search": partial(build_peer_search, client="192.168.74.10"),
}
