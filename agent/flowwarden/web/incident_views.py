"""The incident inbox, an incident's page, the mutes, and their actions."""

from typing import get_args

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from flowwarden.common.text import format_count
from flowwarden.common.time_units import HOUR_US
from flowwarden.schema.families import Family, Severity
from flowwarden.schema.host_selectors import parse_host_selector
from flowwarden.schema.incident_ids import FULL_ID_LENGTH, format_incident_id
from flowwarden.triage import actions, mutes
from flowwarden.triage.details import format_connection, load_details
from flowwarden.triage.incident_filter import ALL_STATUSES, IncidentFilter, Status
from flowwarden.triage.incidents import Incident, list_incidents
from flowwarden.web.context import open_store
from flowwarden.web.paging import PAGE_SIZE, get_offset

STATUS_CHOICES: dict[str, tuple[Status, ...]] = {
    "new": ("new",),
    "acknowledged": ("acknowledged",),
    "muted": ("muted",),
    "all": ALL_STATUSES,
}
MUTE_HOURS = {"1 day": 24, "7 days": 7 * 24, "30 days": 30 * 24, "Always": 0}

blueprint = Blueprint("incidents", __name__)


@blueprint.app_template_global()
def get_incident_url(incident: Incident, endpoint: str = "show_incident") -> str:
    """A short id may become ambiguous, so a link has the full one."""
    return url_for(f"incidents.{endpoint}", incident_id=format_incident_id(incident.flow_id, FULL_ID_LENGTH))


@blueprint.get("/incidents")
def show_inbox() -> str:
    incident_filter = _parse_filter()
    with open_store() as connection:
        page = list_incidents(connection, incident_filter, PAGE_SIZE, get_offset())
    return render_template("incidents.html", page=page, families=get_args(Family))


@blueprint.post("/incidents")
def acknowledge_page() -> ResponseReturnValue:
    """Only the incidents that the page showed, and none that has arrived since."""
    with open_store() as connection:
        count = actions.acknowledge_incidents(connection, request.form.getlist("id"))
    flash(f"Acknowledged {format_count(count, 'incident')}.")
    return redirect(request.full_path, 303)


@blueprint.get("/incidents/<incident_id>")
def show_incident(incident_id: str) -> str:
    with open_store() as connection:
        details = load_details(connection, incident_id)
        mute_scope = mutes.preview_mute(connection, details.incident)
    return render_template(
        "incident.html",
        details=details,
        incident=details.incident,
        connections=[format_connection(sample) for sample in details.connections],
        mute_scope=mute_scope,
        mute_hours=MUTE_HOURS,
        labels=actions.LABELS,
    )


@blueprint.post("/incidents/<incident_id>/acknowledge")
def acknowledge_incident(incident_id: str) -> ResponseReturnValue:
    is_acknowledged = "undo" not in request.form
    with open_store() as connection:
        actions.acknowledge_incidents(connection, [incident_id], is_acknowledged)
    return _return_to_incident(incident_id, "Acknowledged." if is_acknowledged else "Marked as new.")


@blueprint.post("/incidents/<incident_id>/mute")
def mute_incident(incident_id: str) -> ResponseReturnValue:
    if (hours := request.form.get("hours", type=int)) is None or hours not in MUTE_HOURS.values():
        abort(400, "Choose one of the listed durations.")
    with open_store() as connection:
        reason = request.form.get("reason", "")
        mute = mutes.mute_incident(
            connection, incident_id, duration_us=hours * HOUR_US or None, reason=reason
        )
    return _return_to_incident(incident_id, f"Muted: {mute.scope}.")


@blueprint.post("/incidents/<incident_id>/label")
def label_incident(incident_id: str) -> ResponseReturnValue:
    label = request.form.get("label") or None
    with open_store() as connection:
        mute = actions.label_incident(connection, incident_id, label)
    message = f"Labelled {label}." if label else "The label was removed."
    return _return_to_incident(
        incident_id, f"{message} From now on this is expected: {mute.scope}." if mute else message
    )


@blueprint.get("/mutes")
def show_mutes() -> str:
    with open_store() as connection:
        descriptions = mutes.list_mutes(connection)
    return render_template(
        "mutes.html", mutes=descriptions[get_offset() :][:PAGE_SIZE], total_count=len(descriptions)
    )


@blueprint.post("/mutes/<mute_id>/remove")
def remove_mute(mute_id: str) -> ResponseReturnValue:
    with open_store() as connection:
        mutes.remove_mutes(connection, mute_id)
    if incident_id := request.form.get("incident_id"):
        return _return_to_incident(incident_id, "The mute was removed.")
    flash("The mute was removed.")
    return redirect(url_for(".show_mutes"), 303)


def _parse_filter() -> IncidentFilter:
    arguments = request.args
    try:
        return IncidentFilter(
            statuses=STATUS_CHOICES[arguments.get("status", "new")],
            max_severity=Severity[(arguments.get("severity") or "info").upper()],
            families=[family for family in arguments.getlist("family") if family],
            hosts=[parse_host_selector(text.strip()) for text in arguments.getlist("host") if text.strip()],
        )
    except KeyError:
        abort(400, "Choose one of the listed statuses and severities.")
    except ValueError as error:
        abort(400, str(error))


def _return_to_incident(incident_id: str, message: str) -> ResponseReturnValue:
    flash(message)
    return redirect(url_for(".show_incident", incident_id=incident_id), 303)
