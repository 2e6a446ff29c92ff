"""Show recent alerts with their reasons, from the log and its rotated files."""

import argparse
import json
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from threading import Thread

from msgspec import DecodeError

from flowwarden.cli.argument_types import make_argument_type, make_integer_parser
from flowwarden.cli.filter_options import SEVERITIES, add_filter_arguments
from flowwarden.cli.options import add_log_argument, add_state_arguments, locate_daemon
from flowwarden.common.errors import GROUP_HINT, FlowwardenError
from flowwarden.common.text import print_warning
from flowwarden.common.time_units import parse_time
from flowwarden.daemon.status_socket import read_report
from flowwarden.outputs.eve import decode_alert
from flowwarden.outputs.log_filter import AlertFilter
from flowwarden.outputs.log_reader import LogReader
from flowwarden.outputs.terminal import format_alert, supports_color
from flowwarden.triage.log_view import LogView

_DEFAULT_ALERT_COUNT = 10
_STATUS_TIMEOUT_SECONDS = 0.5
_STATUS_INTERVAL_SECONDS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    time_type = make_argument_type(parse_time, "a time such as 30m, 7d or 2027-01-31T08:00")
    parser.add_argument(
        "-n",
        "--lines",
        type=make_integer_parser(sys.maxsize, min_value=0),
        metavar="N",
        help=f"how many alerts (default: {_DEFAULT_ALERT_COUNT}, or all with --since)",
    )
    parser.add_argument("-f", "--follow", action="store_true", help="keep showing new alerts")
    add_filter_arguments(parser)
    parser.add_argument(
        "--since", type=time_type, metavar="TIME", help="30m, 2h or 7d ago, or 2027-01-31T08:00 in UTC"
    )
    parser.add_argument("--until", type=time_type, metavar="TIME", help="as --since")
    parser.add_argument("--muted", action="store_true", help="also show the alerts of muted incidents")
    parser.add_argument("--json", action="store_true", help="print EVE lines")
    add_state_arguments(parser)
    add_log_argument(parser)


def run(args: argparse.Namespace) -> int:
    settings = locate_daemon(args)
    is_sensor_log = args.config or args.state_dir or not args.log  # `--log` alone does not identify a sensor
    state_dir = Path(settings.state_dir) if is_sensor_log else None
    with closing(LogView(state_dir, settings.detection.first_signature_id)) as view:
        _show_log(args, Path(settings.alerts.log), state_dir, view)
    return 0


def _show_log(args: argparse.Namespace, path: Path, state_dir: Path | None, view: LogView) -> None:
    hosts = view.expand_hosts(args.host)
    alert_filter = AlertFilter(SEVERITIES[args.severity], args.family, hosts, args.since, args.until)

    def is_shown(line: bytes) -> bool:
        return alert_filter.matches_line(line) and (args.muted or not view.hide_if_muted(line))

    try:
        log = LogReader(path, alert_filter.may_match_block)
    except PermissionError as error:
        raise FlowwardenError(f"no permission to read {path}; {GROUP_HINT}") from error
    if not log.files and not args.follow:
        raise FlowwardenError(f"there is no log at {path}; start the sensor, or set its log with --log")
    lines: Iterable[bytes]
    if args.since is not None and args.lines is None:
        lines = filter(is_shown, log.read_forward())
    else:
        count = _DEFAULT_ALERT_COUNT if args.lines is None else args.lines
        lines = reversed(list(islice(filter(is_shown, log.read_backward()), count)))
    if not (_print_alerts(lines, view, args.json) or args.json or args.follow):
        print("No alerts.")
    if view.hidden_count and not args.json:
        print(f"Muted alerts hidden: {view.hidden_count:,}. --muted shows them.", flush=True)
    if state_dir:
        # A stopped sensor is detected at once. The thread keeps a busy one from delaying the output.
        monitor = Thread(target=_monitor_sensor, args=(state_dir, args.follow), daemon=True)
        monitor.start()
        monitor.join(0 if args.follow else _STATUS_TIMEOUT_SECONDS)
    if args.follow:
        on_overrun = partial(print_warning, f"{path} rotated faster than it was read; alerts may be missing")
        _print_alerts(filter(is_shown, log.follow_log(on_overrun)), view, args.json)


def _monitor_sensor(state_dir: Path, repeat: bool) -> None:
    """Warn if the sensor is stopped, and with `repeat` each time that it stops again."""
    was_stopped = False
    while True:
        is_stopped = _is_sensor_stopped(state_dir)
        if is_stopped and not was_stopped:
            print_warning(f"the sensor is stopped (state directory {state_dir}), so no new alerts are logged")
        if not repeat:
            return
        was_stopped = is_stopped
        time.sleep(_STATUS_INTERVAL_SECONDS)


def _is_sensor_stopped(state_dir: Path) -> bool:
    try:
        read_report(state_dir)
    except (OSError, DecodeError) as error:  # a timeout or a permission error leaves the state unknown
        return isinstance(error, FileNotFoundError | ConnectionRefusedError)
    return False


def _print_alerts(lines: Iterable[bytes], view: LogView, as_json: bool) -> int:
    """Return the number of alerts printed."""
    count, use_color = 0, supports_color(sys.stdout)
    for line in lines:
        try:
            if as_json:  # re-encoded as ASCII, with any fields that this release does not know
                print(json.dumps(json.loads(line), separators=(",", ":")), flush=True)
            else:
                print(format_alert(view.apply_current_names(decode_alert(line)), use_color), flush=True)
            count += 1
        except ValueError, OverflowError:
            print_warning("skipped a record that this release cannot read")
    return count
