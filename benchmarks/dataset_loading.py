"""Read, clean and split a CSV set of the full 2018 data's size, with the trainer and with pandas.

    python benchmarks/dataset_loading.py DIRECTORY [--rows 16000000]

The files are generated in DIRECTORY, about 7 GB of them, and removed afterwards. Like the official download,
they have repeated headers, extra columns, and infinite or missing values. Each reader runs in its own
process; pandas needs about 12 GB.
"""

import argparse
import multiprocessing
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from flowwarden.flows.cic_features import COLUMNS
from flowwarden_trainer.balancing.repair import INDEPENDENT_FEATURES, repair_flows
from flowwarden_trainer.data.dataset import load_dataset
from flowwarden_trainer.data.rows import CATEGORICAL_COLUMNS, COLUMN_INDEX
from flowwarden_trainer.data.sources import find_files
from flowwarden_trainer.settings import DataSettings

DAY_COUNT, BLOCK_ROWS, DISTINCT_FRACTION = 10, 20_000, 0.75
FEATURES = [column for column in COLUMNS if column != "Src Port"]
LABEL_PROBABILITIES = {
    "Benign": 0.83,
    "DDOS attack-HOIC": 0.1,
    "Bot": 0.05,
    "SSH-Bruteforce": 0.019,
    "SQL Injection": 0.001,
}
ENDPOINT_COLUMNS = {
    "Flow ID": "10.0.0.1-10.0.0.2-5000-80-6",
    "Src IP": "10.0.0.1",
    "Src Port": 5000,
    "Dst IP": "10.0.0.2",
}


def generate_flow_block():
    """Return random valid flows. A quarter are duplicates, and integer columns have no decimal point."""
    rng, count = np.random.default_rng(0), int(BLOCK_ROWS * DISTINCT_FRACTION)
    templates = np.zeros((count, len(COLUMNS)), np.float32)
    templates[:, COLUMN_INDEX["Protocol"]] = 6
    medians = [
        3 if name.startswith("Tot ") else 60 if "Len" in name else 20_000 for name in INDEPENDENT_FEATURES
    ]
    table = (
        repair_flows(medians * rng.lognormal(0, 1.5, (count, len(INDEPENDENT_FEATURES))), templates)
        .astype(float)
        .round(6)
    )
    flows = pl.DataFrame(table, list(COLUMNS), orient="row").select(FEATURES)
    flows = flows.cast({cells.name: pl.Int64 for cells in flows if (cells == cells.round()).all()})
    flows = flows.with_columns(
        pl.when(pl.int_range(count) % 200 > 0).then("Flow Byts/s").otherwise(np.inf),
        pl.when(pl.int_range(count) % 300 > 0).then("Idle Std"),
        Timestamp=pl.lit("14/02/2018 08:31:01"),
        Label=rng.choice(list(LABEL_PROBABILITIES), count, p=list(LABEL_PROBABILITIES.values())),
    )
    return pl.concat([flows, flows[: BLOCK_ROWS - count]])


def generate_files(directory, row_count):
    """Each block has its own destination port, which is the first column, so no two blocks share a row."""
    flows = generate_flow_block()
    header, *lines = flows.drop("Dst Port").write_csv().replace(",inf,", ",Infinity,").splitlines()
    block_count = row_count // BLOCK_ROWS // DAY_COUNT
    for day in range(DAY_COUNT):
        endpoint_columns = ENDPOINT_COLUMNS if day == 3 else {}
        header_line = ",".join([*endpoint_columns, "Dst Port", header]) + "\n"
        with (directory / f"day-{day}.csv").open("w") as file:
            for block in range(block_count):
                if block == 0 or (day % 3 == 2 and block % 10 == 0):
                    file.write(header_line)
                prefix = ",".join(map(str, [*endpoint_columns.values(), day * block_count + block])) + ","
                file.write(prefix + f"\n{prefix}".join(lines) + "\n")


def load_with_trainer(directory):
    settings = DataSettings()
    split = load_dataset(find_files([str(directory)], None, settings), settings, seed=0).split()
    return [len(rows.labels) for rows in (split.train, split.validation, split.test)]


def load_with_pandas(directory):
    """The same steps, optimized: typed columns, and deduplication by hash."""
    import pandas as pd
    from sklearn.model_selection import train_test_split

    def read_day(path):
        day = pd.read_csv(
            path,
            usecols=[*FEATURES, "Label"],
            dtype=dict.fromkeys(FEATURES, "float32")
            | {"Label": pd.CategoricalDtype(list(LABEL_PROBABILITIES))},
            na_values={column: [column] for column in FEATURES},
        ).dropna(subset="Label")
        for rate, amount in (("Flow Byts/s", "TotLen"), ("Flow Pkts/s", "Tot")):
            day[rate] = (day[f"{amount} Fwd Pkts"] + day[f"{amount} Bwd Pkts"]) * 1e6 / day["Flow Duration"]
        return day.replace([np.inf, -np.inf], np.nan)

    rows = pd.concat(map(read_day, sorted(directory.iterdir())), ignore_index=True)
    rows = rows[~pd.util.hash_pandas_object(rows, index=False).duplicated()]
    train, rest = train_test_split(rows, train_size=0.7, stratify=rows["Label"].cat.codes, random_state=0)
    del rows
    parts = [
        train,
        *train_test_split(rest, train_size=1 / 3, stratify=rest["Label"].cat.codes, random_state=0),
    ]
    sample = train.iloc[:500_000]
    fill_values = {
        name: sample[name].mode()[0] if name in CATEGORICAL_COLUMNS else sample[name].median()
        for name in FEATURES
    }
    for part in parts:
        part.fillna(fill_values, inplace=True)
    return list(map(len, parts))


def measure_reader(reader, directory):
    start, start_cpu = time.perf_counter(), time.process_time()
    row_counts = reader(directory)
    wall_seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - start_cpu
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return (
        f"{reader.__name__:18} {wall_seconds:6.1f} s wall {cpu_seconds:6.1f} s CPU "
        f"{peak_gigabytes:5.1f} GB  rows {row_counts}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, default=16_000_000)
    args = parser.parse_args()
    with TemporaryDirectory(dir=args.directory) as name:
        directory = Path(name)
        generate_files(directory, args.rows)
        print(f"{sum(path.stat().st_size for path in directory.iterdir()) / 1e9:.1f} GB of CSV", flush=True)
        for reader in (load_with_trainer, load_with_pandas):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(measure_reader, (reader, directory)), flush=True)


if __name__ == "__main__":
    main()
