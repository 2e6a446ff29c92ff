"""Incidents and mutes as lines of JSON. The keys are public."""

import json
from typing import Any

import msgspec
from msgspec.structs import asdict

from flowwarden.cli.json_fields import format_time_fields
from flowwarden.outputs.eve import encode_record
from flowwarden.schema.incident_ids import format_incident_id
from flowwarden.triage.details import IncidentDetails
from flowwarden.triage.incidents import Incident
from flowwarden.triage.mutes import MuteDescription


def encode_incident(incident: Incident) -> str:
    return json.dumps(_build_incident_fields(incident))


def encode_details(details: IncidentDetails) -> str:
    fields = _build_incident_fields(details.incident) | {
        "reasons": msgspec.to_builtins(details.reasons),
        "connections": [format_time_fields(asdict(sample)) for sample in details.connections],
        "related": list(map(_build_incident_fields, details.related)),
        "benign_causes": details.benign_causes,
        "next_steps": details.next_steps,
        "capture_filter": details.capture_filter,
        "mutes": list(map(_build_mute_fields, details.mutes)),
        "alert": json.loads(encode_record(details.alert)),
    }
    return json.dumps(fields)


def encode_mute(description: MuteDescription) -> str:
    return json.dumps(_build_mute_fields(description))


def _build_incident_fields(incident: Incident) -> dict[str, Any]:
    """What an EVE record also has keeps its key."""
    keys = {
        "source": "src_ip",
        "destination": "dest_ip",
        "destination_port": "dest_port",
        "protocol": "proto",
    }
    fields = {
        keys.get(key, key): value for key, value in asdict(incident).items() if key != "signature_offset"
    }
    return format_time_fields(fields) | {"mute_id": incident.mute_id and f"m{incident.mute_id}"}


def _build_mute_fields(description: MuteDescription) -> dict[str, Any]:
    mute = description.mute
    return format_time_fields(
        {
            "id": description.id,
            "scope": description.scope,
            "reason": description.reason,
            "incident_id": format_incident_id(mute.incident_id),
            "is_accepted": mute.is_accepted,
            "is_expired": description.is_expired,
            "created_us": mute.created_us,
            "expires_us": mute.expires_us,
            "hits": mute.hit_count,
            "last_hit_us": mute.last_hit_us,
        }
    )
