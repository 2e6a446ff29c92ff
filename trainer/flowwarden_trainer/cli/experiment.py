"""The shared implementation of `compare`, `crossval` and `tune`."""

import argparse
import importlib
from pathlib import Path

import msgspec

from flowwarden.common.text import escape_control_characters
from flowwarden_trainer.cli.common import add_training_arguments, prepare_training
from flowwarden_trainer.cli.output_checks import check_outputs
from flowwarden_trainer.reports.files import list_report_paths, write_report


def add_experiment_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    add_training_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path(f"{name}-results"),
        metavar="DIR",
        help="for the report, and the checkpoints that a later run resumes from (default: %(default)s)",
    )
    parser.set_defaults(experiment=name)


def run(args: argparse.Namespace) -> int:
    with prepare_training(args) as (files, settings):
        cache_directory = args.output / "work"
        inputs = [*files.paths, *files.labels_files, args.config]
        check_outputs(list_report_paths(args.output), inputs, [cache_directory])

        from flowwarden_trainer.checkpoints import CheckpointCache
        from flowwarden_trainer.reports.html_report import render_experiment_report
        from flowwarden_trainer.reports.terminal import format_table

        module = importlib.import_module(f"flowwarden_trainer.experiments.{args.experiment}")
        cache = CheckpointCache(cache_directory)
        results, tables = module.run_experiment(files, settings, cache)
    results |= {
        "settings": msgspec.to_builtins(settings),
        "sources": [path.name for path in files.paths],
        "seconds": cache.seconds,
    }
    report_path = write_report(
        args.output, results, render_experiment_report(args.experiment, tables, results)
    )
    print(
        format_table(tables[0].header, tables[0].rows),
        escape_control_characters(f"The report is {report_path}"),
        sep="\n",
    )
    return 0
