"""Score labelled rows or captures with a bundle's quantized flow model."""

import argparse
from pathlib import Path

from flowwarden_trainer.cli.common import add_data_arguments, configure_logging
from flowwarden_trainer.cli.output_checks import check_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    add_data_arguments(parser)
    parser.add_argument(
        "--predictions", type=Path, metavar="FILE.csv", help="write the rows with a column `predicted`"
    )
    parser.add_argument("--report", type=Path, metavar="DIR", help="write report.json and report.html here")
    parser.add_argument("--config", type=Path, metavar="FILE", help="YAML settings whose data.labels to use")


def run(args: argparse.Namespace) -> int:
    from msgspec.structs import replace

    from flowwarden.bundles.loader import load_bundle
    from flowwarden.bundles.manifest import MANIFEST_NAME
    from flowwarden.common.atomic_write import open_replacement
    from flowwarden_trainer.data.sources import find_files, read_sources
    from flowwarden_trainer.evaluation import evaluate_bundle, get_data_settings
    from flowwarden_trainer.reports.files import list_report_paths, write_report
    from flowwarden_trainer.reports.terminal import format_summary
    from flowwarden_trainer.settings import load_settings

    configure_logging()
    bundle = load_bundle(args.bundle, allow_any_schema=True)
    settings = get_data_settings(bundle)
    settings = replace(settings, labels=settings.labels | load_settings("sensor", args.config).data.labels)
    files = find_files(args.data, args.labels, settings)
    with_predictions = args.predictions is not None
    bundle_paths = [args.bundle / name for name in (MANIFEST_NAME, *bundle.manifest.files)]
    check_outputs(
        [
            *([args.predictions] if with_predictions else []),
            *(list_report_paths(args.report) if args.report else []),
        ],
        [*files.paths, *files.labels_files, *bundle_paths, args.config],
    )
    results, predictions = evaluate_bundle(
        bundle, read_sources(files, keep_cells=with_predictions), settings, with_predictions
    )
    if predictions is not None:
        args.predictions.parent.mkdir(parents=True, exist_ok=True)
        with open_replacement(args.predictions) as file:
            predictions.write_csv(file)
    if results is None:
        print("No row is both labelled and scored, so there are predictions but no metrics.")
        return 0
    print(format_summary(results["test"]))
    if results["unscored"]:
        print(f"Excluded: {results['unscored']:,} rows of flow types that the sensor does not score.")
    if args.report:
        from flowwarden_trainer.reports.html_report import render_evaluation_report

        write_report(args.report, results, render_evaluation_report(results))
    return 0
