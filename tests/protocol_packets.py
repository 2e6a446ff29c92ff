"""Build ARP, neighbour discovery, DHCP, DNS and ICMP echo frames.

A MAC is text, such as "02:00:00:00:00:01", or a 48-bit number. `parse_mac` gives the number in an event.
"""

import struct
from ipaddress import ip_address, ip_network

from packets import build_ip

BROADCAST_MAC = "ff:ff:ff:ff:ff:ff"
CLIENT_MAC, SERVER_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
DISCOVER, OFFER, REQUEST, DECLINE, DHCP_ACK, NAK, RELEASE, INFORM = range(1, 9)
V6_SOLICIT, V6_ADVERTISE, V6_REQUEST, V6_REPLY = 1, 2, 3, 7
TYPE_A, TYPE_CNAME, TYPE_NULL, TYPE_PTR, TYPE_MX, TYPE_TXT, TYPE_AAAA = 1, 5, 10, 12, 15, 16, 28
NXDOMAIN = 3


def parse_mac(mac):
    return mac if isinstance(mac, int) else int(mac.replace(":", ""), 16)


def pack_mac(mac):
    return parse_mac(mac).to_bytes(6)


def pack_address(address):
    return ip_address(address).packed


def set_macs(frame, source_mac, destination_mac=None):
    """Replace the MACs of any Ethernet frame, such as those of `packets.py`."""
    destination = frame[:6] if destination_mac is None else pack_mac(destination_mac)
    return destination + pack_mac(source_mac) + frame[12:]


def build_ip_frame(source_mac, destination_mac, source, destination, protocol, payload, hop_limit=64):
    datagram = build_ip(source, destination, protocol, payload)
    if datagram[0] >> 4 == 4:
        return pack_mac(destination_mac) + pack_mac(source_mac) + b"\x08\x00" + datagram
    datagram = datagram[:7] + bytes([hop_limit]) + datagram[8:]
    return pack_mac(destination_mac) + pack_mac(source_mac) + b"\x86\xdd" + datagram


def build_udp_frame(source_mac, destination_mac, source, destination, payload):
    """`source` and `destination` are (address, port)."""
    datagram = struct.pack(">HHHH", source[1], destination[1], 8 + len(payload), 0) + payload
    return build_ip_frame(source_mac, destination_mac, source[0], destination[0], 17, datagram)


def build_arp_request(mac, sender, target, *, source_mac=None, destination_mac=BROADCAST_MAC):
    """`mac` is the sender hardware address, and by default also the frame's source."""
    return _build_arp(1, mac, sender, 0, target, source_mac, destination_mac)


def build_arp_reply(mac, sender, target_mac, target, *, source_mac=None):
    """`sender` is at `mac`. The frame goes to `target_mac`."""
    return _build_arp(2, mac, sender, target_mac, target, source_mac, target_mac)


def _build_arp(operation, mac, sender, target_mac, target, source_mac, destination_mac):
    header = pack_mac(destination_mac) + pack_mac(mac if source_mac is None else source_mac)
    header += struct.pack(">HHHBBH", 0x0806, 1, 0x0800, 6, 4, operation)
    return header + pack_mac(mac) + pack_address(sender) + pack_mac(target_mac) + pack_address(target)


def build_neighbor_solicitation(mac, source, target, *, source_mac=None):
    """With the source "::", this is duplicate address detection."""
    destination = ip_address(pack_address("ff02::1:ff00:0")[:13] + pack_address(target)[13:])
    option = b"" if source == "::" else b"\x01\x01" + pack_mac(mac)
    message = b"\x87" + bytes(7) + pack_address(target) + option
    return _build_neighbor_frame(source_mac or mac, None, source, destination, message)


def build_neighbor_advertisement(
    mac,
    target,
    destination="ff02::1",
    *,
    source=None,
    source_mac=None,
    destination_mac=None,
    is_router=False,
    is_solicited=False,
    is_override=True,
):
    """`target` is at `mac`."""
    flags = is_router << 7 | is_solicited << 6 | is_override << 5
    message = struct.pack(">B3xB3x", 136, flags) + pack_address(target) + b"\x02\x01" + pack_mac(mac)
    return _build_neighbor_frame(source_mac or mac, destination_mac, source or target, destination, message)


