"""Measure how well exemplar distances separate covert attacks from a device's own connections.

The first half of each device's connection records gives its exemplars. The second half is compared with the
records of the attacks. docs/results.md has the results.
"""

import argparse
import csv
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score

from flowwarden.bundles.loader import load_bundle
from flowwarden.common.addresses import match_address
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.models.connection_features import compute_connection_inputs
from flowwarden.models.encoder import PLAIN_ENCODER, Encoder
from flowwarden.pipeline.batch_reader import read_batches
from flowwarden.schema.arrays import PackedInputs, Records

SAMPLE_COUNT = 3


@cache
def read_records(path: Path) -> Records:
    return np.sort(np.concatenate([batch.connection_records for batch in read_batches(path)]), order="time")


def read_host_inputs(path: Path, host: str, peer: str = "*") -> PackedInputs:
    """Return the inputs of the connections between `host` and `peer`, as `host` sees them."""
    records = read_records(path)
    for address in {host, peer} - {"*"}:
        keys = records["key"]
        records = records[
            match_address(keys["source"], address) | match_address(keys["destination"], address)
        ]
    is_client = match_address(records["key"]["source"], host)[:, None]
    return np.where(is_client, compute_connection_inputs(records), compute_connection_inputs(records, True))


def read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))


def score_device(
    encoder: Encoder, inputs: PackedInputs, attack_inputs: PackedInputs, exemplar_count: int
) -> Iterator[tuple[float, float]]:
    """Yield the ROC-AUC and the recall at 1% false positives, for each random sample of exemplars."""
    baseline, benign_inputs = np.array_split(inputs, 2)
    for seed in range(SAMPLE_COUNT):
        exemplars = np.random.default_rng(seed).permutation(np.unique(baseline, axis=0))[:exemplar_count]
        benign, attack = (
            pairwise_distances_argmin_min(encoder.encode(rows), encoder.encode(exemplars))[1].round(2)
            for rows in (benign_inputs, attack_inputs)
        )
        labels = np.repeat([0, 1], [len(benign), len(attack)])
        yield roc_auc_score(labels, np.append(benign, attack)), np.mean(attack > np.quantile(benign, 0.99))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captures", type=Path, help="the directory of days/devices.tsv and inside/labels.tsv")
    parser.add_argument("--model", type=Path, default=DEFAULT_BUNDLE)
    parser.add_argument("--exemplars", type=int, default=256)
    args = parser.parse_args()
    days, inside = args.captures / "days", args.captures / "inside"
    devices = [
        read_host_inputs(days / row["file"], row["address"]) for row in read_rows(days / "devices.tsv")
    ]
    attacks = [
        read_host_inputs(inside / row["file"], row["attacker"], row["victim"])
        for row in read_rows(inside / "labels.tsv")
        if row["size"] == "covert"
    ]
    attack_inputs = np.concatenate(attacks)
    print(f"{len(devices)} devices, {sum(map(len, devices))} records")
    print(f"{len(attacks)} attacks, {len(attack_inputs)} records")
    for name, encoder in (("plain inputs", PLAIN_ENCODER), ("encoder", load_bundle(args.model).encoder)):
        scores = [
            np.mean(list(score_device(encoder, inputs, attack_inputs, args.exemplars)), axis=0)
            for inputs in devices
        ]
        for statistic in (np.median, np.mean):
            roc_auc, recall = statistic(scores, axis=0)
            print(f"{name:13} {statistic.__name__:7} ROC-AUC {roc_auc:.3f}, recall at 1% {recall:.1%}")


if __name__ == "__main__":
    main()
