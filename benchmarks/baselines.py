"""Score the device baselines with the encoder, with plain inputs, and without the anomaly score.

    python benchmarks/baselines.py DEVICES.tsv LABELS.tsv

DEVICES.tsv lists the devices of long benign captures (file, address, inject). LABELS.tsv lists attack
captures (file, attacker, victim, size). The connection records of each covert attack are added to those of
every device, five hours before they end: to a new address, to a new address on port 443, and to the
device's most used service. Only the baseline detector runs. Each incident in a benign capture is false.
"""

import argparse
import csv
import dataclasses
from collections import Counter, defaultdict
from ipaddress import ip_address
from pathlib import Path
from statistics import median

import numpy as np

from flowwarden.bundles.loader import load_bundle
from flowwarden.common.addresses import join_address, match_address, split_address
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.common.time_units import HOUR_US, SECOND_US
from flowwarden.detectors.baseline.detector import BaselineDetector
from flowwarden.detectors.core.base import DetectorContext
from flowwarden.models.encoder import PLAIN_ENCODER, Encoder
from flowwarden.pipeline.batch_reader import read_batches
from flowwarden.schema.events import EventBatch
from flowwarden.schema.protocol_events import ProtocolEvents
from flowwarden.settings.schema import Settings
from flowwarden.site.allowlist import Allowlist
from flowwarden.site.home_networks import build_home_networks
from flowwarden.site.state import SiteState

HOME_NETWORKS = build_home_networks(Settings().detection, ())
NEW_PEER = ip_address("203.0.113.9")
CONSTANT_ENCODER = Encoder(lambda logarithms: logarithms[:, :1] * 0, 1)
"""Every connection is familiar, which leaves the rules about peers, services, intervals and volumes."""


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))


def read_events(path):
    """Return the connection records, followed by each type of protocol event."""
    parts = [(each.connection_records, *each.protocol_events) for each in read_batches(path, True)]
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def create_detector(bundle):
    site, detector = SiteState(), BaselineDetector(4096, None)
    site.configure(HOME_NETWORKS)
    detector.configure(DetectorContext(HOME_NETWORKS, Allowlist([], []), bundle.models, bundle, site, list))
    return site, detector


def detect_deviations(events, bundle):
    """Return the findings. Each batch spans an hour."""
    (site, detector), findings = create_detector(bundle), []
    events = [array[array["time"].argsort(kind="stable")] for array in events]
    ends_us = (np.unique(events[0]["time"] // HOUR_US) + 1) * HOUR_US
    parts = [np.split(array, np.searchsorted(array["time"], ends_us)) for array in events]
    for end_us, records, *protocol_events in zip(ends_us.tolist(), *parts, strict=False):
        batch = EventBatch(None, None, records, end_us, ProtocolEvents(*protocol_events))
        site.process_batch(batch)
        findings += detector.process_batch(batch)
    return findings + detector.flush_findings(int(ends_us[-1]))


def read_attack(label, directory):
    """Return the first four hours of the connections from the compromised host to its peer."""
    records = read_events(directory / label["file"])[0]
    records = records[match_address(records["key"]["source"], label["attacker"])]
    busiest = join_address(*Counter(records["key"]["destination"].tolist()).most_common(1)[0][0])
    peer = str(busiest) if label["victim"] == "*" else label["victim"]
    records = records[match_address(records["key"]["destination"], peer)]
    return records[records["time"] < records["time"].min() + 4 * HOUR_US]


def find_main_service(records):
    """Return the outside address and port with the most packets."""
    counts = Counter()
    for record in records[records["server_totals"]["packet_count"] > 0]:
        if (address := join_address(*record["key"]["destination"].item())).is_global:
            counts[address, record["key"]["destination_port"]] += record["client_totals"]["packet_count"]
    return counts.most_common(1)[0][0]


def move_attack(attack, device_address, peer, port, start_us):
    records, shift_us = attack.copy(), start_us - attack["stats"]["start"].min()
    records["time"] += shift_us
    records["stats"]["start"] += shift_us
    key = records["key"]
    key["source"], key["destination"] = split_address(ip_address(device_address)), split_address(peer)
    key["destination_port"] = port or key["destination_port"]
    return records


def iterate_injections(devices, captures, attacks):
    """Yield the kind of peer, the events, the peer and the start of the attack."""
    for device in devices:
        records, *protocol_events = captures[device["file"]]
        records = records[match_address(records["key"]["source"], device["address"])]
        start_us = records["time"].max() - 5 * HOUR_US
        main_service = find_main_service(records[records["time"] < start_us])
        for kind, peer, port in (("new", NEW_PEER, 0), ("new", NEW_PEER, 443), ("known", *main_service)):
            for attack in attacks:
                injected = move_attack(attack, device["address"], peer, port, start_us)
                yield kind, [np.concatenate([records, injected]), *protocol_events], peer, start_us


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("devices", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--model", type=Path, default=DEFAULT_BUNDLE)
    args = parser.parse_args()
    bundle, devices = load_bundle(args.model), read_rows(args.devices)
    captures = {name: read_events(args.devices.parent / name) for name in {each["file"] for each in devices}}
    attacks = [
        read_attack(each, args.labels.parent) for each in read_rows(args.labels) if each["size"] == "covert"
    ]
    targets = [device for device in devices if device["inject"] == "yes"]
    encoders = {
        "encoder": bundle.encoder,
        "plain inputs": PLAIN_ENCODER,
        "no anomaly score": CONSTANT_ENCODER,
    }
    for name, encoder in encoders.items():
        variant, totals, delays = dataclasses.replace(bundle, encoder=encoder), Counter(), defaultdict(list)
        false_count = sum(
            len({finding.group_key for finding in detect_deviations(events, variant)})
            for events in captures.values()
        )
        for kind, events, peer, start_us in iterate_injections(targets, captures, attacks):
            findings = [
                each for each in detect_deviations(events, variant) if each.endpoints.destination == peer
            ]
            totals[kind] += 1
            delays[kind] += [(finding.last_seen_us - start_us) / SECOND_US for finding in findings[:1]]
        found = "; ".join(f"{kind} peer {len(delays[kind])}/{total}" for kind, total in totals.items())
        delay = median([*delays["new"], *delays["known"]] or [0])
        print(f"{name:17} {found}; median delay {delay:.0f} s; {false_count} false incidents", flush=True)


if __name__ == "__main__":
    main()
