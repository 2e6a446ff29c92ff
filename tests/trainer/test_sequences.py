"""The conversation model's training data, from labelled captures to a bundle."""

import json
from pathlib import Path
from random import Random

import numpy as np
import pytest
import yaml

from flowwarden.bundles.loader import load_bundle
from flowwarden.models.sequence_features import (
    SEQUENCE_FEATURES,
    SEQUENCE_LENGTH,
    build_sequences,
    compute_sequence_inputs,
)
from flowwarden.schema.protocols import SYN
from flowwarden_trainer.data.sources import find_files
from flowwarden_trainer.sequences import augmentation
from flowwarden_trainer.sequences.histories import meter_connections
from flowwarden_trainer.sequences.simulation import simulate_client
from flowwarden_trainer.sequences.task import create_sequence_task
from flowwarden_trainer.settings import DataSettings
from sensor_runner import load_default_bundle
from trainer.synthetic_rows import generate_flows

RECORDINGS = Path(__file__).parents[2] / "recordings" / "train"
LOGIN_PATTERNS = [str(RECORDINGS / "benign" / "ftp-login_*"), str(RECORDINGS / "attack" / "ftplib-guess_*")]
SMALL_NETWORK = {"lstm_units": [4], "dense_units": 8, "vae_units": [8], "latent_size": 2, "shap_rows": 1}
ONE_EPOCH = {"epochs": 1, "vae_epochs": 1}


def find_captures(patterns):
    return find_files(patterns, None, DataSettings()).captures


def test_sequences_are_deterministic_and_test_sequences_do_not_leak():
    (task, test), (second_task, _) = (
        create_sequence_task(find_captures(LOGIN_PATTERNS), 1, 1200) for _ in range(2)
    )
    assert task.classes == ["benign", "brute-force"]
    assert task.train.values.shape[1:] == (SEQUENCE_LENGTH, len(SEQUENCE_FEATURES))
    assert np.isfinite(task.train.values).all() and np.array_equal(
        task.train.values, second_task.train.values
    )
    assert set(test.labels) == {0, 1}
    assert not {row.tobytes() for row in test.values} & {row.tobytes() for row in task.train.values}


@pytest.mark.parametrize("patterns", [LOGIN_PATTERNS[:1], LOGIN_PATTERNS[1:]], ids=["benign", "attacks"])
def test_a_task_needs_both_benign_and_attack_histories(patterns):
    assert create_sequence_task(find_captures(patterns), 1, 1200) is None


def meter_simulated_packets(packets):
    return meter_connections([packets], 0, np.random.default_rng(0), 256)["stats"]


@pytest.mark.parametrize("seed", range(10))
def test_a_simulated_guesser_gets_the_same_last_reply_on_every_connection(seed):
    packets = simulate_client("brute-force", Random(seed))
    connections = meter_simulated_packets(packets)
    assert len(connections) == np.sum(packets["flags"] == SYN)
    assert len(set(connections["last_reply_size"])) == 1


@pytest.mark.parametrize("seed", range(5))
def test_hiding_the_server_direction_gives_the_inputs_of_a_one_way_tap(seed, monkeypatch):
    monkeypatch.setattr(augmentation, "_ONE_WAY_FRACTION", 1)
    packets = simulate_client("benign", Random(seed))
    client_packets = packets[packets["key"]["source_port"] > packets["key"]["destination_port"]]
    both, one_way = (
        build_sequences(np.sort(meter_simulated_packets(each), order="start")[None, :16], np.array([16]))
        for each in (packets, client_packets)
    )
    hidden = augmentation.hide_server_direction(both, np.random.default_rng(0))
    inputs = [
        "turns",
        "server_spoke_first",
        "closed_by_server",
        "server_bytes",
        "server_last",
        "client_first",
    ]
    assert np.array_equal(compute_sequence_inputs(hidden, inputs), compute_sequence_inputs(one_way, inputs))


def test_a_bundle_trained_on_tables_only_has_the_builtin_conversation_model(
    run_trainer, in_process_converter, tmp_path
):
    generate_flows({"Benign": 300, "Bot": 100}).write_csv(tmp_path / "rows.csv")
    (tmp_path / "small.yaml").write_text(
        yaml.safe_dump({"balance": {"method": "none"}, "network": SMALL_NETWORK | ONE_EPOCH})
    )
    bundle = tmp_path / "bundle"
    assert run_trainer("train", tmp_path / "rows.csv", "-o", bundle, "--config", tmp_path / "small.yaml") == 0
    assert (
        load_bundle(bundle).models["conversation"].spec == load_default_bundle().models["conversation"].spec
    )
    assert json.loads((bundle / "report.json").read_text())["default_conversation_model"]
