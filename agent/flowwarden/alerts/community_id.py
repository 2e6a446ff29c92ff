"""Community ID version 1, with the default seed."""

import base64
import hashlib
import struct

from flowwarden.schema.findings import Endpoints
from flowwarden.schema.protocols import ICMP, ICMP6, TCP, UDP

_ICMP_TYPE_PAIRS = {
    ICMP: ((8, 0), (13, 14), (15, 16), (10, 9), (17, 18)),
    ICMP6: ((128, 129), (130, 131), (133, 134), (135, 136), (139, 140), (144, 145)),
}
_ICMP_COUNTERPARTS = {
    protocol: dict(pairs) | {reply: request for request, reply in pairs}
    for protocol, pairs in _ICMP_TYPE_PAIRS.items()
}


def compute_community_id(endpoints: Endpoints) -> str:
    source, destination, source_port, destination_port, protocol = endpoints
    is_one_way = False
    if counterparts := _ICMP_COUNTERPARTS.get(protocol):
        icmp_type, icmp_code = divmod(source_port, 256)
        source_port, destination_port = icmp_type, counterparts.get(icmp_type, icmp_code)
        is_one_way = icmp_type not in counterparts
    pairs = [(source.packed, source_port), (destination.packed, destination_port)]
    (first, first_port), (second, second_port) = pairs if is_one_way else sorted(pairs)
    data = bytes(2) + first + second + bytes([protocol, 0])
    data += struct.pack(">HH", first_port, second_port) if protocol in (TCP, UDP, ICMP, ICMP6) else b""
    return "1:" + base64.b64encode(hashlib.sha1(data, usedforsecurity=False).digest()).decode()
