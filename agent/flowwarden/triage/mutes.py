"""Create, describe and remove mutes."""

import re
import sqlite3

from msgspec import Struct
from msgspec.structs import replace

from flowwarden.common.errors import FlowwardenError
from flowwarden.common.text import escape_control_characters
from flowwarden.common.time_units import HOUR_US, get_wall_time_us
from flowwarden.schema.families import Severity
from flowwarden.storage import mute_store
from flowwarden.storage.database import write_transaction
from flowwarden.storage.device_store import load_device
from flowwarden.storage.incident_scope import ANY, SEVERAL
from flowwarden.storage.mute_store import MAX_MUTES, Mute
from flowwarden.triage.guides import Identity, get_guide
from flowwarden.triage.incidents import Incident, find_incident

MAX_REASON_LENGTH = 500
MAX_DURATION_US = 3650 * 24 * HOUR_US


class MuteDescription(Struct, frozen=True, kw_only=True):
    """Its texts have no control characters."""

    id: str
    """Such as `m3`, which cannot be an incident's id."""
    scope: str
    """Such as `Port scan from nas to any host`."""
    reason: str
    is_expired: bool
    mute: Mute


def mute_incident(
    connection: sqlite3.Connection,
    id_prefix: str,
    *,
    duration_us: int | None = None,
    reason: str = "",
    ignored: Identity = Identity.NONE,
) -> MuteDescription:
    """Mute the incident and all like it. Each part in `ignored` widens the mute.

    An existing mute with the same scope gets the new expiry and reason.
    """
    if len(reason) > MAX_REASON_LENGTH:
        raise FlowwardenError(f"the reason has {len(reason):,} characters; the limit is {MAX_REASON_LENGTH}")
    if duration_us is not None and not 0 < duration_us <= MAX_DURATION_US:
        raise FlowwardenError("a mute's duration must be above 0, and at most 3650d")
    with write_transaction(connection):
        incident = find_incident(connection, id_prefix)
        mute = build_mute(connection, incident, ignored)
        expires_us = duration_us and mute.created_us + duration_us
        mute = replace(mute, expires_us=expires_us, reason=escape_control_characters(reason))
        return describe_mute(connection, save_mute(connection, mute))


def remove_mutes(connection: sqlite3.Connection, id_text: str) -> list[MuteDescription]:
    """Remove the mute with this id or, given an incident's id, every mute of that incident."""
    with write_transaction(connection):
        if match := re.fullmatch(r"[mM]?([0-9]{1,3})|[mM]([0-9]{4,18})", id_text):
            mutes = mute_store.load_mutes(connection, "id = ?", int(match[1] or match[2]))
            descriptions = [describe_mute(connection, mute) for mute in mutes]
        else:
            descriptions = list_incident_mutes(connection, find_incident(connection, id_text).flow_id)
        if not descriptions:
            raise FlowwardenError(f"no mute matches {id_text}; see `flowwarden mute --list`")
        for mute in (description.mute for description in descriptions):
            mute_store.delete_mute(connection, mute.id)
        return descriptions


def list_mutes(connection: sqlite3.Connection) -> list[MuteDescription]:
    return [describe_mute(connection, mute) for mute in mute_store.load_mutes(connection)]


def list_incident_mutes(connection: sqlite3.Connection, flow_id: int) -> list[MuteDescription]:
    mutes = mute_store.list_matching_mutes(connection, flow_id)
    mutes += mute_store.load_mutes(connection, "is_accepted AND incident_id = ?", flow_id)
    return [describe_mute(connection, mute) for mute in mutes]


def preview_mute(
    connection: sqlite3.Connection, incident: Incident, ignored: Identity = Identity.NONE
) -> str:
    """Return the scope that `mute_incident` would give the mute."""
    return describe_mute(connection, build_mute(connection, incident, ignored)).scope


def build_mute(connection: sqlite3.Connection, incident: Incident, ignored: Identity) -> Mute:
    identity = (get_guide(incident.signature_offset).identity | Identity.SIGNATURE) & ~ignored
    query = "SELECT source_key, destination_key, service_key FROM incidents WHERE id = ?"
    keys = connection.execute(query, (incident.flow_id,)).fetchone()
    source_key, destination_key, service_key = (
        key if part in identity else ANY
        for key, part in zip(keys, (Identity.SOURCE, Identity.DESTINATION, Identity.SERVICE), strict=True)
    )
    if destination_key == SEVERAL and source_key not in (ANY, SEVERAL):
        destination_key = ANY  # a repeat starts with one destination
    if Identity.SIGNATURE not in identity and {source_key, destination_key} <= {ANY, SEVERAL}:
        raise FlowwardenError("a mute for any signature needs a source or a target; it would hide too much")
    return Mute(
        signature_offset=incident.signature_offset if Identity.SIGNATURE in identity else None,
        source_key=source_key,
        destination_key=destination_key,
        service_key=service_key,
        # The owner judged a milder incident, so a narrow mute must not hide a worm or a compromised device.
        severity_limit=Severity.HIGH if ignored else min(incident.severity, Severity.MEDIUM),
        title=incident.title,
        incident_id=incident.flow_id,
        created_us=get_wall_time_us(),
    )


def save_mute(connection: sqlite3.Connection, mute: Mute) -> Mute:
    """Insert `mute`, or renew its duplicate. Return it as stored, with its hits."""
    condition = "(signature_offset, source_key, destination_key, service_key) IS (?, ?, ?, ?)"
    scope = mute.signature_offset, mute.source_key, mute.destination_key, mute.service_key
    if duplicates := [
        each
        for each in mute_store.load_mutes(connection, condition, *scope)
        if not (each.is_accepted or mute.is_accepted)  # a label's mute lives and ends with its label
    ]:
        previous = duplicates[0]
        mute_id, severity_limit = previous.id, min(mute.severity_limit, previous.severity_limit)
        mute_store.renew_mute(
            connection,
            replace(mute, id=mute_id, reason=mute.reason or previous.reason, severity_limit=severity_limit),
        )
    else:
        query = f"SELECT count(*) FROM mutes WHERE {mute_store.IS_ACTIVE}"
        if connection.execute(query).fetchone()[0] >= MAX_MUTES:
            raise FlowwardenError(f"there are already {MAX_MUTES:,} mutes; remove some, or use wider ones")
        mute_id = mute_store.insert_mute(connection, mute)
    return mute_store.load_mutes(connection, "id = ?", mute_id)[0]


def describe_mute(connection: sqlite3.Connection, mute: Mute) -> MuteDescription:
    source, destination = (_describe_key(connection, key) for key in (mute.source_key, mute.destination_key))
    title = "Any incident" if mute.signature_offset is None else mute.title
    service = "" if mute.service_key == ANY else f" on {mute.service_key.replace('/', ' port ')}"
    limit = "" if mute.severity_limit == Severity.HIGH else ", below high severity"
    return MuteDescription(
        id=f"m{mute.id}",
        scope=escape_control_characters(f"{title}, from {source} to {destination}{service}{limit}"),
        reason=mute.reason,
        is_expired=mute.expires_us is not None and mute.expires_us <= get_wall_time_us(),
        mute=mute,
    )


def _describe_key(connection: sqlite3.Connection, key: str) -> str:
    kind, _, value = key.partition(":")
    if kind == "device":
        device = load_device(connection, value)
        return device.display_name if device else f"the forgotten device {value}"
    return value or ("any host" if key == ANY else "several hosts at once")
