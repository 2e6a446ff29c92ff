"""Acknowledge and label incidents."""

import sqlite3
from collections.abc import Iterable
from typing import get_args

from msgspec.structs import replace

from flowwarden.common.errors import FlowwardenError
from flowwarden.schema.families import Family, Severity
from flowwarden.storage import mute_store
from flowwarden.storage.database import write_transaction
from flowwarden.triage.guides import Identity
from flowwarden.triage.incident_filter import IncidentFilter, build_condition
from flowwarden.triage.incidents import find_incident
from flowwarden.triage.mutes import MuteDescription, build_mute, describe_mute, save_mute

BENIGN = "benign"
LABELS = (BENIGN, *(family for family in get_args(Family) if family != "inventory"))


def acknowledge_incidents(
    connection: sqlite3.Connection, id_prefixes: Iterable[str], is_acknowledged: bool = True
) -> int:
    """Change all of them or, if an id is wrong, none. Return their number."""
    with write_transaction(connection):
        flow_ids = {find_incident(connection, id_prefix).flow_id for id_prefix in id_prefixes}
        query = "UPDATE incidents SET is_acknowledged = ? WHERE id = ?"
        connection.executemany(query, [(is_acknowledged, flow_id) for flow_id in flow_ids])
        for flow_id in () if is_acknowledged else flow_ids:  # an expired mute counts as an acknowledgement
            mute_store.update_incident_mute(connection, flow_id)
    return len(flow_ids)


def acknowledge_matching(connection: sqlite3.Connection, incident_filter: IncidentFilter) -> int:
    """Return how many incidents were not yet acknowledged."""
    with write_transaction(connection):
        condition, parameters = build_condition(connection, incident_filter)
        query = f"UPDATE incidents SET is_acknowledged = 1 WHERE NOT is_acknowledged AND {condition}"
        return connection.execute(query, parameters).rowcount


def label_incident(
    connection: sqlite3.Connection, id_prefix: str, label: str | None
) -> MuteDescription | None:
    """Set the label, which also acknowledges the incident, or remove it with None.

    `BENIGN` makes the behaviour an accepted one, and returns its mute. Any other label withdraws that mute.
    """
    if label is not None and label not in LABELS:
        raise FlowwardenError(f"{label[:40]!r} is not a label; expected one of {', '.join(LABELS)}")
    with write_transaction(connection):
        incident = find_incident(connection, id_prefix)
        mutes = mute_store.load_mutes(connection, "is_accepted AND incident_id = ?", incident.flow_id)
        if mutes and label == BENIGN:
            return describe_mute(connection, mutes[0])
        for mute in mutes:
            mute_store.delete_mute(connection, mute.id)
        query = (
            "UPDATE incidents SET label = ?1, is_acknowledged = is_acknowledged OR ?1 NOTNULL WHERE id = ?2"
        )
        connection.execute(query, (label, incident.flow_id))
        mute_store.update_incident_mute(connection, incident.flow_id)
        if label != BENIGN:
            return None
        mute = build_mute(connection, incident, Identity.NONE)
        mute = replace(mute, is_accepted=True, severity_limit=Severity.HIGH)  # as in the allowlist
        return describe_mute(connection, save_mute(connection, mute))
