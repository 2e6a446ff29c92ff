"""Recognize retries to a DNS sinkhole, which can be fast enough to look like a flood.

In an outage a captive portal answers every lookup with its own address, and so does an ad blocker for the
names that it blocks.
"""

from ipaddress import ip_address

from flowwarden.common.time_units import SECOND_US
from flowwarden.schema.findings import Finding
from flowwarden.site.public_suffixes import get_registered_domain
from flowwarden.site.state import SiteState

_MAX_RETRIES_PER_SECOND = 1000


def is_sinkhole_retry(finding: Finding, direction: str, site: SiteState) -> bool:
    """A sinkhole is a local address that DNS gave to devices for unrelated domains."""
    signature, destination = finding.signature, finding.endpoints.destination
    duration_us = max(finding.last_seen_us - finding.first_seen_us, SECOND_US)
    if (
        (signature.family, direction) != ("flood", "internal")
        or signature.is_multi_source
        or finding.event_count * SECOND_US > _MAX_RETRIES_PER_SECOND * duration_us
        or not site.domains.find_domain(destination, finding.endpoints.source)
    ):
        return False
    clients = (ip_address(text) for device in site.inventory.list_devices() for text in device.addresses)
    names = {site.domains.find_domain(destination, client) for client in clients}
    return len({get_registered_domain(name) for name in names if name} - {None}) > 1
