"""Record labelled captures of attack tools and benign clients in isolated network namespaces."""

import argparse
import math
from pathlib import Path

from flowwarden.common.errors import FlowwardenError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="DIR", help="the directory for the captures and labels.tsv")
    add("--list", action="store_true", help="list the scenarios and exit")
    add(
        "--set",
        default="train",
        metavar="NAME",
        help="the subdirectory to record into (default: %(default)s)",
    )
    add("--seed", type=int, default=0, help="the seed of each scenario's first run (default: %(default)s)")
    add("--only", nargs="+", default=[], metavar="NAME", help="scenarios, tools, kinds or families to record")
    add(
        "--without", nargs="+", default=[], metavar="NAME", help="scenarios, tools, kinds or families to skip"
    )
    add(
        "--share",
        type=_parse_positive,
        default=1,
        help="multiplies the number of runs (default: %(default)s)",
    )
    add(
        "--longer",
        type=_parse_positive,
        default=1,
        help="multiplies each run's flow and packet limits (default: %(default)s)",
    )
    add(
        "--seconds",
        type=_parse_positive,
        default=600,
        help="each run's time limit for new flows (default: %(default)s)",
    )
    add(
        "--jobs",
        type=_parse_positive,
        default=150,
        help="the maximum number of concurrent runs (default: %(default)s)",
    )
    add("--gap", type=_parse_positive, default=1, help="seconds between run starts (default: %(default)s)")
    add(
        "--servers",
        type=Path,
        metavar="DIR",
        help="the directory of the unpacked server packages, if not installed",
    )


def run(args: argparse.Namespace) -> int:
    from flowwarden_trainer.lab import batch

    scenarios = batch.select_scenarios(args.only, args.without)
    if args.list:
        print(f"{'scenario':24}{'tool':24}{'kind':18}{'family':13}runs")
        for scenario in scenarios:
            spec = scenario.spec
            print(f"{scenario.name:24}{scenario.tool:24}{spec.kind:18}{spec.family:13}{scenario.run_count}")
        return 0
    if args.output is None:
        raise FlowwardenError("Specify the output directory with `-o DIR`.")
    runs = batch.plan_runs(scenarios, args.seed, args.share, args.longer, args.seconds)
    recorder = batch.BatchRecorder(args.output, args.set, args.servers)
    recorder.record_runs(runs, math.ceil(args.jobs), args.gap)
    if recorder.failure_count:
        raise FlowwardenError(
            f"{recorder.failure_count} of {len(runs)} runs failed. Repeat the command to retry them."
        )
    return 0


def _parse_positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)
