"""The overview: health, what needs attention, and a timeline."""

from pathlib import Path
from typing import NamedTuple

from flask import Blueprint, render_template, request

from flowwarden.common.time_units import HOUR_US
from flowwarden.daemon.status_socket import query_sensor
from flowwarden.notifications.delivery_status import get_delivery_status
from flowwarden.storage.coverage import has_only_captures
from flowwarden.storage.device_store import list_device_ids
from flowwarden.storage.profile_store import load_remaining_learning
from flowwarden.triage.incident_filter import IncidentFilter
from flowwarden.triage.incidents import list_incidents
from flowwarden.triage.report import build_report_data, get_report_end
from flowwarden.web.context import get_site, open_store

PERIOD_HOURS = {"24 hours": 24, "7 days": 7 * 24, "30 days": 30 * 24}
_MAX_LISTED_INCIDENTS = 5

blueprint = Blueprint("overview", __name__)


class Health(NamedTuple):
    label: str
    is_failing: bool
    details: list[str]


@blueprint.get("/")
def show_overview() -> str:
    site, hours = get_site(), request.args.get("hours", type=int)
    hours = hours if hours and hours in PERIOD_HOURS.values() else 7 * 24
    with open_store() as connection:
        until_us = get_report_end(connection)
        device_ids, remaining_us = list_device_ids(connection), load_remaining_learning(connection)
        return render_template(
            "overview.html",
            health=_query_health(site.state_dir, has_only_captures(connection)),
            delivery=get_delivery_status(site.state_dir, bool(site.settings.notifications.url)),
            inbox=list_incidents(
                connection, IncidentFilter(statuses=["new"]), _MAX_LISTED_INCIDENTS, order="severity"
            ),
            data=build_report_data(connection, until_us - hours * HOUR_US, until_us),
            device_count=len(device_ids),
            learning_count=sum(remaining_us.get(device_id) != 0 for device_id in device_ids),
            periods=PERIOD_HOURS,
            hours=hours,
        )


def _query_health(state_dir: Path, is_offline: bool) -> Health:
    state, cause, report = query_sensor(state_dir)
    if not report and is_offline:
        return Health("Saved captures", False, ["No sensor is running on this state directory."])
    if not report:
        return Health("Stopped", True, ["Nothing is being watched. See: systemctl status flowwarden"])
    rate = f"{', '.join(report.interface_errors)}: {report.packet_rate:,.0f} packets a second"
    return Health(state.capitalize(), bool(cause), [cause or rate, *report.warnings])
