"""Describe a deviation in words that the device's owner understands."""

from flowwarden.common.text import format_quantity
from flowwarden.detectors.baseline.rules import is_large_upload
from flowwarden.detectors.baseline.signs import Signs
from flowwarden.schema.findings import Evidence

_DURATION_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))


def build_summary(device_name: str, peer_name: str, signs: Signs) -> str:
    return f"{device_name} {_describe_traffic(peer_name, signs)}. {_describe_history(signs)}."


def list_evidence(signs: Signs) -> tuple[Evidence, ...]:
    rows = (
        Evidence("time between contacts", round(signs.interval_seconds) if signs.is_steady else 0, "s"),
        Evidence("data uploaded", round(signs.upload_bytes), "bytes"),
        Evidence("connection records unlike the device's own", signs.unusual_count),
        Evidence("other destinations of the device", signs.known_peer_count),
    )
    return tuple(row for row in rows if row.value)


def _describe_traffic(peer_name: str, signs: Signs) -> str:
    if is_large_upload(signs):
        return f"has uploaded {format_quantity(signs.upload_bytes, 'bytes')} to {peer_name}"
    verb = "contacted" if signs.is_answered else "tried to reach"
    if signs.is_steady:
        interval, duration = _format_duration(signs.interval_seconds), _format_duration(signs.steady_seconds)
        return f"has {verb} {peer_name} every {interval} for {duration}"
    duration = _format_duration(max(signs.active_seconds, signs.open_seconds))
    if signs.heartbeat_seconds:
        return (
            f"has sent {peer_name} a message every {_format_duration(signs.heartbeat_seconds)} for {duration}"
        )
    if signs.connection_count > 1:
        return f"has {verb} {peer_name} {signs.connection_count:,} times in {duration}"
    if signs.open_seconds < 1:
        return f"has {verb} {peer_name}"
    return f"has exchanged data with {peer_name} for {duration}"


def _describe_history(signs: Signs) -> str:
    observed = f"In {_format_duration(signs.observed_seconds)}"
    if is_large_upload(signs):
        return f"{observed} it sent at most {format_quantity(signs.peak_upload_bytes, 'bytes')} in an hour"
    if not signs.is_new_peer:
        return "It knows that destination, but these connections are unlike any that it made before"
    if signs.has_varied_peers or signs.is_local:
        return "That destination is new for it"
    if not signs.known_peer_count:
        return f"{observed} it used no other outside destination"
    noun = "destination" if signs.known_peer_count == 1 else "destinations"
    return f"{observed} it used only {signs.known_peer_count} other {noun}"


def _format_duration(seconds: float) -> str:
    """Use the largest unit of which there are at least 2, so that the unit is always plural."""
    name, size = next((unit for unit in _DURATION_UNITS if round(seconds) >= 2 * unit[1]), ("s", 1))
    return f"{seconds / size:.0f} {name}"