def build_router_advertisement(
    mac,
    source,
    prefixes=("2001:db8:1::/64",),
    *,
    lifetime=1800,
    flags=0,
    dns_server=None,
    mtu=None,
    routes=(),
    extension_header=b"",
):
    """`extension_header` is its protocol number, and then the header itself."""
    message = struct.pack(">B3xBBH8x", 134, 64, flags, lifetime) + b"\x01\x01" + pack_mac(mac)
    for prefix in map(ip_network, prefixes):
        message += struct.pack(">BBBBII4x", 3, 4, prefix.prefixlen, 0xC0, 86400, 14400)
        message += prefix.network_address.packed
    for route in map(ip_network, routes):
        message += struct.pack(">BBBxI", 24, 3, route.prefixlen, 1800) + route.network_address.packed
    if dns_server:
        message += struct.pack(">BB2xI", 25, 3, 1800) + pack_address(dns_server)
    if mtu:
        message += struct.pack(">BB2xI", 5, 1, mtu)
    protocol = extension_header[0] if extension_header else 58
    return _build_neighbor_frame(mac, None, source, "ff02::1", extension_header[1:] + message, protocol)


DESTINATION_OPTIONS_HEADER = bytes([60, 58, 0, 1, 4, 0, 0, 0, 0])
FIRST_FRAGMENT_HEADER = bytes([44, 58, 0, 0, 1, 0, 0, 0, 1])


def _build_neighbor_frame(source_mac, destination_mac, source, destination, message, protocol=58):
    if destination_mac is None:
        packed = pack_address(destination)
        destination_mac = int.from_bytes(b"\x33\x33" + packed[12:]) if packed[0] == 0xFF else SERVER_MAC
    return build_ip_frame(source_mac, destination_mac, source, destination, protocol, message, 255)


def build_dhcp_request(
    mac,
    message_type=DISCOVER,
    *,
    address=None,
    server=None,
    host_name=None,
    client_id=None,
    source_mac=None,
    transaction_id=1,
    options=(),
):
    """A client's broadcast. `address` is the requested one, and `options` are (code, bytes)."""
    values = {
        50: address and pack_address(address),
        54: server and pack_address(server),
        12: host_name.encode() if isinstance(host_name, str) else host_name,
        61: client_id,
    }
    message = _build_dhcp(1, message_type, transaction_id, mac, 0, 0, [*values.items(), *options])
    return build_udp_frame(
        source_mac or mac, BROADCAST_MAC, ("0.0.0.0", 68), ("255.255.255.255", 67), message
    )


def build_dhcp_reply(
    server_mac,
    server,
    client_mac,
    address,
    message_type=DHCP_ACK,
    *,
    router=None,
    dns_server=None,
    relay=None,
    transaction_id=1,
    options=(),
):
    """`router` and `dns_server` default to `server`. With `relay`, that address sends the frame."""
    values = {54: server, 3: router or server, 6: dns_server or server}
    options = [*((code, pack_address(value)) for code, value in values.items()), *options]
    message = _build_dhcp(2, message_type, transaction_id, client_mac, address, relay or 0, options)
    return build_udp_frame(server_mac, BROADCAST_MAC, (relay or server, 67), ("255.255.255.255", 68), message)


def _build_dhcp(operation, message_type, transaction_id, client_mac, address, relay, options):
    header = struct.pack(">BBBxI8x", operation, 1, 6, transaction_id) + pack_address(address) + bytes(4)
    header += pack_address(relay) + pack_mac(client_mac) + bytes(202) + b"\x63\x82\x53\x63"
    encoded = b"".join(bytes([code, len(value)]) + value for code, value in options if value)
    return header + bytes([53, 1, message_type]) + encoded + b"\xff"


