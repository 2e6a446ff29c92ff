"""The structs of `records.pxd` as NumPy dtypes."""

import numpy as np

(
    FRAME,
    FLOW_KEY,
    PACKET,
    FLOW_STATS,
    NESTED_FLOW_RECORD,
    CONNECTION_EVENT,
    CONNECTION_RECORD,
    HASH_ENTRY,
    FLOW_SLOT,
    DECAYING_COUNTER,
) = (
    np.asarray(view).dtype
    for view in create_struct_views()  # type: ignore[name-defined]  # noqa: F821  (defined in records.pxd)
)
CONNECTION_STATS = CONNECTION_RECORD["stats"]
FLOW_RECORD = np.dtype(
    [("key", FLOW_KEY), ("export_time", np.int64), ("is_request", np.int64), *FLOW_STATS.descr]
)
"""The layout of `NESTED_FLOW_RECORD`, with the fields of `stats` at the top level."""
