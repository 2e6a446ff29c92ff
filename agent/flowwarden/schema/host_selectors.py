"""What a user can type to select a host."""

import re
from ipaddress import ip_network

from flowwarden.common.addresses import IPNetwork

type HostSelector = IPNetwork | str
"""A string is case-folded. It is a MAC, a device's name or id, or a domain."""

_MAX_NAME_LENGTH = 255


def parse_host_selector(text: str) -> HostSelector:
    """Raise ValueError for a mistyped address, which as a name would silently match nothing."""
    text = text.strip()
    if re.fullmatch(r"[0-9a-f]{2}([:-][0-9a-f]{2}){5}", text, re.IGNORECASE):
        return text.lower().replace("-", ":")
    if re.fullmatch(r"(\d+(\.\d*)+|[0-9a-f.]*:[0-9a-f.]*:[0-9a-f:.]*)(/.*)?", text, re.IGNORECASE):
        return ip_network(text, strict=False)
    if not (0 < len(text) <= _MAX_NAME_LENGTH and text.isprintable()):
        raise ValueError(f"a name must have 1 to {_MAX_NAME_LENGTH} printable characters")
    return text.casefold()
