import json
from functools import partial

import numpy as np
import pytest
import yaml
from distributed import Client, LocalCluster, get_task_stream
from sklearn.ensemble import RandomForestClassifier

from flowwarden_trainer.checkpoints import CheckpointCache
from trainer.synthetic_rows import generate_flows

SMALL_SETTINGS = {
    "balance": {"method": "smote", "smote_rows": 100, "varied_benign": 50},
    "network": {"lstm_units": [16], "vae_units": [8], "epochs": 1, "vae_epochs": 1, "batch_size": 32},
}


@pytest.fixture
def run_experiment(tmp_path, run_trainer):
    generate_flows({"Benign": 200, "Bot": 60, "DDoS": 30}).write_csv(tmp_path / "rows.csv")

    def run_command(name, experiment_settings, *options):
        (tmp_path / "small.yaml").write_text(
            yaml.safe_dump(SMALL_SETTINGS | {"experiments": experiment_settings})
        )
        common_options = ("--config", tmp_path / "small.yaml", "-o", tmp_path / name, "--jobs", 1)
        assert run_trainer(name, tmp_path / "rows.csv", *common_options, *options) == 0
        assert (tmp_path / name / "report.html").read_text().count("<table>") >= 2
        return json.loads((tmp_path / name / "report.json").read_text())

    return run_command


def test_compare_on_a_dask_cluster_then_resumed_with_one_more_learner(run_experiment, in_process_converter):
    experiment_settings = {
        "seeds": 1,
        "learners": ["forest", "xgboost"],
        "methods": ["weights", "smote"],
        "trees": 5,
    }
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
        get_task_stream(client) as tasks,
    ):
        tree_results = run_experiment(
            "compare", experiment_settings, "--scheduler", cluster.scheduler_address
        )["results"]
    assert len(tasks.data) == 2 + 4, "one SMOTE run for each minority class, and the learners"

    report = run_experiment(
        "compare", experiment_settings | {"learners": ["forest", "xgboost", "hybrid"], "methods": ["weights"]}
    )
    assert report["results"][:2] == tree_results[::2], "with the same timings, so they were not run again"
    for result in report["results"]:
        assert result["runs"][0]["rows"] == 58
        assert result["macro_f1"]["mean"] > 0.8


def test_experiments_use_the_same_training_rows_as_train(run_experiment, monkeypatch):
    class_counts, original_fit = [], RandomForestClassifier.fit

    def record_and_fit(model, rows, labels, **options):
        class_counts.append(np.bincount(labels).tolist())
        return original_fit(model, rows, labels, **options)

    monkeypatch.setattr(RandomForestClassifier, "fit", record_and_fit)
    run_experiment("compare", {"seeds": 1, "learners": ["forest"], "methods": ["none", "smote"], "trees": 2})
    assert class_counts == [[140 + 50, 42, 21], [140 + 50, 100, 100]]


def test_crossval(run_experiment, in_process_converter):
    report = run_experiment("crossval", {"folds": 3})
    assert sum(fold["rows"] for fold in report["folds"]) == 290
    accuracy = report["summary"]["accuracy"]
    assert accuracy["mean"] == pytest.approx(sum(fold["accuracy"] for fold in report["folds"]) / 3)
    assert accuracy["mean"] > 0.8
    assert (accuracy["shapiro_p"] is None) == (accuracy["deviation"] == 0)


def test_tune_finds_the_better_learning_rate(run_experiment, in_process_converter, monkeypatch):
    monkeypatch.setattr("flowwarden_trainer.experiments.tune.FOLD_COUNT", 2)
    report = run_experiment("tune", {"batch_sizes": [32], "epochs": [1], "learning_rates": [1e-7, 0.01]})
    assert len(report["trials"]) == 2
    assert report["best"] == {"batch_size": 32, "epochs": 1, "learning_rate": 0.01}


def test_calls_that_finished_before_a_failure_are_checkpointed(tmp_path):
    arguments = []

    def compute_inverse(number):
        arguments.append(number)
        return 1 / number

    with pytest.raises(ZeroDivisionError):
        CheckpointCache(tmp_path).run_parallel("trials", {n: partial(compute_inverse, n) for n in (1, 2, 0)})
    assert CheckpointCache(tmp_path).run_parallel(
        "trials", {n: partial(compute_inverse, n) for n in (4, 2, 1)}
    ) == {
        4: 0.25,
        2: 0.5,
        1: 1,
    }
    assert arguments == [1, 2, 0, 4]
