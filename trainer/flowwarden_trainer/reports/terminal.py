"""Evaluation results as plain text."""

from collections.abc import Iterable, Sequence

from flowwarden.common.text import escape_control_characters
from flowwarden_trainer.reports.formatting import format_percent, format_value
from flowwarden_trainer.reports.metrics import EvaluationResults


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[escape_control_characters(format_value(cell)) for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=True)])
        for first, *rest in lines
    )


def format_summary(test_results: EvaluationResults) -> str:
    benign_class = test_results["confusion"]["actual"][0]
    recall = (
        format_percent(test_results["recall"]) if test_results["classes"].keys() - {benign_class} else None
    )
    false_positive_rate = (
        format_percent(test_results["false_positive_rate"])
        if benign_class in test_results["classes"]
        else None
    )
    classes = ((name, *row.values()) for name, row in test_results["classes"].items())
    return (
        f"{format_table(('Class', 'Rows', 'Precision', 'Recall', 'F1', 'Flagged'), classes)}\n"
        f"Attack recall {format_value(recall)}, false-positive rate {format_value(false_positive_rate)}, "
        f"accuracy {format_percent(test_results['accuracy'])}, "
        f"macro-F1 {format_value(test_results['macro_f1'])}, ROC-AUC {format_value(test_results['roc_auc'])}"
    )
