"""Conversions between `ipaddress` objects and the 128-bit addresses of compiled records."""

import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `status` and `tail` import this module, and must not load NumPy
    import numpy as np
    from numpy.typing import NDArray

type IPAddress = IPv4Address | IPv6Address
type IPNetwork = IPv4Network | IPv6Network

_IPV4_MAPPED_PREFIX = 0xFFFF << 32


def join_address(high: int, low: int) -> IPAddress:
    if not high and low >> 32 == 0xFFFF:
        return IPv4Address(low - _IPV4_MAPPED_PREFIX)
    return IPv6Address(high << 64 | low)


def split_address(address: IPAddress) -> tuple[int, int]:
    """Return the high and low 64 bits. An IPv4 address is mapped into IPv6."""
    return divmod(int(address) | (_IPV4_MAPPED_PREFIX if address.version == 4 else 0), 1 << 64)


def match_address(addresses: NDArray[np.void], text: str) -> NDArray[np.bool_]:
    """Return a mask of the `addresses`, such as `flows["key"]["source"]`, that equal `text`."""
    high, low = split_address(ip_address(text))
    mask: NDArray[np.bool_] = (addresses["high"] == high) & (addresses["low"] == low)
    return mask


def format_mac(mac: int) -> str:
    return mac.to_bytes(6).hex(":")


def parse_mac(text: str) -> int:
    """Read `00:1b:63:84:45:e6`, `00-1B-63-84-45-E6`, `001b.6384.45e6` or `001b638445e6`."""
    if not re.fullmatch(r"[0-9a-fA-F]{2}([:.-]?[0-9a-fA-F]{2}){5}", text):
        raise ValueError(f"{text!r:.60} is not a MAC address such as 00:1b:63:84:45:e6")
    return int(re.sub("[:.-]", "", text), 16)


def is_random_mac(mac: str) -> bool:
    """Return whether `mac` is locally administered, as randomized MACs and those of virtual machines are."""
    return bool(int(mac[:2], 16) & 2)
