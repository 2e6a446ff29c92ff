"""Write one self-contained HTML page: incidents, new devices, top talkers and the sensor's blind hours."""

import argparse
import sys
from pathlib import Path

from flowwarden.cli.options import add_state_arguments, locate_daemon
from flowwarden.cli.store_options import parse_time_argument
from flowwarden.common.atomic_write import open_replacement
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.output_paths import check_output_path
from flowwarden.common.text import escape_control_characters
from flowwarden.common.time_units import SECOND_US, parse_duration
from flowwarden.outputs.rotating_log import get_stats_path, list_log_paths
from flowwarden.settings.loader import SYSTEM_SETTINGS_PATH
from flowwarden.settings.schema import Settings
from flowwarden.storage.database import open_database
from flowwarden.storage.files import get_database_path
from flowwarden.triage.local_time import format_local_time, parse_local_time
from flowwarden.triage.report import build_report_data, get_report_end, render_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the page, or - for standard output"
    )
    parser.add_argument(
        "--since",
        type=_validate_time,
        default="7d",
        metavar="TIME",
        help="24h or 7d before the end, or 2027-01-31T08:00 in local time (default: %(default)s)",
    )
    parser.add_argument(
        "--until",
        type=parse_time_argument,
        metavar="TIME",
        help="the end (default: now, or the end of the saved captures)",
    )
    add_state_arguments(parser)


def run(args: argparse.Namespace) -> int:
    settings, is_stdout = locate_daemon(args), str(args.output) == "-"
    if not is_stdout:
        _check_output(args.output, settings, args.config or SYSTEM_SETTINGS_PATH)
    with open_database(Path(settings.state_dir)) as connection:
        until_us = get_report_end(connection) if args.until is None else args.until
        if (since_us := _resolve_start(args.since, until_us)) >= until_us:
            raise FlowwardenError(f"--since must be before the report's end, {format_local_time(until_us)}")
        page = render_report(build_report_data(connection, since_us, until_us)).encode()
    if is_stdout:
        sys.stdout.buffer.write(page)
    elif args.output.exists() and not args.output.is_file():  # a pipe or a device
        args.output.write_bytes(page)
    else:
        with open_replacement(args.output.resolve()) as file:
            file.write(page)
        print(f"Wrote {escape_control_characters(str(args.output))}.")
    return 0


def _validate_time(text: str) -> str:
    parse_time_argument(text)
    return text


def _resolve_start(text: str, until_us: int) -> int:
    if text[-1].lower() in "smhdw":
        return max(until_us - round(parse_duration(text) * SECOND_US), 0)
    return parse_local_time(text)


def _check_output(output: Path, settings: Settings, settings_path: Path) -> None:
    """The state directory may hold an earlier report, but nothing else in it is replaced."""
    state_dir, log_path = Path(settings.state_dir), Path(settings.alerts.log)
    store_directory = get_database_path(state_dir).parent
    if output.is_dir():
        raise FlowwardenError(f"{output} is a directory; give the name of the page")
    if output.resolve().is_relative_to(store_directory.resolve()):  # its `-wal` file may not exist yet
        raise FlowwardenError(f"{output} is inside the store; choose another output path")
    state_paths = [path for path in state_dir.glob("*") if path.suffix != ".html"]
    log_paths = [*list_log_paths(log_path), *list_log_paths(get_stats_path(log_path))]
    check_output_path(output, [settings_path, *state_paths, *log_paths])
