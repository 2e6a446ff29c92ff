"""The device list, a device's page, and its actions."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from flowwarden.common.time_units import HOUR_US
from flowwarden.schema.device_profiles import HourlyTraffic
from flowwarden.schema.devices import Device
from flowwarden.triage import devices
from flowwarden.triage.incident_filter import ALL_STATUSES, IncidentFilter
from flowwarden.triage.incidents import list_incidents
from flowwarden.triage.report import get_report_end
from flowwarden.triage.statistics import count_by_device
from flowwarden.web.context import open_store
from flowwarden.web.paging import PAGE_SIZE, get_offset

_MAX_CHART_HOURS, _MIN_CHART_HOURS = 7 * 24, 24
_MAX_LISTED_INCIDENTS = 10

blueprint = Blueprint("devices", __name__)


@blueprint.get("/devices")
def show_devices() -> str:
    text = request.args.get("search", "").strip().casefold()
    with open_store() as connection:
        summaries = [each for each in devices.list_devices(connection) if _matches_search(each.device, text)]
        incident_counts = count_by_device(connection, IncidentFilter(statuses=["new"]))
    return render_template(
        "devices.html",
        summaries=summaries[get_offset() :][:PAGE_SIZE],
        total_count=len(summaries),
        incident_counts=incident_counts,
    )


@blueprint.get("/devices/<device_id>")
def show_device(device_id: str) -> str:
    with open_store() as connection:
        details = devices.get_device_details(connection, device_id)
        incident_filter = IncidentFilter(hosts=[details.device.id], statuses=ALL_STATUSES)
        return render_template(
            "device.html",
            details=details,
            device=details.device,
            hours=_fill_hours(details.traffic, get_report_end(connection)),
            incidents=list_incidents(connection, incident_filter, _MAX_LISTED_INCIDENTS),
            format_service=devices.format_service,
            max_name_length=devices.MAX_NAME_LENGTH,
        )


@blueprint.post("/devices/<device_id>/rename")
def rename_device(device_id: str) -> ResponseReturnValue:
    with open_store() as connection:
        device = devices.rename_device(connection, device_id, request.form.get("name", ""))
    flash("Renamed." if device.name else "The name was removed.")
    return redirect(url_for(".show_device", device_id=device.id), 303)


def _matches_search(device: Device, text: str) -> bool:
    values = (
        device.id,
        device.name or "",
        device.vendor or "",
        *device.host_names,
        *device.addresses,
        *device.macs,
    )
    return any(text in value.casefold() for value in values)


def _fill_hours(traffic: list[HourlyTraffic], until_us: int) -> list[HourlyTraffic]:
    """Return consecutive hours up to `until_us`, the idle ones included, or none if all are idle."""
    last_hour = until_us // HOUR_US
    by_hour = {each.start_us // HOUR_US: each for each in traffic}
    if not (hours := [hour for hour in by_hour if 0 <= last_hour - hour < _MAX_CHART_HOURS]):
        return []
    return [
        by_hour.get(hour) or HourlyTraffic(start_us=hour * HOUR_US, sent_bytes=0, received_bytes=0)
        for hour in range(min(*hours, last_hour + 1 - _MIN_CHART_HOURS), last_hour + 1)
    ]
