"""Whether a device's usual traffic went on while it deviated.

Malware adds traffic beside the device's own. An outage, or a move to other servers, replaces it.
"""

from enum import Enum, auto

from flowwarden.schema.arrays import Records
from flowwarden.site.baselines.records import (
    MAX_REGULAR_GAP_SECONDS,
    MIN_REGULAR_SECONDS,
    SILENCE_FACTOR,
    SILENCE_MARGIN_SECONDS,
)

_RECORD_DELAY_SECONDS = 240
"""A short UDP exchange gives its record when it expires."""
_MIN_OVERLAP_SECONDS = 30
_DISRUPTION_WINDOW_SECONDS = 300
_MAX_EARLIER_SILENCE_SECONDS = 3 * 3600
"""A peer that was silent for longer before the deviation began is no longer usual."""


class Continuity(Enum):
    UNKNOWN = auto()
    """The device has no regular peer."""
    UNDECIDED = auto()
    CONTINUING = auto()
    SILENT = auto()
    RESUMED = auto()
    """After a disruption."""


def select_regular_peers(peers: Records, first_clock: float) -> Records:
    """Return the `PEER` rows that were regular when a deviation began at `first_clock`."""
    last_clocks = peers["last_routine_clock"].astype(float)
    regular_peers: Records = peers[
        (last_clocks - peers["first_routine_clock"] >= MIN_REGULAR_SECONDS)
        & (peers["max_gap_seconds"] <= MAX_REGULAR_GAP_SECONDS)
        & (last_clocks > first_clock - _MAX_EARLIER_SILENCE_SECONDS)
    ]
    return regular_peers


def assess_continuity(peers: Records, first_clock: float, clock: float) -> Continuity:
    """`peers` are `PEER` rows. The deviation began at `first_clock`, and the device's clock is `clock`."""
    peers = select_regular_peers(peers, first_clock)
    if not len(peers):
        return Continuity.UNKNOWN
    last_clocks = peers["last_routine_clock"].astype(float)
    timeouts = peers["max_gap_seconds"] * SILENCE_FACTOR + SILENCE_MARGIN_SECONDS + _RECORD_DELAY_SECONDS
    if (clock - last_clocks > timeouts).any():
        return Continuity.SILENT
    disruption_clocks = peers["last_disruption_clock"]
    if (last_clocks < first_clock + _MIN_OVERLAP_SECONDS).any() or (last_clocks < disruption_clocks).any():
        return Continuity.UNDECIDED
    was_disrupted = (disruption_clocks > first_clock - _DISRUPTION_WINDOW_SECONDS).any()
    return Continuity.RESUMED if was_disrupted else Continuity.CONTINUING
