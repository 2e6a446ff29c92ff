"""The results of an experiment, for the terminal and the report."""

from collections.abc import Sequence
from typing import NamedTuple

from flowwarden_trainer.reports.metrics import EvaluationResults


class ResultTable(NamedTuple):
    title: str
    description: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


class ExperimentResults(NamedTuple):
    results: EvaluationResults
    tables: list[ResultTable]
    """The first table is the summary, which is also printed."""


def format_mean_and_std(statistics: EvaluationResults) -> str:
    return f"{statistics['mean']:.4f}" + (
        "" if statistics["deviation"] is None else f" ± {statistics['deviation']:.4f}"
    )
