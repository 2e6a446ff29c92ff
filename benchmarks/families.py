"""Leave-one-family-out training: retrain the default bundle once for each family, without its data.

    python benchmarks/families.py DATA OUTPUT [FAMILY...]

DATA is the directory that `make model` takes. Score each OUTPUT/FAMILY with detection.py --model --family.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from flowwarden_trainer.data.labels import resolve_label
from flowwarden_trainer.data.sources import find_files
from flowwarden_trainer.sequences.histories import FAMILIES
from flowwarden_trainer.settings import DataSettings

RECORDINGS = Path(__file__).parents[1] / "recordings"
TRAINER = Path(sys.executable).with_name("flowwarden-trainer")
# These settings halve the training time; the four bundles are only for evaluation.
SHORT_TRAINING_SETTINGS = """
network: {vae_epochs: 8, shap_rows: 1}
conversation: {windows: 120000, network: {epochs: 2, shap_rows: 1}}
"""


def write_rows_without_family(family, source, directory):
    rows = pl.read_parquet(source)
    kept_labels = [
        label for label in rows["Label"].unique() if resolve_label(label, source.name, {}).family != family
    ]
    rows.filter(pl.col("Label").is_in(kept_labels)).write_parquet(directory / source.name)
    return directory / source.name


def train_without_family(family, data, bundle):
    train_directories = (data / "captures" / "train", RECORDINGS / "train")
    attack_captures = find_files(
        [str(parent / "attack") for parent in train_directories], None, DataSettings()
    ).captures
    other_attack_paths = [
        capture.path
        for capture in attack_captures
        if all(attack.family != family for attack in capture.attacks)
    ]
    with TemporaryDirectory() as directory:
        table_paths = (data / "rows" / f"{name}.parquet" for name in ("cic-ids2017", "cse-cic-ids2018"))
        filtered_paths = [write_rows_without_family(family, path, Path(directory)) for path in table_paths]
        benign_paths = [parent / "benign" for parent in train_directories]
        command = [
            TRAINER,
            "train",
            *filtered_paths,
            *benign_paths,
            "--conversations",
            *other_attack_paths,
            "-o",
            bundle,
            "--jobs",
            "1",
        ]
        (settings_path := Path(directory) / "settings.yaml").write_text(SHORT_TRAINING_SETTINGS)
        subprocess.run([*command, "--config", settings_path], check=True)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("output", type=Path)
parser.add_argument("families", nargs="*", default=FAMILIES)
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)
for name in args.families:
    train_without_family(name, args.data, args.output / name)
