"""Decide when the sensor's outage, or its recovery, deserves a message."""

from pathlib import Path

from flowwarden.common.errors import FlowwardenError
from flowwarden.common.time_units import get_wall_time_us
from flowwarden.daemon.status_socket import query_sensor
from flowwarden.notifications.state import Message, ReportedState
from flowwarden.triage.local_time import format_zoned_time

GRACE_SECONDS = 60
"""A state must last this long, so that a restart or a flapping link sends nothing."""


class HealthWatcher:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._change_time_seconds: float | None = None

    def poll_change(
        self, reported_state: ReportedState, now_seconds: float
    ) -> tuple[ReportedState, Message] | None:
        """Return the sensor's state and its message, once it has differed from `reported_state` for long."""
        try:
            state, message = self._describe_sensor()
        except FlowwardenError:  # without permission, the state is unknown
            return None
        if state == reported_state:
            self._change_time_seconds = None
        elif self._change_time_seconds is None:
            self._change_time_seconds = now_seconds
        elif now_seconds - self._change_time_seconds >= GRACE_SECONDS:
            self._change_time_seconds = None
            return state, message
        return None

    def _describe_sensor(self) -> tuple[ReportedState, Message]:
        """A message has its time, because its delivery may be delayed."""
        state, cause, report = query_sensor(self._state_dir)
        time = format_zoned_time(get_wall_time_us())
        if not report:
            body = f"As of {time}, your network is not being watched. See: systemctl status flowwarden"
            return state, Message(title="The sensor has stopped", body=body, level="failure")
        if cause:
            body = f"As of {time}, attacks would go unreported: {cause}. See: flowwarden status"
            return state, Message(title="The sensor is blind", body=body, level="failure")
        if report.store_error:
            body = f"As of {time}, you would not be told of an attack: {report.store_error}."
            return "store_failing", Message(title="Incidents cannot be stored", body=body, level="failure")
        body = f"As of {time}, your network is being watched again."
        return state, Message(title="The sensor has recovered", body=body, level="success")
