"""Turn the mutes that `label ID benign` made into entries for the sensor's allowlist."""

import msgspec

from flowwarden.settings.schema import AllowlistEntry
from flowwarden.storage.incident_scope import ANY, SEVERAL
from flowwarden.storage.mute_store import Mute

_SOURCE_FIELDS = {"device": "source_devices", "mac": "macs", "address": "sources"}
_DESTINATION_FIELDS = {"device": "devices", "domain": "domains", "address": "targets"}


def build_allowlist_entry(mute: Mute, joined_offsets: list[int]) -> AllowlistEntry | None:
    """Return None if no entry can describe the behaviour without covering more. It then has only its mute.

    The entry also has `joined_offsets`, or another detector would report the same traffic instead.
    """
    if (fields := _build_entry_fields(mute)) is None:
        return None
    try:
        return msgspec.convert(
            fields | {"signatures": [mute.signature_offset, *joined_offsets]}, AllowlistEntry
        )
    except msgspec.ValidationError:  # a domain from the wire may not be a valid name
        return None


def _build_entry_fields(mute: Mute) -> dict[str, list[object]] | None:
    # `devices` matches either end, so only a source makes it mean the destination.
    is_end_ambiguous = mute.source_key == ANY and mute.destination_key.startswith("device:")
    if is_end_ambiguous or SEVERAL in (mute.source_key, mute.destination_key):
        return None
    fields: dict[str, list[object]] = {}
    for key, field_names in ((mute.source_key, _SOURCE_FIELDS), (mute.destination_key, _DESTINATION_FIELDS)):
        if key != ANY:
            kind, _, value = key.partition(":")
            fields[field_names[kind]] = [value]
    if mute.service_key != ANY:
        if not (port := mute.service_key.partition("/")[2]) and mute.destination_key == ANY:
            return None  # accepting a ping sweep must not accept sweeps of every port
        fields |= {"ports": [int(port)]} if port else {}
    return fields
