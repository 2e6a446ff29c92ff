"""Decide whether a deviation is reported, accepted or left to gather more evidence."""

import numpy as np

from flowwarden.common.time_units import MINUTE_US
from flowwarden.detectors.baseline.continuity import Continuity
from flowwarden.detectors.baseline.deviations import DeviationTable
from flowwarden.detectors.baseline.findings import build_finding
from flowwarden.detectors.baseline.reports import find_report, open_report
from flowwarden.detectors.baseline.review_state import ReviewState
from flowwarden.detectors.baseline.rules import Condition, match_rules
from flowwarden.detectors.baseline.shared_changes import find_shared_rows, is_network_event
from flowwarden.detectors.core.base import DetectorContext
from flowwarden.schema.findings import Finding

_MIN_AGE_US = 3 * MINUTE_US
"""The time for other devices to show the same change, and for the contacts to show their interval."""


class Reviewer:
    def __init__(self, deviations: DeviationTable, context: DetectorContext) -> None:
        self.context, self._deviations, self._arrays = context, deviations, context.site.baselines.arrays
        self._findings: list[Finding] = []

    def take_findings(self) -> list[Finding]:
        findings, self._findings = self._findings, []
        return findings

    def review_deviation(self, row: int, now_us: int, is_last_review: bool = False) -> bool:
        """Return whether the deviation needs another review even if it gets no further record."""
        deviation = self._deviations.rows[row]
        review = ReviewState.from_deviation(deviation, self._arrays, now_us)
        report = find_report(review)
        if report is None or not deviation["is_reported"]:
            deviation["is_reported"] = False
            if not (match := match_rules(review.signs)):
                return False
            if now_us - deviation["first_us"] < _MIN_AGE_US and not is_last_review:
                return True
            continuity = review.assess_continuity(deviation["first_clock"])
            if self._excuse_shared_change(row, review, continuity):
                return False
            if not _meets_condition(match.condition, continuity):
                self._excuse_interruption(row, review, continuity)
                return continuity is Continuity.UNDECIDED
            if report is None and review.reports["peer_key"].all():
                deviation["is_held"] = True
                return False
            if report is None and (report := open_report(review, match.signature)) is None:
                return True
        self._emit_finding(row, review, report)
        return False

    def _excuse_shared_change(self, row: int, review: ReviewState, continuity: Continuity) -> bool:
        signs = review.signs
        # Devices that one worm has infected also share a peer, but rarely a name or a usual port.
        if signs.is_obscure and continuity in (Continuity.CONTINUING, Continuity.UNDECIDED):
            return False
        if signs.is_new_peer and (rows := find_shared_rows(self._deviations.rows, self._arrays, row)):
            for shared_row in rows:
                self._deviations.accept_deviation(shared_row)
            return True
        if not signs.has_varied_peers and is_network_event(self._arrays, review.now_us):
            self._deviations.restart_evidence(row)
            return True
        return False

    def _excuse_interruption(self, row: int, review: ReviewState, continuity: Continuity) -> None:
        if continuity is Continuity.RESUMED:  # an attack that goes on will give new evidence
            self._deviations.restart_evidence(row)
        elif continuity is Continuity.SILENT and review.signs.is_replacement:
            self._deviations.accept_deviation(row)

    def _emit_finding(self, row: int, review: ReviewState, report: np.void) -> None:
        deviation, finding = review.deviation, build_finding(review, report, self.context)
        self._findings.append(finding)
        deviation["totals"], deviation["event_count"], deviation["is_reported"] = (0, 0, 0, 0), 0, True
        report["last_clock"] = review.baseline["clock"]
        review.state["changed_us"] = review.state["changed_us"] or review.now_us
        if self.context.allowlist.matches_finding(finding):  # the owner has accepted this behaviour
            report["peer_key"], deviation["is_reported"] = 0, False
            self._deviations.accept_deviation(row)


def _meets_condition(condition: Condition, continuity: Continuity) -> bool:
    if condition is Condition.NONE or continuity is Continuity.CONTINUING:
        return True
    return condition is Condition.NOT_INTERRUPTED and continuity is Continuity.UNKNOWN
