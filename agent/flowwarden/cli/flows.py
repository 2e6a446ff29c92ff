"""Write the flows of captures as CSV, with the columns of CICFlowMeter 3.0. Files are merged by time."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

from flowwarden.capture.capture_set import CaptureSet
from flowwarden.capture.stream_merge import Heartbeat
from flowwarden.cli.offline import (
    add_captures_argument,
    add_offline_arguments,
    list_config_paths,
    load_offline_config,
    read_with_progress,
)
from flowwarden.common.atomic_write import open_replacement
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.output_paths import check_output_path
from flowwarden.common.text import print_warning
from flowwarden.decode.decoder import Decoder
from flowwarden.flows.meter import FlowMeter
from flowwarden.outputs.flow_csv import format_flows, format_header
from flowwarden.schema.events import EventBatch

# An eviction would split a flow, so this command uses more memory than the daemon.
_MIN_FLOW_CAPACITY = 2**19


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_captures_argument(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.csv", help="by default, standard output")
    parser.add_argument("--score", action="store_true", help="add Class, Confidence, Anomaly and Verdict")
    add_offline_arguments(parser)


def run(args: argparse.Namespace) -> int:
    config = load_offline_config(args)
    model = config.get_calibrated_model("flow") if args.score else None
    meter = FlowMeter(max(config.settings.limits.flows, _MIN_FLOW_CAPACITY))
    captures = CaptureSet(args.captures, Decoder())
    read_errors: list[BaseException] = []
    with _open_output(args.output, [*args.captures, *list_config_paths(args, config.settings)]) as output:
        output.write(format_header(args.score))
        for batch in _meter_captures(captures, meter, read_errors):
            output.write(format_flows(batch.flows, meter.clock.get_wall_time, model))
        if read_errors and not meter.table.flow_count:
            raise read_errors[0]  # inside the block, so that an existing output file is kept
    if eviction_count := meter.table.eviction_count:
        print_warning(f"{eviction_count:,} flows were closed early; raise limits.flows in the settings")
    if read_errors:
        raise read_errors[0]
    return 0


def _meter_captures(
    captures: CaptureSet, meter: FlowMeter, read_errors: list[BaseException]
) -> Iterator[EventBatch]:
    """Yield the flows of all readable packets, and append what ended the input early to `read_errors`."""
    try:
        for packets in read_with_progress(captures):
            if not isinstance(packets, Heartbeat):
                yield from meter.add_packets(packets)
    except FlowwardenError as error:
        read_errors.append(error)
    except SystemExit as error:
        if not captures.is_live:  # files can be read again, so an existing output file is kept
            raise
        read_errors.append(error)
    yield from meter.flush_flows()


def _open_output(path: Path | None, inputs: list[Path]) -> AbstractContextManager[BinaryIO]:
    if path is None or str(path) == "-":
        return nullcontext(sys.stdout.buffer)
    if path.exists() and not path.is_file():  # a pipe or a device
        return path.open("wb")
    check_output_path(path, inputs)
    return open_replacement(path.resolve())
