"""The ids that users type: prefixes of an incident's `flow_id`, written as 13 hexadecimal digits."""

import re

FULL_ID_LENGTH = 13
SHORT_ID_LENGTH = 8
MIN_PREFIX_LENGTH = 4


def format_incident_id(flow_id: int, length: int = SHORT_ID_LENGTH) -> str:
    return f"{flow_id:0{FULL_ID_LENGTH}x}"[:length]


def parse_id_prefix(text: str) -> tuple[int, int]:
    """Return the first and last `flow_id` that `text` can mean. Longer text is a decimal `flow_id`."""
    if re.fullmatch(f"[0-9a-fA-F]{{{MIN_PREFIX_LENGTH},{FULL_ID_LENGTH}}}", text):
        return int(text.ljust(FULL_ID_LENGTH, "0"), 16), int(text.ljust(FULL_ID_LENGTH, "f"), 16)
    if re.fullmatch(f"[0-9]{{{FULL_ID_LENGTH + 1},16}}", text):
        return int(text), int(text)
    raise ValueError(
        f"{text[:40]!r} is not an incident id: expected {MIN_PREFIX_LENGTH} to {FULL_ID_LENGTH} "
        "hexadecimal digits, or a flow_id"
    )
