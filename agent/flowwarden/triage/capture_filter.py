"""Build a tcpdump filter for an incident's packets. It holds addresses and numbers, and never a name."""

from ipaddress import ip_address, ip_network

from flowwarden.schema.alerts import Alert
from flowwarden.triage.guides import Guide, Identity

_PROTOCOL_FILTERS = {"TCP": "tcp", "UDP": "udp", "ICMP": "icmp", "IPv6-ICMP": "icmp6", "ARP": "arp"}
_MAX_HOSTS = 4


def build_capture_filter(alert: Alert, guide: Guide) -> str:
    context = alert.context
    source = _match_hosts(context.sources or (alert.source,), context.counts.source_count)
    destination = _match_hosts(context.destinations or (alert.destination,), context.counts.destination_count)
    service = _PROTOCOL_FILTERS.get(alert.protocol, "")
    if alert.destination_port is not None:
        service += f" port {alert.destination_port}"
    any_source = source or _match_hosts((alert.source,), 1)
    if guide.capture_filter:
        address = ip_address(alert.destination)
        return guide.capture_filter.format(
            source=f"ether host {alert.link.source_mac}" if alert.link else any_source,
            subnet=ip_network((address, 24 if address.version == 4 else 64), strict=False),
        )
    terms = {Identity.SOURCE: source, Identity.DESTINATION: destination, Identity.SERVICE: service}
    return " and ".join(term for part, term in terms.items() if term and part in guide.identity) or any_source


def _match_hosts(addresses: tuple[str, ...], total: int | None) -> str:
    """Return an empty string if there are too many to list."""
    if max(total or 0, len(addresses)) > _MAX_HOSTS:
        return ""
    expression = " or ".join(f"host {ip_address(address)}" for address in addresses)
    return f"({expression})" if len(addresses) > 1 else expression
