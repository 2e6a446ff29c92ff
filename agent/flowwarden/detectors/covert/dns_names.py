"""What the characters of a DNS name say about its origin. Names are dotted, lower-case ASCII."""

from string import ascii_lowercase, digits

import cython
from cython.cimports.flowwarden.schema.protocol_events import DnsEvent
from cython.cimports.flowwarden.schema.records import UDP, BytePointer
from cython.cimports.flowwarden.site.network_set import NetworkSet
from cython.cimports.flowwarden.site.public_suffixes import find_registered_offset
from cython.cimports.libc.string import memcmp

from flowwarden.common.addresses import join_address
from flowwarden.schema.findings import Endpoints

# Hyphens and dots divide a host name into short runs. Encoded data has long ones.
MIN_RUN_LENGTH = cython.declare(cython.int, 24)
MIN_RUN_LENGTH_WITH_DIGIT = cython.declare(cython.int, 16)
MIN_UNREADABLE_LENGTH = cython.declare(cython.int, 6)
MIN_RARE_PAIR_PERCENT = cython.declare(cython.int, 30)

# Each letter, and the letters that often follow it in words and names: 42% of all pairs.
_COMMON_SUCCESSORS = """
a:bcdfgiklmnprstuvwyz b:aeilorsu c:acehiklorstuy d:adeilorsuy e:abcdefghiklmnopqrstvwxy f:aefilortu
g:aeghilnorsu h:aeiortu i:abcdefgklmnoprstvxz j:aeou k:aeios l:adefilopstuvy m:abeimopsuy n:acdefgiklnostuvy
o:abcdefgiklmnoprstuvwx p:aehiloprstu q:u r:acdefgiklmnoprstuvy s:acehiklmopstuy t:acehilorstuvy
u:abcdefgilmnprst v:aeio w:aehinors x:eipt y:aeops z:aeio
"""
_COMMON_PAIRS = {entry[0] + letter for entry in _COMMON_SUCCESSORS.split() for letter in entry[2:]}
_COMMON_PAIRS |= {first + second for first in digits for second in digits}
_COMMON_PAIRS |= {pair for each in ascii_lowercase + digits + "-" for pair in (each + "-", "-" + each)}
IS_COMMON_PAIR = cython.declare(
    bytes, bytes([chr(first) + chr(second) in _COMMON_PAIRS for first in range(128) for second in range(128)])
)


@cython.cfunc
@cython.exceptval(check=False)
def count_encoded_bytes(name: BytePointer, length: cython.int) -> cython.int:
    """Return the total length of the runs that are too long for words."""
    total: cython.int = 0
    run_start: cython.int = 0
    last_digit: cython.int = -1
    index: cython.int
    for index in range(length + 1):
        if index == length or name[index] == ord(".") or name[index] == ord("-"):
            if index - run_start >= (
                MIN_RUN_LENGTH_WITH_DIGIT if last_digit >= run_start else MIN_RUN_LENGTH
            ):
                total += index - run_start
            run_start = index + 1
        elif ord("0") <= name[index] <= ord("9"):
            last_digit = index
    return total


@cython.cfunc
@cython.exceptval(check=False)
def is_structured(name: BytePointer, length: cython.int) -> cython.bint:
    """Return whether a subdomain, with its final dot, names a service, an IP address or another domain.

    Those are the names of DKIM, DNS-SD, SPF macros, blocklists and search suffixes.
    """
    label_start: cython.int = 0
    numeric_label_count: cython.int = 0
    index: cython.int
    for index in range(length):
        if name[index] != ord("."):
            continue
        label: BytePointer = name + label_start
        label_length: cython.int = index - label_start
        is_numeric: cython.bint = label_length == 1 or (
            label_length <= 3 and ord("0") <= label[0] <= ord("9")
        )
        numeric_label_count = numeric_label_count + 1 if is_numeric else 0
        if label[0] == ord("_") or numeric_label_count == 4:
            return True
        is_suffix: cython.bint = label_length == 3 and not (
            memcmp(label, b"com", 3) and memcmp(label, b"net", 3) and memcmp(label, b"org", 3)
        )
        if is_suffix and label_start:
            return True
        label_start = index + 1
    return False


@cython.cfunc
@cython.exceptval(check=False)
def is_unreadable(label: BytePointer, length: cython.int) -> cython.bint:
    """Return whether many adjacent characters of `label` are pairs that words rarely have."""
    if length < MIN_UNREADABLE_LENGTH or not memcmp(label, b"xn--", 4):  # Punycode
        return False
    is_common_pair: cython.p_char = IS_COMMON_PAIR
    rare_count: cython.int = 0
    index: cython.int
    for index in range(1, length):
        rare_count += not is_common_pair[(label[index - 1] & 127) << 7 | label[index] & 127]
    return bool(100 * rare_count >= MIN_RARE_PAIR_PERCENT * (length - 1))


@cython.cfunc
@cython.exceptval(-1, check=False)
def find_domain_offset(event: cython.pointer[DnsEvent]) -> cython.int:
    """Return where the registered domain starts. A name that has none is its own domain."""
    offset: cython.int = find_registered_offset(event.name, event.name_length)
    return max(offset, 0)


@cython.cfunc
@cython.exceptval(-1, check=False)
def is_inbound(event: cython.pointer[DnsEvent], home_networks: NetworkSet) -> cython.bint:
    """The Internet may ask a local name server for any name, which says nothing about local devices."""
    is_local_client: cython.bint = home_networks.contains_address(cython.address(event.client))
    return bool(not is_local_client and home_networks.contains_address(cython.address(event.server)))


@cython.cfunc
def decode_name(event: cython.pointer[DnsEvent], offset: cython.int) -> str:
    """Return the name from `offset` on."""
    name: bytes = event.name[offset : event.name_length]
    return name.decode()


@cython.cfunc
def build_endpoints(event: cython.pointer[DnsEvent]) -> Endpoints:
    client, server = event.client, event.server
    return Endpoints(
        join_address(client.high, client.low),
        join_address(server.high, server.low),
        event.client_port,
        53,
        UDP,
    )
