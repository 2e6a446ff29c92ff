"""Say in one sentence what an alert means. The result may hold names from the wire."""

import re

from msgspec.structs import replace

from flowwarden.common.text import format_count
from flowwarden.schema.alerts import Alert

SUMMARY_TEMPLATES = {
    "Port scan": "{source} sent {count} probes to closed or silent ports of {destination}.",
    "Host sweep": "{source} looked for {service} on {destination_count} neighbouring addresses.",
    "Sweep across networks": "{source} looked for {service} on {destination_count} scattered addresses.",
    "Digest of background probing": "The network received {count} routine probes from {source}.",
    "IP protocol scan": "{source} tested which IP protocols {destination} supports, with {count} probes.",
    "Flood from one source": "{source} flooded {destination} with {count} unwanted packets.",
    "Flood from many sources": "{source} flooded {destination} with {count} unwanted packets.",
    "Flood spread over a subnet": "{source} flooded the subnet of {address} with {count} unwanted packets.",
    "Connections held open": "{source} kept {count} stalled connections open to {service} of {destination}.",
    "Connections held open by many sources": (
        "{source} kept {count} stalled connections open to {service} of {destination}."
    ),
    "Flows like a scan": "{source} made connections to {destination} that look like a scan.",
    "Flood of requests": "{source} sent a flood of requests to {service} of {destination}.",
    "Slow requests": "{source} tied up {service} of {destination} with very slow requests.",
    "Password guessing": "{source} seems to be guessing passwords on {service} of {destination}.",
    "Web scanning or attack": "{source} seems to be probing the web server on {service} of {destination}.",
    "Botnet traffic": "{source} talked to {service} of {destination} as a bot talks to its operator.",
    "Infiltration": "{source} talked to {service} of {destination} as an intruder's tools do.",
    "Unusual traffic, for review": (
        "{source} sent traffic to {service} of {destination} that is unusual, but matches no known attack."
    ),
    "Repeated failed logins: a stale password, or slow password guessing": (
        "{source} keeps failing to log in to {service} of {destination}, at a steady pace."
    ),
    "Password guessing from many sources": "{source} failed {count} logins to {service} of {destination}.",
    "Password guessing in one connection": (
        "{source} seems to be trying many passwords in one connection to {service} of {destination}."
    ),
}
"""For the signatures whose detectors write no summary. A log has titles, but no signature offsets."""

_DEFAULT_TEMPLATE = "{title}: {source} to {service} of {destination}."
_ADDRESS = re.compile(r"[0-9]+(\.[0-9]+){3}|[0-9a-f]*(:[0-9a-f]*){2,}")
_SERVICE_NAMES = {
    21: "FTP", 22: "SSH", 23: "Telnet", 25: "SMTP", 53: "DNS", 80: "HTTP", 110: "POP3", 123: "NTP",
    143: "IMAP", 161: "SNMP", 389: "LDAP", 443: "HTTPS", 445: "SMB", 554: "RTSP", 1433: "SQL Server",
    1883: "MQTT", 3306: "MySQL", 3389: "Remote Desktop", 5060: "SIP", 5432: "PostgreSQL", 5900: "VNC",
}  # fmt: skip


def get_title(alert: Alert) -> str:
    return alert.details.signature.removeprefix("FLOWWARDEN ")


def has_traffic(alert: Alert) -> bool:
    """An alert about a new device has no peer and no service, although its record must have those fields."""
    return alert.family != "inventory"


def summarize_alert(alert: Alert) -> str:
    context, counts = alert.context, alert.context.counts
    device_name = _discard_address(context.device)
    source_name = device_name if context.device_role == "source" else None
    if context.summary:
        return _name_source(alert, _name_target(alert, context.summary), source_name)
    source, destination_count = _format_host(alert.source, source_name), counts.destination_count or 1
    peer_domain = context.domain if context.direction != "inbound" else None
    destination_name = (
        device_name
        if context.device_role == "target"
        else _discard_address(context.target_device) or peer_domain
    )
    template = SUMMARY_TEMPLATES.get(get_title(alert), _DEFAULT_TEMPLATE)
    return template.format(
        title=get_title(alert),
        source=_add_other_hosts(source, counts.source_count),
        destination=_add_other_hosts(_format_host(alert.destination, destination_name), destination_count),
        address=alert.destination,
        service=_format_service(alert),
        count=f"{counts.event_count:,}",
        destination_count=f"{destination_count:,}",
    )


def apply_device_names(alert: Alert, name: str | None, target_name: str | None = None) -> Alert:
    """Return `alert` as if its devices had always had these names. None keeps a name."""
    context, summary = alert.context, alert.context.summary
    if name and summary and summary.startswith((f"{context.device} ", f"{context.device}'s ")):
        summary = name + summary.removeprefix(context.device or "")
    context = replace(
        context,
        device=name or context.device,
        target_device=target_name or context.target_device,
        summary=summary,
    )
    return replace(alert, details=replace(alert.details, context=context))


def format_addresses(addresses: tuple[str, ...], total: int | None) -> str:
    """`addresses` may be a sample of `total`."""
    other_count = (total or 0) - len(addresses)
    return ", ".join(addresses) + (f", and {other_count:,} more" if other_count > 0 else "")


def _discard_address(name: str | None) -> str | None:
    """An unnamed device is displayed as its latest address. For a spoofer, that may be its victim's."""
    return None if not name or _ADDRESS.fullmatch(name) else name


def _name_source(alert: Alert, summary: str, name: str | None) -> str:
    subject, separator, predicate = summary.partition(" ")
    is_source = subject in (alert.source, alert.link and alert.link.source_mac)
    if is_source and name not in (None, subject) and predicate.startswith("("):
        return f"{name} ({subject}, {predicate[1:]}"  # a MAC, followed by its address
    return _format_host(subject, name if is_source else None) + separator + predicate


def _name_target(alert: Alert, summary: str) -> str:
    """The summary of a link-layer attack is about the address itself."""
    if alert.link or not (name := _discard_address(alert.context.target_device)):
        return summary
    pattern = rf"(?<= ){re.escape(alert.destination)}(?=[.,]?( |$))"
    return re.sub(pattern, lambda match: _format_host(match[0], name), summary, count=1)


def _format_host(address: str, name: str | None) -> str:
    return f"{name} ({address})" if name and name != address else address


def _add_other_hosts(host: str, total: int) -> str:
    return host if total < 2 else f"{host} and {format_count(total - 1, 'other host')}"


def _format_service(alert: Alert) -> str:
    if (port := alert.destination_port) is None:
        return f"IP protocol {int(alert.protocol)}" if alert.protocol.isdecimal() else alert.protocol
    text = f"port {port}" if alert.protocol == "TCP" else f"{alert.protocol} port {port}"
    return f"{text} ({_SERVICE_NAMES[port]})" if port in _SERVICE_NAMES else text
