"""Times as the owner reads and types them, in the local time zone."""

from datetime import datetime

from flowwarden.common.time_units import SECOND_US, parse_time


def format_local_time(time_us: int, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromtimestamp(time_us // SECOND_US).astimezone().strftime(pattern)


def format_zoned_time(time_us: int) -> str:
    """For a reader who may be in another time zone than the sensor."""
    return format_local_time(time_us, "%Y-%m-%d %H:%M %Z")


def format_duration(duration_us: int) -> str:
    """Return the two largest units, such as `2 h 5 min`."""
    seconds = max(round(duration_us / SECOND_US), 0)  # the clock may have been set back
    parts: list[tuple[int, str]] = []
    for unit_seconds, unit in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s")):
        count, seconds = divmod(seconds, unit_seconds)
        if count or parts:
            parts.append((count, unit))
    return " ".join(f"{count} {unit}" for count, unit in parts[:2] if count) or "0 s"


def parse_local_time(text: str) -> int:
    """As `parse_time`, but an ISO 8601 time without a zone is local."""
    try:
        text = datetime.fromisoformat(text).astimezone().isoformat()
    except OverflowError as error:
        raise ValueError(text) from error
    except ValueError:
        pass  # a duration, or else `parse_time` rejects it too
    return parse_time(text)
