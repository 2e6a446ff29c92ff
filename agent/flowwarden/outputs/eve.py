"""Encode and decode lines of EVE JSON."""

import json
import re
from decimal import Decimal
from typing import Any

import msgspec

from flowwarden.schema.alerts import Alert, Measurement
from flowwarden.schema.stats import StatsRecord

_NAME_KEYS = ("device", "target_device", "domain")
_DATE = re.compile(r"[+-]?\d{4,10}([-/]\d\d?){0,2}(T.*| \d\d?:.*|Z)?(?<!\.)")


def encode_record(record: Alert | StatsRecord) -> str:
    """Return one line of ASCII, with its newline."""
    fields = msgspec.to_builtins(record, enc_hook=_format_measurement)
    if isinstance(record, Alert):
        _escape_dates(fields["alert"]["context"])
    return json.dumps(fields, separators=(",", ":"), allow_nan=False) + "\n"


def decode_alert(line: bytes) -> Alert:
    """Raise ValueError for any other line. Logs of version 0.1.0 hold measurements as JSON numbers."""
    return _DECODER.decode(line)


def _escape_dates(context: dict[str, Any]) -> None:
    """OpenSearch would map a name such as `2024-01-31` as a date, and then reject every other name.

    With a trailing dot, as in an absolute domain name, it is text."""
    for key in _NAME_KEYS:
        if (name := context.get(key)) and _DATE.fullmatch(name) and not name.isdecimal():
            context[key] = f"{name}."


def _format_measurement(value: Measurement) -> str:
    """OpenSearch's dynamic mapping takes a field's type from its first value, and rejects or truncates
    the other numeric type. Writing floats is not enough, because Wazuh serializes 1.0 as 1."""
    return f"{Decimal(repr(value)).normalize():f}"


def _parse_measurement(_: type, value: Any) -> Measurement:
    return Measurement(value)


_DECODER = msgspec.json.Decoder(Alert, dec_hook=_parse_measurement)
