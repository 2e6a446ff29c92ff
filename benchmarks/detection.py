"""Score detection on labelled captures: with the threshold detectors (`counts`), the models, and both.

    python benchmarks/detection.py LABELS.tsv SET [--model DIR] [--parts both] [--verbose]

Every alert on a benign capture is a false alert, and so is one from a victim to its attacker. An attack is
detected if an alert has its attacker and victim, and classified if those alerts give only correct families.
"""

import argparse
import csv
from collections import Counter
from datetime import datetime
from pathlib import Path

import numpy as np

from flowwarden.bundles.loader import load_bundle
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.common.time_units import SECOND_US
from flowwarden.detectors.classifier.detector import ClassifierDetector
from flowwarden.detectors.registry import DETECTORS
from flowwarden.pipeline.batch_reader import read_flows
from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import LoadPolicy, Sensor, SensorConfig
from flowwarden.settings.schema import Settings

DETECTOR_SETS = {
    "counts": [detector for detector in DETECTORS if detector is not ClassifierDetector],
    "models": [ClassifierDetector],
    "both": DETECTORS,
}
MAX_ALERTS_PER_CAPTURE = 12
MAX_LATENCY_SECONDS = {"scan": 5, "flood": 5}
DEFAULT_MAX_LATENCY_SECONDS = 150
MIN_SCAN_FLOWS = 25


class SkipExplanations(LoadPolicy):
    def run_explanation(self, explain):
        return None


def match_endpoints(alert, source, destination):
    return source in ("*", alert.source) and destination in ("*", alert.destination)


def compute_latency(label, alerts, path):
    """Return the seconds to the first alert, if `label` has a start. A scan starts at `MIN_SCAN_FLOWS`."""
    if not alerts or not label.get("start"):
        return None
    start = float(label["start"])
    if label["family"] == "scan":
        starts = np.sort(np.concatenate([flows["start"] for flows in read_flows(path)]))
        start = starts[:MIN_SCAN_FLOWS][-1] / SECOND_US
    return datetime.fromisoformat(alerts[0].timestamp).timestamp() - start


def score_capture(label, alerts, path, totals):
    """Add one capture to `totals`, and return its errors as text."""
    if label["kind"] == "benign":
        totals["false"] += len(alerts)
        return "FALSE" if alerts else ""
    matches = [alert for alert in alerts if match_endpoints(alert, label["attacker"], label["victim"])]
    families = {alert.family for alert in matches} - {"unknown"}
    is_classified = bool(families) and families <= set(label["family"].split(","))
    reversed_count = sum(match_endpoints(alert, label["victim"], label["attacker"]) for alert in alerts)
    latency = compute_latency(label, matches, path)
    max_latency = MAX_LATENCY_SECONDS.get(label["family"], DEFAULT_MAX_LATENCY_SECONDS)
    is_late, is_storm = latency is not None and latency > max_latency, len(alerts) > MAX_ALERTS_PER_CAPTURE
    size = label["size"]
    totals.update({size: 1, f"{size} detected": bool(matches), f"{size} classified": is_classified})
    totals.update({"false": reversed_count, "late": is_late, "storms": is_storm})
    errors = {
        "MISSED": not matches,
        "MISCLASSIFIED": matches and not is_classified,
        "REVERSED": reversed_count,
        "STORM": is_storm,
    }
    return " ".join(error for error, has_occurred in errors.items() if has_occurred) + (
        f" LATE {latency:.0f} s" if is_late else ""
    )


def describe_incidents(alerts):
    return [
        f"{alert.details.signature.removeprefix('FLOWWARDEN ')} "
        f"{alert.source}>{alert.destination}:{alert.destination_port}"
        for alert in alerts
        if not alert.context.update_index
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("set", help="score the files whose path starts with this prefix")
    parser.add_argument("--model", type=Path, default=DEFAULT_BUNDLE)
    parser.add_argument("--parts", nargs="+", choices=DETECTOR_SETS, default=list(DETECTOR_SETS))
    parser.add_argument("--family", help="only attacks of this family")
    parser.add_argument("--verbose", action="store_true", help="list each capture that has an error")
    args = parser.parse_args()
    config = SensorConfig(load_bundle(args.model), Settings())
    rows = csv.DictReader(args.labels.read_text().splitlines(), delimiter="\t")
    labels = [
        row for row in rows if row["file"].startswith(args.set) and args.family in (None, row["family"])
    ]
    for set_name in args.parts:
        totals = Counter()
        for label in labels:
            sensor = Sensor(config, detector_classes=DETECTOR_SETS[set_name], load_policy=SkipExplanations())
            path = args.labels.parent / label["file"]
            alerts = list(replay_captures([path], sensor))
            totals["benign flows"] += sensor.get_counters()["flow"]["total"] * (label["kind"] == "benign")
            if (errors := score_capture(label, alerts, path, totals)) and args.verbose:
                incidents = describe_incidents(alerts)
                print(f"  {errors}: {label['file']} ({label['size']}) {len(alerts)} {incidents[:6]}")
        summaries = [
            f"{size} {totals[f'{size} detected']}/{totals[size]} detected, "
            f"{totals[f'{size} classified']} classified"
            for size in ("sustained", "brief")
        ]
        print(
            f"{set_name}: {'; '.join(summaries)}; {totals['late']} late; {totals['storms']} alert storms; "
            f"{totals['false']} false alerts in {totals['benign flows']:,} benign flows"
        )


if __name__ == "__main__":
    main()
