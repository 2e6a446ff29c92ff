"""The conventions of the commands' JSON output."""

from typing import Any

from flowwarden.common.time_units import format_timestamp


def format_time_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Turn each `NAME_us` into a timestamp `NAME`, as in alerts."""
    return {
        key.removesuffix("_us"): format_timestamp(value)
        if key.endswith("_us") and value is not None
        else value
        for key, value in fields.items()
    }
