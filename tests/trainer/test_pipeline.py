"""The whole pipeline on a small generated table, interrupted once and resumed."""

import base64
import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import yaml

from flowwarden.bundles.loader import load_bundle
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden_trainer.export.bundle import write_bundle
from flowwarden_trainer.reports.html_report import render_training_report
from trainer.synthetic_rows import generate_flows

INJECTION_LABEL = "=<script>$x_{$</script>"
ROW_INDEX = pl.int_range(pl.len())
TABLE = generate_flows({"Benign": 600, "Bot": 200, INJECTION_LABEL: 60, "Heartbleed": 1}).with_columns(
    pl.when(ROW_INDEX % 50 > 0).then("Idle Std"),
    pl.when(ROW_INDEX % 51 > 0).then("Active Std").otherwise(np.inf),
    pl.when(ROW_INDEX % 52 > 0).then("Flow IAT Min").otherwise(-1),
)
ROWS_FILE = "<script>rows.csv"
SETTINGS = {
    "data": {"labels": {INJECTION_LABEL: "scan"}},
    "balance": {"smote_rows": 200, "ctgan_rows": 20, "ctgan_classes": 2, "ctgan_steps": 3},
    "network": {"epochs": 2, "vae_epochs": 2, "batch_size": 32, "shap_rows": 2, "settling_steps": 32},
}


@pytest.fixture(scope="module")
def training_run(tmp_path_factory, run_trainer):
    directory = tmp_path_factory.mktemp("run")
    rows, config, bundle = directory / ROWS_FILE, directory / "small.yaml", directory / "bundle"
    TABLE.write_csv(rows)
    config.write_text(yaml.safe_dump(SETTINGS))
    command = ("train", rows, "-o", bundle, "--preset", "paper", "--config", config, "--jobs", 1)

    def raise_interrupt(graphs):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flowwarden_trainer.hybrid.quantize_graphs", raise_interrupt)
        interrupted_result = run_trainer(*command), bundle.exists()
    assert run_trainer(*command) == 0
    report = json.loads((bundle / "report.json").read_text())
    return SimpleNamespace(
        directory=directory, rows=rows, bundle=bundle, interrupted_result=interrupted_result, report=report
    )


def test_an_interrupted_run_leaves_no_bundle_and_resumes(training_run):
    assert training_run.interrupted_result == (130, False)
    assert "flow quantization" in training_run.report["seconds"]
    assert not {"SMOTE", "CTGAN", "flow classifier", "flow VAE"} & training_run.report["seconds"].keys()
    assert sorted(path.name for path in training_run.directory.iterdir()) == [
        ROWS_FILE,
        "bundle",
        "small.yaml",
    ]


def test_the_sensor_loads_the_bundle_and_it_is_accurate(training_run):
    bundle = load_bundle(training_run.bundle)
    bundle.check_vectors()
    model = bundle.models["flow"]
    assert model.spec.classes == ["Benign", INJECTION_LABEL, "Bot", "Heartbleed"]
    assert model.spec.families == ["scan", "botnet", "infiltration"]
    assert len(model.spec.inputs) == 79
    assert list(model.baselines.importance) == model.spec.classes
    assert bundle.manifest.metrics.recall > 0.95
    assert bundle.manifest.metrics.false_positive_rate < 0.02
    results = training_run.report["models"]["flow"]
    assert results["test"]["rows"] == 172, "a fifth of the real rows, and no synthetic one"
    assert results["test"]["vae_roc_auc"] > 0.9
    assert results["changed_by_quantizing"] < 0.01


def test_a_bundle_from_rows_alone_has_the_default_encoder(training_run):
    manifest, default_manifest = (
        load_bundle(path).manifest for path in (training_run.bundle, DEFAULT_BUNDLE)
    )
    assert manifest.format == 2
    assert manifest.files["encoder.tflite"] == default_manifest.files["encoder.tflite"]
    assert "default bundle's encoder" in (training_run.bundle / "report.html").read_text()


def test_a_row_scores_the_same_alone_in_a_batch_and_again(training_run):
    model = load_bundle(training_run.bundle).models["flow"]
    values = np.nan_to_num(TABLE.drop("Label").to_numpy(order="c"))[:, None, :]
    batch_scores = model.score_rows(values)
    for rows in ([0], [700], np.arange(len(values))[::-1], slice(None)):
        np.testing.assert_equal(
            tuple(model.score_rows(values[rows])), tuple(part[rows] for part in batch_scores)
        )


