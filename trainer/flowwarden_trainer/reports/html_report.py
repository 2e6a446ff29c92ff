"""Render the self-contained HTML reports from the Jinja2 templates in `templates/`."""

from collections.abc import Sequence

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from flowwarden.common.text import escape_control_characters
from flowwarden_trainer.reports import plots
from flowwarden_trainer.reports.experiment_results import ResultTable
from flowwarden_trainer.reports.formatting import format_percent, format_value
from flowwarden_trainer.reports.metrics import METRIC_TITLES, EvaluationResults


def render_training_report(results: EvaluationResults) -> str:
    return _render_template("training.html", results=results)


def render_evaluation_report(results: EvaluationResults) -> str:
    return _render_template("evaluation.html", results=results)


def render_experiment_report(name: str, tables: Sequence[ResultTable], results: EvaluationResults) -> str:
    return _render_template("experiment.html", name=name, tables=tables, results=results)


def _render_template(template_name: str, **context: object) -> str:
    environment = Environment(
        loader=PackageLoader("flowwarden_trainer.reports"),
        autoescape=True,
        finalize=_format_expression,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(plots=plots, metric_titles=METRIC_TITLES)
    environment.filters.update(percent=format_percent, yaml=_format_yaml)
    return environment.get_template(template_name).render(context)


def _format_expression(value: object) -> str:
    """Format every `{{ value }}` before it is escaped. A macro's output is already HTML."""
    return value if isinstance(value, Markup) else escape_control_characters(format_value(value))


def _format_yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, default_flow_style=None)
