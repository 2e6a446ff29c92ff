"""Apply the store's mutes and device names to the alerts of a log."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ipaddress import ip_network
from pathlib import Path

from flowwarden.common.text import print_warning
from flowwarden.common.time_units import SECOND_US, get_monotonic_us
from flowwarden.outputs.eve import decode_alert
from flowwarden.schema.alerts import Alert
from flowwarden.schema.host_selectors import HostSelector
from flowwarden.storage.database import open_database
from flowwarden.storage.errors import StoreError, StoreMissingError, translate_errors
from flowwarden.storage.files import get_database_path
from flowwarden.storage.incident_scope import build_scope
from flowwarden.storage.mute_store import IS_MUTED, is_scope_muted
from flowwarden.triage.incident_filter import find_named_devices
from flowwarden.triage.incidents import apply_current_names


class LogView:
    """Without a usable store, every alert is shown as it was logged."""

    def __init__(self, state_dir: Path | None, first_signature_id: int) -> None:
        self._state_dir, self._first_signature_id = state_dir, first_signature_id
        self._connection: sqlite3.Connection | None = None
        self._exit_stack = ExitStack()
        self._reconnect_time_us = 0
        self._has_warned = False
        self.hidden_count = 0

    def expand_hosts(self, hosts: Sequence[HostSelector]) -> list[HostSelector]:
        """Add the ids, MACs and addresses of the devices that `hosts` name."""
        expanded = list(hosts)
        for name in (host for host in hosts if isinstance(host, str)):
            expanded += self._run_query(_list_device_selectors, name) or []
        return expanded

    def hide_if_muted(self, line: bytes) -> bool:
        """Return whether the alert in `line` is muted, and count it if so."""
        is_muted = bool(self._run_query(self._is_line_muted, line))
        self.hidden_count += is_muted
        return is_muted

    def apply_current_names(self, alert: Alert) -> Alert:
        return self._run_query(apply_current_names, alert) or alert

    def close(self) -> None:
        self._connection = None
        self._exit_stack.close()

    def _is_line_muted(self, connection: sqlite3.Connection, line: bytes) -> bool:
        try:
            alert = decode_alert(line)
            query = f"SELECT {IS_MUTED} FROM incidents WHERE id = ?"
            if row := connection.execute(query, (alert.incident_id,)).fetchone():
                return bool(row[0])
            # The log is written before the store.
            signature_offset = alert.details.signature_id - self._first_signature_id
            return is_scope_muted(
                connection, signature_offset, alert.severity, build_scope(connection, alert)
            )
        except ValueError, OverflowError:  # another program's record
            return False

    def _run_query[A, R](self, query: Callable[[sqlite3.Connection, A], R], argument: A) -> R | None:
        if not self._state_dir:
            return None
        try:
            # The daemon may create the store, or replace a damaged one, while the log is followed.
            if get_monotonic_us() >= self._reconnect_time_us:
                self.close()
                self._reconnect_time_us = get_monotonic_us() + SECOND_US
                self._connection = self._exit_stack.enter_context(open_database(self._state_dir))
            with translate_errors(get_database_path(self._state_dir)):
                return query(self._connection, argument) if self._connection else None
        except StoreError as error:
            if not (self._has_warned or isinstance(error, StoreMissingError)):
                print_warning(f"mutes and device names are not applied: {error}")
                self._has_warned = True
            return None


def _list_device_selectors(connection: sqlite3.Connection, name: str) -> list[HostSelector]:
    selectors: list[HostSelector] = []
    for device in find_named_devices(connection, name):
        aliases = connection.execute("SELECT merged_id FROM device_aliases WHERE device_id = ?", (device.id,))
        selectors += [device.id, *(alias for (alias,) in aliases), *device.macs]
        selectors += map(ip_network, device.addresses)
    return selectors