def test_the_report_is_self_contained_and_escapes_names(training_run):
    html = (training_run.bundle / "report.html").read_text()
    images = [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)', html)]
    assert len(images) == html.count("src=") >= 5
    assert all("<script" not in text for text in (html, *images))
    assert "&lt;script&gt;$x_{$" in html
    assert "&lt;script&gt;rows.csv" in html
    assert any("&lt;script&gt;$x_{$" in image for image in images)
    assert "<script>" not in (training_run.bundle / "README.md").read_text()


def test_predictions_keep_the_rows_and_their_order(training_run, run_trainer, tmp_path, capsys):
    pl.concat([TABLE, TABLE[:5]]).with_row_index("id").write_csv(tmp_path / "in.csv")
    options = ("--predictions", tmp_path / "out.csv", "--report", tmp_path)
    assert run_trainer("evaluate", training_run.bundle, tmp_path / "in.csv", *options) == 0
    predictions = pl.read_csv(tmp_path / "out.csv")
    assert predictions["id"].to_list() == list(range(len(TABLE) + 5))
    assert set(predictions["Label"]) == {"Benign", "Bot", "Heartbleed", f"'{INJECTION_LABEL}"}
    accuracy = json.loads((tmp_path / "report.json").read_text())["test"]["accuracy"]
    assert (predictions["predicted"] == predictions["Label"]).mean() == accuracy > 0.97
    assert f"accuracy {accuracy:.2%}" in capsys.readouterr().out


def test_no_cell_of_the_predictions_is_a_formula(training_run, run_trainer, tmp_path):
    formula_columns = {
        "=head": pl.lit("@SUM(A1)"),
        "kind": pl.lit("+cmd").cast(pl.Categorical),
        "gap": pl.lit("-1"),
    }
    TABLE[:9].with_columns(**formula_columns).write_parquet(tmp_path / "in.parquet")
    assert (
        run_trainer(
            "evaluate", training_run.bundle, tmp_path / "in.parquet", "--predictions", tmp_path / "o.csv"
        )
        == 0
    )
    predictions = pl.read_csv(tmp_path / "o.csv").row(0, named=True)
    assert (predictions["'=head"], predictions["kind"], predictions["gap"]) == ("'@SUM(A1)", "'+cmd", -1)


def test_the_report_shows_every_model(training_run):
    flow = training_run.report["models"]["flow"]
    html = render_training_report(training_run.report | {"models": {"flow": flow, "conversation": flow}})
    assert html.count("conversation model") == html.count("flow model") >= 4


def test_unlabelled_rows_get_predictions_but_no_metrics(training_run, run_trainer, tmp_path, capsys):
    TABLE.with_columns(Label=pl.lit("No Label")).write_csv(tmp_path / "in.csv")
    assert run_trainer("evaluate", training_run.bundle, tmp_path / "in.csv") == 1
    assert "unknown label 'No Label'" in capsys.readouterr().err
    assert (
        run_trainer(
            "evaluate", training_run.bundle, tmp_path / "in.csv", "--predictions", tmp_path / "in.csv"
        )
        == 1
    )
    assert (
        run_trainer(
            "evaluate", training_run.bundle, tmp_path / "in.csv", "--predictions", tmp_path / "out.csv"
        )
        == 0
    )
    assert len(pl.read_csv(tmp_path / "out.csv")["predicted"].drop_nulls()) == len(TABLE)


def test_a_directory_that_is_not_a_bundle_is_never_replaced(training_run, run_trainer, capsys):
    assert run_trainer("train", training_run.rows, "-o", training_run.directory) == 1
    assert "is not a bundle" in capsys.readouterr().err


def test_a_failed_write_keeps_the_old_bundle_and_a_successful_one_keeps_other_files(training_run, tmp_path):
    directory = shutil.copytree(training_run.bundle, tmp_path / "bundle")
    (directory / "notes.txt").write_text("mine")
    manifest = load_bundle(directory).manifest
    files = {name: (directory / name).read_bytes() for name in manifest.files}
    with pytest.raises(FlowwardenError, match="is corrupt"):
        write_bundle(directory, manifest, files | {"flow-vae.tflite": b"half"})
    assert load_bundle(directory).manifest == manifest
    manifest.version = "next"
    write_bundle(directory, manifest, files)
    assert load_bundle(directory).manifest.version == "next"
    assert (directory / "notes.txt").read_text() == "mine"
    assert list(tmp_path.iterdir()) == [directory]
