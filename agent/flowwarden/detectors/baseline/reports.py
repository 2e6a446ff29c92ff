"""Assign each reported peer of a device to an incident.

The reports are part of the stored baseline, so an incident continues after a restart.
"""

import numpy as np

from flowwarden.detectors.baseline.continuity import Continuity
from flowwarden.detectors.baseline.review_state import ReviewState
from flowwarden.detectors.baseline.signatures import UPLOAD
from flowwarden.schema.signatures import Signature
from flowwarden.site.baselines.records import REPORT_TIMEOUT_SECONDS

_MAX_INCIDENTS_PER_DEVICE = 3
_MIN_JOINING_PEER_COUNT = 9
"""A device with this many recent peers may be a phone in light use, and gets one incident a day."""
_SAME_MOVE_SECONDS, _SAME_START_SECONDS = 24 * 3600, 3600


def find_report(review: ReviewState) -> np.void | None:
    """Return the unexpired report of the deviation's peer."""
    reports = review.reports
    reports["peer_key"][review.baseline["clock"] - reports["last_clock"] >= REPORT_TIMEOUT_SECONDS] = 0
    rows = np.flatnonzero(reports["peer_key"] == review.deviation["peer_key"])
    return reports[rows[0]] if len(rows) else None


def open_report(review: ReviewState, signature: Signature) -> np.void | None:
    """Return None if it is too early to choose the incident. The device must have a free row."""
    reports, deviation, signs = review.reports, review.deviation, review.signs
    group_key, offset = deviation["peer_key"], signature.id_offset
    others = reports[reports["peer_key"] != 0]
    if len(others):
        latest = others[others["first_clock"].argmax()]
        if (is_joined := _is_same_change(review, signature, latest)) is None:
            return None
        if is_joined or len(set(others["group_key"].tolist())) >= _MAX_INCIDENTS_PER_DEVICE:
            group_key, offset = latest["group_key"], latest["signature_offset"]
    row, clocks = reports["peer_key"].argmin(), (max(deviation["first_clock"], 0), review.baseline["clock"])
    reports[row] = deviation["peer_key"], group_key, *clocks, offset, signs.is_named
    review.state["has_reports"] = True
    report: np.void = reports[row]
    return report


def _is_same_change(review: ReviewState, signature: Signature, report: np.void) -> bool | None:
    """A firmware update, or a first browsing session, brings several peers at once. None means undecided."""
    signs, first_clock = review.signs, review.deviation["first_clock"]
    delay_seconds = abs(first_clock - float(report["first_clock"]))
    if delay_seconds > _SAME_MOVE_SECONDS or signs.has_varied_peers:
        return False
    is_same_kind = (signature is UPLOAD) == (report["signature_offset"] == UPLOAD.id_offset)
    if is_same_kind and delay_seconds < _SAME_START_SECONDS and signs.is_named and report["is_named"]:
        return True
    if review.baseline["new_peer_count"] >= _MIN_JOINING_PEER_COUNT:
        return True
    continuity = review.assess_continuity(min(first_clock, report["first_clock"]))
    return None if continuity is Continuity.UNDECIDED else continuity is Continuity.SILENT
