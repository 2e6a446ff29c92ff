"""The model card: a bundle's README, whose second part every run regenerates."""

import re
from collections.abc import Iterable, Sequence

from flowwarden.common.text import escape_control_characters
from flowwarden_trainer.reports.formatting import format_percent, format_value
from flowwarden_trainer.reports.metrics import EvaluationResults

MODEL_CARD_FILE = "README.md"
GENERATED_MARKER = "<!-- flowwarden-trainer rewrites everything below this line. -->"
_MAX_LISTED_SOURCES = 15
_DEFAULT_INTRODUCTION = """# Model card

Say here what this bundle is for, where its data came from and under which terms.
A model trained on the data sets of the Canadian Institute for Cybersecurity must credit them: Sharafaldin,
Lashkari and Ghorbani, "Toward Generating a New Intrusion Detection Dataset and Intrusion Traffic
Characterization", ICISSP 2018, and for 2018 also https://registry.opendata.aws/cse-cic-ids2018.
"""


def render_model_card(results: EvaluationResults, previous_card: str) -> str:
    """The text above `GENERATED_MARKER` in `previous_card` is preserved."""
    parts = [
        previous_card.split(GENERATED_MARKER)[0].strip() or _DEFAULT_INTRODUCTION.strip(),
        GENERATED_MARKER,
    ]
    parts.append(f"Bundle `{results['version']}`, feature schema `{results['dialect']}`.")
    for name, model in results["models"].items():
        test, thresholds = model["test"], model["thresholds"]
        overall = {
            "Attack recall": format_percent(test["recall"]),
            "False-positive rate": format_percent(test["false_positive_rate"]),
            "Macro-F1": test["macro_f1"],
            "ROC-AUC of the classifier": test["roc_auc"],
            "ROC-AUC of the VAE alone": test["vae_roc_auc"],
            "Predictions changed by quantization": format_percent(model["changed_by_quantizing"]),
            "Confidence threshold": thresholds["cutoff"],
        }
        classes = [
            (
                label,
                row["rows"],
                format_percent(row["flagged"]),
                format_percent(row["recall"]),
                format_percent(row["precision"]),
            )
            for label, row in test["classes"].items()
        ]
        parts += [
            f"## The {name} model on its {test['rows']:,} test rows, in int8",
            _format_table(("Metric", "Value"), overall.items()),
            _format_table(("Class", "Rows", "Flagged", "Recall", "Precision"), classes),
            f"Inputs: {', '.join(map(_escape_markdown, model['inputs']))}.",
        ]
    parts += ["## The encoder", _describe_encoder(results["encoder"])]
    listed_sources, unlisted_count = (
        results["sources"][:_MAX_LISTED_SOURCES],
        len(results["sources"]) - _MAX_LISTED_SOURCES,
    )
    suffix = f", and {unlisted_count:,} more that the manifest lists" if unlisted_count > 0 else ""
    parts += [
        "## Training files",
        f"The flow model: {', '.join(map(_escape_markdown, listed_sources))}{suffix}.",
    ]
    if capture_count := results["conversation_captures"]:
        parts.append(f"The conversation model: {capture_count:,} captures.")
    elif results["default_conversation_model"]:
        parts.append("The conversation model is the default bundle's, whose card describes it.")
    return "\n\n".join(parts) + "\n"


def _describe_encoder(encoder: EvaluationResults | None) -> str:
    if not encoder:
        return "It is the default bundle's, whose card describes it."
    metrics = {
        "Distinct benign rows in training": f"{encoder['rows']:,}",
        "Latent size": encoder["latent_size"],
        "Latent over plain distance, 10th to 90th percentile": "{:.2f} to {:.2f}".format(
            *encoder["distance_ratios"]
        ),
        "Mean distance by which quantization moves a row": f"{encoder['quantization_error']:.2f}",
    }
    return _format_table(("Metric", "Value"), metrics.items())


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_escape_markdown, line))} |" for line in lines)


def _escape_markdown(value: object) -> str:
    return re.sub(r"([\\`*\[\]<>|&])", r"\\\1", escape_control_characters(format_value(value)))
