"""What the notifier keeps across restarts. It is not in the store, whose failure must be reported too."""

import fcntl
import os
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from flowwarden.bundles.state_file import StateFile
from flowwarden.daemon.status_socket import SensorState
from flowwarden.storage.incident_changes import ChangeCursor

type ReportedState = SensorState | Literal["store_failing"]


class Message(Struct, frozen=True, kw_only=True):
    title: str
    body: str
    level: Literal["info", "success", "warning", "failure"] = "info"
    """Apprise's notification type."""


class NotifierState(StateFile, kw_only=True):
    """Times are wall times in microseconds."""

    cursor: ChangeCursor | None = None
    """The last incident change that was delivered or skipped. The later ones are queued in the store."""
    messages: list[Message] = field(default_factory=list)
    """The queue of health messages and summaries."""
    reported_sensor_state: ReportedState = "watching"
    last_summary_us: int | None = None
    last_delivery_us: int | None = None
    failure_count: int = 0
    """Of consecutive deliveries."""
    error: str | None = None
    store_error: str | None = None
    """Why the notifier cannot read the store."""


def get_state_path(state_dir: Path) -> Path:
    return state_dir / "notifications" / "state.json"


def try_lock(state_dir: Path, operation: int = fcntl.LOCK_EX) -> int | None:
    """Return the descriptor that holds the notifier's lock, or None if another process holds it."""
    descriptor = os.open(get_state_path(state_dir).parent, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor
