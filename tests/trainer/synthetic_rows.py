"""Small labelled tables of valid flows, generated from random numbers."""

import numpy as np
import polars as pl

from flowwarden.flows.cic_features import COLUMNS
from flowwarden_trainer.balancing.repair import INDEPENDENT_FEATURES, repair_flows
from flowwarden_trainer.data.dataset import load_dataset
from flowwarden_trainer.data.rows import COLUMN_INDEX
from flowwarden_trainer.data.sources import find_files
from flowwarden_trainer.settings import DataSettings


def create_tcp_templates(row_count):
    templates = np.zeros((row_count, len(COLUMNS)), np.float32)
    for column, value in {
        "Protocol": 6,
        "Dst Port": 80,
        "PSH Flag Cnt": 1,
        "Init Fwd Win Byts": 8192,
    }.items():
        templates[:, COLUMN_INDEX[column]] = value
    return templates


def generate_flows(counts, seed=0):
    """The flows of each label are 2.5 times the size and duration of the previous label's."""
    rng, frames = np.random.default_rng(seed), []
    for class_index, (label, row_count) in enumerate(counts.items()):
        medians = [4 if "Pkts" in name else 20 if "Len" in name else 1000 for name in INDEPENDENT_FEATURES]
        features = (
            np.array(medians)
            * 2.5**class_index
            * rng.lognormal(0, 0.1, (row_count, len(INDEPENDENT_FEATURES)))
        )
        table = repair_flows(features, create_tcp_templates(row_count))
        frames.append(pl.DataFrame(table, list(COLUMNS), orient="row").with_columns(Label=pl.lit(label)))
    return pl.concat(frames).sample(fraction=1, shuffle=True, seed=seed)


def load_rows(*paths, seed=0, **settings):
    settings = DataSettings(**settings)
    return load_dataset(find_files(list(map(str, paths)), None, settings), settings, seed)
