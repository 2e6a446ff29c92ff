"""Whether notifications work, for `status` and the web page."""

import fcntl
import os
from pathlib import Path

from msgspec import Struct

from flowwarden.common.errors import FlowwardenError
from flowwarden.notifications.state import NotifierState, get_state_path, try_lock
from flowwarden.triage.local_time import format_zoned_time


class DeliveryStatus(Struct, frozen=True, kw_only=True):
    summary: str
    is_failing: bool = False


def get_delivery_status(state_dir: Path, is_configured: bool) -> DeliveryStatus:
    try:
        state, is_running = NotifierState.load(get_state_path(state_dir)), _is_running(state_dir)
    except (FlowwardenError, OSError) as error:
        return DeliveryStatus(summary=f"unknown: {error}", is_failing=True)
    if not (is_running or is_configured):
        return DeliveryStatus(summary="off; set notifications.url in the settings")
    if not is_running:
        summary = "FAILING: the notifier is not running; see `systemctl status flowwarden-notify`"
        return DeliveryStatus(summary=summary, is_failing=True)
    if state and (cause := state.store_error or state.error):
        return DeliveryStatus(summary=f"FAILING, and will retry: {cause}", is_failing=True)
    if state and state.last_delivery_us:
        return DeliveryStatus(summary=f"on; last delivered {format_zoned_time(state.last_delivery_us)}")
    return DeliveryStatus(summary="on; nothing sent yet. `flowwarden notify --test` checks delivery")


def _is_running(state_dir: Path) -> bool:
    if not get_state_path(state_dir).parent.exists():
        return False
    if (descriptor := try_lock(state_dir, fcntl.LOCK_SH)) is not None:
        os.close(descriptor)
    return descriptor is None
