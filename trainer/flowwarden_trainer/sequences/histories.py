"""Labelled connection histories: all connections from one client to one service in a capture."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from flowwarden.capture.file_source import CaptureFile
from flowwarden.decode.decoder import Decoder
from flowwarden.detectors.classifier.connection_history import select_first_records
from flowwarden.flows.meter import FlowMeter
from flowwarden.schema.arrays import Records
from flowwarden.schema.families import ModelFamily
from flowwarden.settings.schema import LimitSettings
from flowwarden_trainer.data.captures import Capture, partition_by_label
from flowwarden_trainer.data.labels import BENIGN

# The threshold detectors cover scans, and a connectionless flood has no connection history.
FAMILIES: tuple[ModelFamily, ...] = ("brute-force", "web-attack", "flood", "slow-dos")
LOSS_RATE = 0.1


class ConnectionHistory(NamedTuple):
    capture: Capture
    label: str
    connections: Records
    """In the order in which the flow meter emits them."""
    lossy_connections: Records
    """The same, from a tap that drops `LOSS_RATE` of the packets."""


def read_histories(capture: Capture, rng: Generator) -> Iterator[ConnectionHistory]:
    complete, lossy = (
        dict(_group_by_client(capture, meter_connections(CaptureFile(capture.path, Decoder()), rate, rng)))
        for rate in (0, LOSS_RATE)
    )
    for (label, key), connections in complete.items():
        yield ConnectionHistory(capture, label, connections, lossy.get((label, key), connections[:0]))


def meter_connections(
    chunks: Iterable[Records], loss_rate: float, rng: Generator, capacity: int = LimitSettings().flows
) -> Records:
    """Return the connection records that the conversation model sees in the packets of `chunks`."""
    meter, parts = FlowMeter(capacity), []
    for packets in chunks:
        received = packets[rng.random(len(packets)) >= loss_rate]
        parts += [select_first_records(batch.connection_records) for batch in meter.add_packets(received)]
    return np.concatenate(
        parts + [select_first_records(batch.connection_records) for batch in meter.flush_flows()]
    )


def _group_by_client(capture: Capture, records: Records) -> Iterator[tuple[tuple[str, bytes], Records]]:
    records["key"]["source_port"] = 0
    for label, labelled_records in partition_by_label(capture, records):
        if label in (BENIGN, *FAMILIES):
            keys = np.ascontiguousarray(labelled_records["key"]).view(f"V{labelled_records['key'].itemsize}")
            counts = np.unique(keys, return_counts=True)[1]
            for indices in np.split(np.argsort(keys, kind="stable"), np.cumsum(counts)[:-1]):
                if len(indices):
                    yield (label, keys[indices[0]].tobytes()), labelled_records["stats"][indices]
