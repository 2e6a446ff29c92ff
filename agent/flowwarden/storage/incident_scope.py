"""Who did what to whom: the part of an incident that mutes compare."""

import sqlite3
from typing import NamedTuple

from flowwarden.schema.alerts import Alert

ANY = "*"
"""In a mute, matches every key."""
SEVERAL = "several"


class IncidentScope(NamedTuple):
    """An endpoint's key is `device:ID`, `mac:MAC`, `domain:NAME` or `address:ADDRESS`.

    An incident with several sources or destinations has `SEVERAL` for them, so a mute for one host never
    hides an incident that also involves others.
    """

    source_key: str
    destination_key: str
    service_key: str
    """Such as `TCP/22` or `ICMP`."""


def resolve_device_id(connection: sqlite3.Connection, device_id: str | None) -> str | None:
    """Return the id that the device has after any merges."""
    query = "SELECT device_id FROM device_aliases WHERE merged_id = ?"
    return row[0] if (row := connection.execute(query, (device_id,)).fetchone()) else device_id


def build_scope(connection: sqlite3.Connection, alert: Alert) -> IncidentScope:
    context, counts = alert.context, alert.context.counts
    device_id = resolve_device_id(connection, context.device_id)
    target_device_id = resolve_device_id(connection, context.target_device_id)
    # A detector that writes its own summary also groups by device or peer, which may have many addresses.
    is_grouped = context.summary is not None
    if counts.source_count > 1 and not is_grouped:
        source_key = SEVERAL
    elif alert.link:
        source_key = f"mac:{alert.link.source_mac}"
    elif device_id and context.device_role == "source":
        source_key = f"device:{device_id}"
    else:
        source_key = f"address:{alert.source}"
    if (counts.destination_count or 1) > 1 and not is_grouped:
        destination_key = SEVERAL
    elif device_id and context.device_role == "target":
        destination_key = f"device:{device_id}"
    elif target_device_id and not (is_grouped and context.domain):  # a DNS tunnel's peer is not the resolver
        destination_key = f"device:{target_device_id}"
    elif context.domain and context.direction != "inbound":
        destination_key = f"domain:{context.domain}"
    else:
        destination_key = f"address:{alert.destination}"
    port = "" if alert.destination_port is None else f"/{alert.destination_port}"
    return IncidentScope(source_key, destination_key, alert.protocol + port)