def build_dhcpv6(
    message_type,
    source_mac,
    source,
    client_mac,
    destination="ff02::1:2",
    *,
    address=None,
    dns_server=None,
    host_name=None,
    transaction_id=1,
):
    """The client's DUID holds `client_mac`."""
    options = {
        1: b"\x00\x03\x00\x01" + pack_mac(client_mac),
        3: address
        and bytes(12) + b"\x00\x05\x00\x18" + pack_address(address) + struct.pack(">II", 3600, 7200),
        23: dns_server and pack_address(dns_server),
        39: host_name and b"\x00" + pack_name(host_name),
    }
    message = struct.pack(">I", message_type << 24 | transaction_id)
    message += b"".join(
        struct.pack(">HH", code, len(value)) + value for code, value in options.items() if value
    )
    if message_type in (V6_ADVERTISE, V6_REPLY):
        return build_udp_frame(source_mac, client_mac, (source, 547), (destination, 546), message)
    return build_udp_frame(source_mac, "33:33:00:01:00:02", (source, 546), (destination, 547), message)


def pack_name(name):
    """`name` is dotted text, or a list of labels as bytes."""
    labels = name.encode().split(b".") if isinstance(name, str) else name
    return b"".join(bytes([len(label)]) + label for label in labels if label) + b"\0"


def pack_record(packed_name, record_type, data, ttl=300):
    return packed_name + struct.pack(">HHIH", record_type, 1, ttl, len(data)) + data


def _pack_address_record(packed_name, address, ttl):
    data = pack_address(address)
    return pack_record(packed_name, TYPE_A if len(data) == 4 else TYPE_AAAA, data, ttl)


def build_dns_query(client, server, name, query_type=TYPE_A, *, port=40000, transaction_id=1, mac=CLIENT_MAC):
    message = (
        struct.pack(">HHH6x", transaction_id, 0x0100, 1) + pack_name(name) + struct.pack(">HH", query_type, 1)
    )
    return build_udp_frame(mac, SERVER_MAC, (client, port), (server, 53), message)


def build_dns_response(
    client,
    server,
    name,
    addresses=(),
    query_type=TYPE_A,
    *,
    response_code=0,
    ttl=300,
    data=None,
    port=40000,
    transaction_id=1,
    mac=SERVER_MAC,
):
    """`data` adds a record of `query_type`, such as TXT."""
    records = [_pack_address_record(b"\xc0\x0c", address, ttl) for address in addresses]
    if data is not None:
        records.append(pack_record(b"\xc0\x0c", query_type, data, ttl))
    message = struct.pack(">HHHH4x", transaction_id, 0x8180 | response_code, 1, len(records))
    message += pack_name(name) + struct.pack(">HH", query_type, 1) + b"".join(records)
    return build_udp_frame(mac, CLIENT_MAC, (server, 53), (client, port), message)


def build_dns_lookup(time, client, server, name, addresses=(), query_type=TYPE_A, *, port=40000, **response):
    """Return the packets of a query and its response."""
    return [
        (time, build_dns_query(client, server, name, query_type, port=port)),
        (time + 0.01, build_dns_response(client, server, name, addresses, query_type, port=port, **response)),
    ]


def build_mdns_response(mac, source, name, addresses=None, *, services=(), ttl=120):
    """`name` ends in ".local", and by default has the address `source`. Each service gets a PTR record."""
    records = [
        pack_record(pack_name(service), TYPE_PTR, pack_name(f"x.{service}"), ttl) for service in services
    ]
    records += [
        _pack_address_record(pack_name(name), each, ttl)
        for each in ([source] if addresses is None else addresses)
    ]
    message = struct.pack(">HHHH4x", 0, 0x8400, 0, len(records)) + b"".join(records)
    group, group_mac = (
        ("ff02::fb", "33:33:00:00:00:fb") if ":" in source else ("224.0.0.251", "01:00:5e:00:00:fb")
    )
    return build_udp_frame(mac, group_mac, (source, 5353), (group, 5353), message)


def build_echo(
    source, destination, size=56, *, is_reply=False, identifier=1, sequence_number=1, mac=CLIENT_MAC
):
    protocol, icmp_type = (58, 128 + is_reply) if ":" in source else (1, 0 if is_reply else 8)
    message = struct.pack(">B3xHH", icmp_type, identifier, sequence_number) + bytes(size)
    return build_ip_frame(mac, SERVER_MAC, source, destination, protocol, message)
