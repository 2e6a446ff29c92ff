"""Put an alert's reasons into plain words."""

from msgspec import Struct

from flowwarden.common.text import escape_control_characters, format_quantity
from flowwarden.outputs.input_texts import INPUT_TEXTS
from flowwarden.schema.alerts import Alert, Reason

_COUNT_LABELS = {
    "suspect verdicts": "times that a model recognized the attack",
    "unwanted packets from a crowd": "unwanted packets from many sources",
}


class ReasonText(Struct, frozen=True, kw_only=True):
    label: str
    value: str
    usual_value: str | None = None
    meaning: str | None = None
    """A sentence on how a model input differs from its usual value."""
    contribution: float | None = None
    """A model input's Shapley value. A positive one supports the alert."""
    weight: float = 0
    """The contribution relative to the alert's largest, from -1 to 1."""

    @property
    def measurement(self) -> str:
        return f"{self.label}: {self.value}" + (f" (usually {self.usual_value})" if self.usual_value else "")


def describe_reasons(alert: Alert) -> list[ReasonText]:
    reasons = alert.context.reasons
    max_contribution = max((abs(reason.contribution or 0) for reason in reasons), default=0) or 1
    return [_describe_reason(reason, max_contribution) for reason in reasons]


def _describe_reason(reason: Reason, max_contribution: float) -> ReasonText:
    text, usual = INPUT_TEXTS.get(reason.feature or ""), reason.benign_median

    def format_value(value: float) -> str:
        if text and text.is_flag:
            return {0.0: "no", 1.0: "yes"}.get(value) or f"in {value:.0%} of connections"
        return escape_control_characters(format_quantity(value, reason.unit))

    meaning = None
    if text and usual is not None and reason.value != usual:
        meaning = f"{text.if_higher if reason.value > usual else text.if_lower}."
    label = text.label if text else _COUNT_LABELS.get(reason.description, reason.description)
    return ReasonText(
        label=escape_control_characters(label),
        value=format_value(reason.value),
        usual_value=None if usual is None else format_value(usual),
        meaning=meaning,
        contribution=None if reason.contribution is None else float(reason.contribution),
        weight=(reason.contribution or 0) / max_contribution,
    )
