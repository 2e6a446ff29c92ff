"""Format devices for a terminal. Every cell is escaped, because names come from the wire."""

from collections.abc import Sequence

from flowwarden.common.text import escape_control_characters, format_quantity
from flowwarden.common.time_units import HOUR_US
from flowwarden.schema.device_profiles import ServiceUsage
from flowwarden.schema.devices import Device
from flowwarden.triage.devices import DeviceDetails, DeviceSummary, format_service
from flowwarden.triage.local_time import format_local_time

_MAX_CELL_LENGTH = 28
_MAX_LISTED_PEERS = _MAX_LISTED_SERVICES = 12


def format_device_table(summaries: list[DeviceSummary]) -> list[str]:
    if not summaries:
        return ["No device has been seen yet."]
    rows = [("ID", "NAME", "ADDRESS", "MAC", "VENDOR", "LAST SEEN", "BASELINE")]
    for summary in summaries:
        device = summary.device
        rows.append((
            device.id,
            _shorten_text(device.name or next(iter(device.host_names), "-")),
            _get_main_address(device),
            next(iter(device.macs), "-"),
            _shorten_text(device.vendor or "-"),
            format_local_time(device.last_seen_us),
            summary.learning_text,
        ))  # fmt: skip
    return _align_columns(rows)


def format_device_details(details: DeviceDetails) -> list[str]:
    device, learning = details.device, details.learning_text
    usual_bytes = details.usual_hourly_sent_bytes, details.usual_hourly_received_bytes
    rows = {
        "Device": f"{device.display_name} ({device.id})" + ", a router" * device.is_router,
        "Host names": ", ".join(device.host_names),
        "Addresses": ", ".join(device.addresses),
        "MACs": ", ".join(device.macs),
        "Behind": device.via_mac,
        "Vendor": device.vendor,
        "First seen": format_local_time(device.first_seen_us),
        "Last seen": format_local_time(device.last_seen_us),
        "Baseline": learning + "; it meets new peers all day" * details.has_varied_peers,
        "Serves": _format_services([service for service in details.services if service.is_server]),
        "Uses": _format_services([service for service in details.services if not service.is_server]),
        "Last 24 h": _format_latest_day(details),
        "Usual hour": _format_volumes(*usual_bytes) if any(usual_bytes) else "",
    }
    lines = _align_columns([(label, text) for label, text in rows.items() if text])
    return [*lines, "", *_format_peers(details)] if details.peers else lines


def _format_peers(details: DeviceDetails) -> list[str]:
    rows = [("PEER", "CONNECTIONS", "SENT", "RECEIVED", "LAST SEEN")]
    for peer in details.peers[:_MAX_LISTED_PEERS]:
        sent, received = (format_quantity(count, "bytes") for count in (peer.sent_bytes, peer.received_bytes))
        rows.append(
            (peer.name, f"{peer.connection_count:,}", sent, received, format_local_time(peer.last_seen_us))
        )
    other_count = len(details.peers) - _MAX_LISTED_PEERS
    return _align_columns(rows) + [f"and {other_count:,} more; --json lists them all"] * (other_count > 0)


def _format_services(services: list[ServiceUsage]) -> str:
    names = list(map(format_service, services[:_MAX_LISTED_SERVICES]))
    other_count = len(services) - len(names)
    return ", ".join(names) + f" and {other_count:,} more" * bool(other_count)


def _format_latest_day(details: DeviceDetails) -> str:
    """The day ends when the device was last seen, which for a saved capture may be long ago."""
    hours = [hour for hour in details.traffic if hour.start_us > details.device.last_seen_us - 24 * HOUR_US]
    if not hours:
        return ""
    return _format_volumes(sum(hour.sent_bytes for hour in hours), sum(hour.received_bytes for hour in hours))


def _format_volumes(sent_bytes: int, received_bytes: int) -> str:
    return f"{format_quantity(sent_bytes, 'bytes')} sent, {format_quantity(received_bytes, 'bytes')} received"


def _get_main_address(device: Device) -> str:
    return min(device.addresses, key=lambda address: ":" in address, default="-")


def _shorten_text(text: str) -> str:
    return text if len(text) <= _MAX_CELL_LENGTH else text[: _MAX_CELL_LENGTH - 3] + "..."


def _align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    escaped_rows = [list(map(escape_control_characters, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in escaped_rows]
