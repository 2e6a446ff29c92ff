"""One deviation under review, with everything that the decisions about it need."""

from typing import NamedTuple, Self

import numpy as np

from flowwarden.common.time_units import SECOND_US
from flowwarden.detectors.baseline.continuity import Continuity, assess_continuity, select_regular_peers
from flowwarden.detectors.baseline.signs import Signs
from flowwarden.schema.arrays import Records
from flowwarden.site.baselines.arrays import BaselineArrays
from flowwarden.site.baselines.records import MAX_SILENCE_SECONDS


class ReviewState(NamedTuple):
    """The rows are views, so a write changes the tables."""

    deviation: np.void
    baseline: np.void
    state: np.void
    peers: Records
    reports: Records
    signs: Signs
    now_us: int

    @classmethod
    def from_deviation(cls, deviation: np.void, arrays: BaselineArrays, now_us: int) -> Self:
        slot = deviation["slot"]
        baseline = arrays.baselines[slot]
        regular_peers = select_regular_peers(
            arrays.peers[slot][baseline["peer_keys"] != 0], deviation["first_clock"]
        )
        signs = Signs.from_rows(deviation, baseline, len(regular_peers) > 0)
        return cls(
            deviation, baseline, arrays.states[slot], arrays.peers[slot], arrays.reports[slot], signs, now_us
        )

    def assess_continuity(self, first_clock: float) -> Continuity:
        """A deviation with a known peer is compared only with the usual traffic to that peer."""
        keys = self.baseline["peer_keys"]
        peers = self.peers[keys != 0 if self.signs.is_new_peer else keys == self.deviation["peer_key"]]
        idle_seconds = min((self.now_us - self.state["last_seen_us"]) / SECOND_US, MAX_SILENCE_SECONDS)
        return assess_continuity(peers, float(first_clock), self.baseline["clock"] + idle_seconds)
