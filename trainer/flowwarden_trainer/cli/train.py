"""Train, quantize and test the models, and write a bundle with its report. An interrupted run resumes."""

import argparse
import logging
import shutil
from pathlib import Path

from flowwarden.common.text import escape_control_characters
from flowwarden_trainer.cli.common import add_training_arguments, prepare_training
from flowwarden_trainer.cli.output_checks import check_outputs, check_temporary_directories
from flowwarden_trainer.reports.files import list_report_paths, write_report

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="BUNDLE", help="the output directory"
    )
    add_training_arguments(parser)
    parser.add_argument(
        "--conversations",
        nargs="+",
        default=[],
        metavar="CAPTURES",
        help="more labelled captures, for the conversation model and the encoder",
    )
    parser.add_argument("--report", type=Path, metavar="DIR", help="the report directory (default: BUNDLE)")
    parser.add_argument(
        "--work",
        type=Path,
        metavar="DIR",
        help="keep the checkpoints of finished stages here, even after success",
    )


def run(args: argparse.Namespace) -> int:
    with prepare_training(args) as (files, settings):
        from flowwarden_trainer.checkpoints import CheckpointCache
        from flowwarden_trainer.data.sources import find_files
        from flowwarden_trainer.reports.terminal import format_summary
        from flowwarden_trainer.training import train_bundle

        bundle_directory = args.output.resolve()
        default_cache_directory = bundle_directory.with_name(f".{bundle_directory.name}.work")
        sequence_files = find_files(args.conversations, args.labels, settings.data)
        for entry in sequence_files.entries:
            if isinstance(entry, Path):
                log.warning("skipping %s: --conversations reads only captures", entry)
        inputs = [*files.paths, *files.labels_files, *sequence_files.paths, *sequence_files.labels_files]
        _check_paths(args, [*inputs, args.config], default_cache_directory)
        cache = CheckpointCache(args.work or default_cache_directory)
        results, html = train_bundle(files, sequence_files.captures, settings, args.output, cache)
        report_path = write_report(args.report or bundle_directory, results, html)
        shutil.rmtree(default_cache_directory, ignore_errors=True)
    for name, model in results["models"].items():
        print(f"The {name} model on test rows\n{format_summary(model['test'])}\n")
    print(
        escape_control_characters(
            f"Bundle {results['version']} is in {args.output}, and its report in {report_path}"
        )
    )
    return 0


def _check_paths(args: argparse.Namespace, inputs: list[Path | None], default_cache_directory: Path) -> None:
    from flowwarden_trainer.export.bundle import check_destination, get_staging_directories, list_bundle_paths

    check_destination(args.output)
    bundle_directory = args.output.resolve()
    output_files = [*list_bundle_paths(bundle_directory), *list_report_paths(args.report or bundle_directory)]
    check_outputs(output_files, inputs, [bundle_directory.parent, args.work or default_cache_directory])
    temporary_directories = [default_cache_directory, *get_staging_directories(bundle_directory)]
    check_temporary_directories(temporary_directories, [*inputs, args.work, args.report])
