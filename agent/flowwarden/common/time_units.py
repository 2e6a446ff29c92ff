"""Durations and timestamps. Inside the sensor, both are integer microseconds."""

import re
import time
from datetime import UTC, datetime, timedelta

SECOND_US = 10**6
MINUTE_US = 60 * SECOND_US
HOUR_US = 60 * MINUTE_US

_EPOCH = datetime.fromtimestamp(0, UTC)
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*([smhdw]?)", re.ASCII | re.IGNORECASE)


def get_wall_time_us() -> int:
    return time.time_ns() // 1000


def get_monotonic_us() -> int:
    return time.monotonic_ns() // 1000


def format_timestamp(time_us: int) -> str:
    """Return an EVE timestamp. These are all in UTC, so they sort as text."""
    return f"{_EPOCH + timedelta(microseconds=time_us):%Y-%m-%dT%H:%M:%S.%f%z}"


def parse_duration(text: str) -> float:
    """Return the seconds in `90`, `90s`, `1.5h`, `7d` or `2w`."""
    if not (match := _DURATION.fullmatch(text)):
        raise ValueError(f"{text!r} is not a duration such as 30m, 24h or 7d")
    return float(match[1]) * _UNIT_SECONDS[match[2].lower()]


def parse_time(text: str) -> int:
    """Read a duration with a unit as that long ago, and an ISO 8601 time without a zone as UTC."""
    if text[-1:].isalpha() and _DURATION.fullmatch(text):
        seconds = time.time() - parse_duration(text)
    else:
        parsed = datetime.fromisoformat(text)
        seconds = parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    return round(max(seconds, 0) * SECOND_US)
