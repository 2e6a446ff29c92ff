import subprocess
import sys

import msgspec
import pytest
import yaml
from msgspec.structs import replace

from flowwarden.common.errors import FlowwardenError
from flowwarden_trainer.settings import NetworkSettings, SequenceModelSettings, load_settings


def test_a_file_changes_only_the_keys_that_it_names(tmp_path):
    (tmp_path / "custom.yaml").write_text("\ufeffnetwork:\n  learning_rate: 3e-3\ndata:\n")
    preset, overridden = load_settings("sensor"), load_settings("sensor", tmp_path / "custom.yaml", seed=7)
    assert (overridden.network.learning_rate, overridden.seed) == (0.003, 7)
    assert (overridden.data, overridden.network.benign_prior) == (preset.data, preset.network.benign_prior)


def test_nested_sections_are_merged_and_lists_are_replaced(tmp_path):
    (tmp_path / "custom.yaml").write_text("conversation: {network: {lstm_units: [8]}}")
    preset = load_settings("sensor").sequence_model
    expected = replace(preset, network=replace(preset.network, lstm_units=(8,)))
    assert load_settings("sensor", tmp_path / "custom.yaml").sequence_model == expected
    expected = SequenceModelSettings(network=NetworkSettings(lstm_units=(8,)))
    assert load_settings("paper", tmp_path / "custom.yaml").sequence_model == expected


def test_null_clears_an_optional_value_and_keeps_a_section(tmp_path):
    (tmp_path / "custom.yaml").write_text("network: {benign_prior: null}\nconversation: null")
    preset = load_settings("sensor")
    expected = replace(preset, network=replace(preset.network, benign_prior=None))
    assert load_settings("sensor", tmp_path / "custom.yaml") == expected != preset


def test_numbers_may_have_yaml_spellings(tmp_path):
    (tmp_path / "custom.yaml").write_text("seed: 007\nnetwork: {cutoffs: [.5], epochs: 1_000, patience: +2}")
    settings = load_settings("paper", tmp_path / "custom.yaml")
    network = settings.network
    assert (settings.seed, network.confidence_thresholds, network.epochs, network.patience) == (
        7,
        (0.5,),
        1000,
        2,
    )


def test_labels_that_look_like_numbers_or_booleans_stay_strings(tmp_path):
    (tmp_path / "custom.yaml").write_text("data: {labels: {0: benign, 01: scan, Yes: flood}}")
    labels = load_settings("paper", tmp_path / "custom.yaml").data.labels
    assert labels == {"0": "benign", "01": "scan", "Yes": "flood"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("network: {epoch: 3}", "unknown key network.epoch; the nearest valid key is network.epochs"),
        ("conversation: {window: 3}", "the nearest valid key is conversation.windows"),
        ("network: {epochs: 010}", "network.epochs cannot be '010'"),
        ("network: {epochs: 1:30}", "network.epochs cannot be '1:30'"),
        ("network: {epochs: !!int ''}", "network.epochs cannot be empty"),
        ("network: {lstm_units: }", "network.lstm_units cannot be empty"),
        ("data: {labels: [scan]}", "data.labels must hold `key: value` lines"),
        ("data: {labels: {a: scans}}", "data.labels.a cannot be 'scans'; choose from benign, .*scan"),
        ("data: {labels: {a: scan, a: flood}}", "data.labels.a is given twice"),
        ("network: {epochs: 0}", "network.epochs"),
        ("data: {inputs: [Colour]}", "'Colour' is not a flow feature"),
        ("data: ]", "line 1"),
        ("network: {epochs: 3}\nnetwork: {patience: 1}", "line 2: network is given twice"),
    ],
)
def test_the_error_names_an_invalid_setting(text, message, tmp_path):
    (tmp_path / "custom.yaml").write_text(text)
    with pytest.raises(FlowwardenError, match=f"custom.yaml.*{message}"):
        load_settings("paper", tmp_path / "custom.yaml")


def test_the_error_names_a_missing_settings_file(run_trainer, tmp_path, capsys):
    assert (
        run_trainer("train", tmp_path, "-o", tmp_path / "bundle", "--config", tmp_path / "missing.yaml") == 1
    )
    assert "missing.yaml: No such file" in capsys.readouterr().err


def test_help_loads_no_heavy_library():
    imports = ", ".join(f"flowwarden_trainer.cli.{name}" for name in ("train", "evaluate", "compare", "tune"))
    code = f"import sys, {imports}; print({{'keras', 'polars', 'sklearn', 'torch'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_renamed_fields_keep_their_public_keys(tmp_path):
    overrides = {
        "data": {"portable": False},
        "balance": {"varied_benign": 1},
        "network": {
            "settling_steps": 2,
            "least_recall": 0.5,
            "lift_for_f1": True,
            "cutoffs": (0.6,),
            "inference_batch": 3,
        },
        "conversation": {"windows": 4},
        "experiments": {"seeds": 5, "trees": 6, "folds": 7, "trials": 8},
    }
    (tmp_path / "custom.yaml").write_text(yaml.safe_dump(overrides))
    reported = msgspec.to_builtins(load_settings("sensor", tmp_path / "custom.yaml"))
    assert {name: {key: reported[name][key] for key in keys} for name, keys in overrides.items()} == overrides
