"""Command-line options and setup shared by the training commands."""

import argparse
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from flowwarden.cli.argument_types import make_integer_parser
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.text import escape_control_characters
from flowwarden_trainer.settings import MAX_SEED, PRESETS, Settings, load_settings

if TYPE_CHECKING:
    from flowwarden_trainer.data.sources import InputFiles

_CONNECT_TIMEOUT_SECONDS = 10


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="+", metavar="DATA", help="CSV, Parquet or capture files, directories or globs"
    )
    parser.add_argument(
        "--labels", type=Path, metavar="FILE", help="the captures' labels (default: the nearest labels.tsv)"
    )


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--preset", choices=PRESETS, default="sensor", help="default: %(default)s")
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="YAML settings that override the preset's"
    )
    parser.add_argument(
        "--seed", type=make_integer_parser(MAX_SEED, min_value=0), help="default: the settings' seed"
    )
    parser.add_argument(
        "--jobs",
        type=_parse_positive_int,
        metavar="N",
        help="local processes (default: one per core, up to 4)",
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run parallel steps on this Dask cluster")


def configure_logging() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_PrintableFormatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("flowwarden_trainer")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


@contextmanager
def prepare_training(args: argparse.Namespace) -> Iterator[tuple[InputFiles, Settings]]:
    """Load the settings, find the data files, and configure joblib's backend."""
    configure_logging()
    settings = load_settings(args.preset, args.config, args.seed)

    import joblib

    from flowwarden_trainer.data.sources import find_files

    files = find_files(args.data, args.labels, settings.data)
    with ExitStack() as stack:
        if args.scheduler:
            from distributed import Client

            try:
                client = Client(args.scheduler, timeout=_CONNECT_TIMEOUT_SECONDS)  # type: ignore[no-untyped-call]
            except (OSError, ValueError) as error:
                raise FlowwardenError(
                    f"cannot connect to the Dask scheduler at {args.scheduler}; "
                    "start one, or omit --scheduler"
                ) from error
            stack.enter_context(client)
            stack.enter_context(joblib.parallel_config("dask", n_jobs=-1))
        else:
            stack.enter_context(joblib.parallel_config(n_jobs=args.jobs or min(joblib.cpu_count(), 4)))
        yield files, settings


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record))


def _parse_positive_int(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("expected a positive integer")
    return int(text)
