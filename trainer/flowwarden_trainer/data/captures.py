"""Labelled captures, converted to flow records by the sensor's flow meter."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.common.addresses import match_address
from flowwarden.common.errors import FlowwardenError
from flowwarden.flows.cic_features import create_column_getter
from flowwarden.pipeline.batch_reader import read_flows
from flowwarden.schema.arrays import Mask, Records
from flowwarden_trainer.data.labels import BENIGN
from flowwarden_trainer.data.rows import Batch, Source, build_table


class Attack(NamedTuple):
    family: str
    attackers: tuple[str, ...]
    """IP addresses. An empty tuple matches any address."""
    victims: tuple[str, ...]

    def match_flows(self, flows: Records) -> Mask:
        keys = flows["key"]
        return _match_addresses(keys["source"], self.attackers) & _match_addresses(
            keys["destination"], self.victims
        )


class Capture(NamedTuple):
    path: Path
    attacks: tuple[Attack, ...]
    """Empty for benign traffic."""


def read_capture(capture: Capture) -> Source:
    """In an attack capture, only the flows from attacker to victim are kept."""
    batches = []
    for flows in read_flows(capture.path):
        batches += [
            Batch(
                build_table(create_column_getter(part)),
                pl.repeat(label, len(part), dtype=pl.Categorical, eager=True),
            )
            for label, part in partition_by_label(capture, flows)
            if len(part)
        ]
    if capture.attacks and not batches:
        raise FlowwardenError(f"{capture.path} has no flow from its attacker to its victim; check its labels")
    return Source(str(capture.path), batches, is_capture=True)


def partition_by_label(capture: Capture, records: Records) -> list[tuple[str, Records]]:
    """Return each attack's family and records. A record that several rows match is returned once."""
    partitions, is_unlabelled = [], np.ones(len(records), bool)
    for attack in capture.attacks:
        is_match = attack.match_flows(records) & is_unlabelled
        partitions.append((attack.family, records[is_match]))
        is_unlabelled &= ~is_match
    return partitions or [(BENIGN, records)]


def _match_addresses(column: Records, addresses: tuple[str, ...]) -> Mask:
    masks = [match_address(column, address) for address in addresses]
    is_match: Mask = np.any(masks or [np.ones(len(column), bool)], axis=0)
    return is_match
