"""Format the daemon's health in Prometheus's text exposition format."""

from collections.abc import Iterator
from typing import get_args

from flowwarden.outputs.metric_texts import GAUGE_TEXTS, get_help_text
from flowwarden.schema.families import SEVERITY_NAMES, Family
from flowwarden.schema.stats import Counters, HealthReport

_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

type _Sample = tuple[dict[str, str], float]


def format_metrics(report: HealthReport) -> str:
    values = (*flatten_counters(report.counters), ("blind", int(bool(report.failures))))
    metrics: dict[str, list[_Sample]] = {name: [({}, value)] for name, value in values}
    # A series that is 0 is written too, so that a rule on its increase sees the first incident.
    metrics["incidents"] = [
        ({"severity": severity, "family": family}, report.incident_counts.get(severity, {}).get(family, 0))
        for severity in SEVERITY_NAMES.values()
        for family in get_args(Family)
    ]
    metrics["info"] = [({"version": report.version, "bundle": report.counters["flowwarden"]["bundle"]}, 1)]
    return "".join(f"{line}\n" for name, samples in metrics.items() for line in _format_metric(name, samples))


def flatten_counters(counters: Counters, prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield each number with its metric's name, without `flowwarden_` and `_total`."""
    for name, value in counters.items():
        if isinstance(value, dict):
            yield from flatten_counters(value, "" if name == "flowwarden" else f"{prefix}{name}_")
        elif not isinstance(value, str):
            yield (prefix + name).removesuffix("_total"), value


def _format_metric(name: str, samples: list[_Sample]) -> Iterator[str]:
    metric_type, suffix = ("gauge", "") if name in GAUGE_TEXTS else ("counter", "_total")
    metric = f"flowwarden_{name}{suffix}"
    yield f"# HELP {metric} {get_help_text(name) or name}"
    yield f"# TYPE {metric} {metric_type}"
    for labels, value in samples:
        pairs = ",".join(f'{key}="{text.translate(_LABEL_ESCAPES)}"' for key, text in labels.items())
        yield f"{metric}{{{pairs}}} {value}" if labels else f"{metric} {value}"
