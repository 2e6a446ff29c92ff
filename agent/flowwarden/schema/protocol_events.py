"""The structs of `protocol_events.pxd` as NumPy dtypes."""

from typing import NamedTuple

import numpy as np

from flowwarden.schema.arrays import Records


class ProtocolEvents(NamedTuple):
    """One array for each struct, in time order."""

    addresses: Records
    neighbors: Records
    routers: Records
    dhcp: Records
    dns: Records
    echoes: Records


EVENT_DTYPES = tuple(
    np.asarray(view).dtype
    for view in create_event_views()  # type: ignore[name-defined]  # noqa: F821  (defined in the .pxd)
)
NO_PROTOCOL_EVENTS = ProtocolEvents(*(np.empty(0, dtype) for dtype in EVENT_DTYPES))
