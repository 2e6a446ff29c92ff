"""The structs of `records.pxd` as NumPy dtypes, and the constants that give them their meaning."""

import numpy as np

BASELINE, BASELINE_STATE, PEER, REPORT = (
    np.asarray(view).dtype
    for view in create_baseline_views()  # type: ignore[name-defined]  # noqa: F821  (defined in the .pxd)
)

LEARNING_SECONDS = 6 * 3600
MAX_SILENCE_SECONDS = 3600
"""A longer silence counts as this much observed time: the device may be off, or the clock was set."""
MIN_VARIED_PEER_COUNT = 16
"""A device whose `new_peer_count` reaches this has varied peers."""
REPORT_TIMEOUT_SECONDS = 26 * 3600
"""An incident stays open for this long without a finding, so a nightly event is one incident."""

MAX_REGULAR_GAP_SECONDS = 40 * 60
MIN_REGULAR_SECONDS = 3600
"""A regular peer has had routine traffic for at least this long, with no gap above the previous limit."""
SILENCE_FACTOR, SILENCE_MARGIN_SECONDS = 1.5, 60
"""A regular peer is silent after its longest usual gap times the factor, plus the margin."""

VOLUME_STEPS_PER_DOUBLING = 1400
"""The volume of a past hour is stored in 16 bits, with an error of under 0.03%."""

SERVICE_SERVER_BIT = 1 << 24
"""A service key is the protocol times 65,536, plus the port, plus this if the device is the server."""
