"""Stratified k-fold cross-validation of the hybrid model, with balancing inside each fold."""

from functools import partial

from scipy.stats import shapiro

from flowwarden_trainer.balancing.oversampling import collect_synthetic_rows, oversample_minorities
from flowwarden_trainer.checkpoints import CheckpointCache
from flowwarden_trainer.data.dataset import Dataset, load_dataset
from flowwarden_trainer.data.sources import InputFiles
from flowwarden_trainer.experiments.learners import METRICS, score_hybrid, summarize_runs
from flowwarden_trainer.reports.experiment_results import ExperimentResults, ResultTable
from flowwarden_trainer.reports.metrics import EvaluationResults
from flowwarden_trainer.settings import Settings


def run_experiment(files: InputFiles, settings: Settings, cache: CheckpointCache) -> ExperimentResults:
    dataset, fold_count = load_dataset(files, settings.data, settings.seed), settings.experiments.fold_count
    calls = {fold: partial(score_fold, dataset, fold, settings) for fold in range(fold_count)}
    folds = list(cache.run_parallel("folds", calls).values())
    summary = summarize_runs(folds)
    for metric in METRICS:
        summary[metric] |= _test_normality([fold[metric] for fold in folds])
    tables = [
        ResultTable(
            f"Over {fold_count} folds",
            "A Shapiro-Wilk p above 0.05 gives no reason to doubt that the folds' metrics are normally "
            "distributed. The test needs three folds that are not all equal.",
            ("Metric", "Mean", "Standard deviation", "Shapiro-Wilk W", "p"),
            [(name, *summary[metric].values()) for metric, name in METRICS.items()],
        ),
        ResultTable(
            "Each fold",
            "Imputation, scaling and balancing are fitted on the fold's own training rows.",
            ("Fold", "Test rows", *METRICS.values()),
            [(number, fold["rows"], *map(fold.get, METRICS)) for number, fold in enumerate(folds, 1)],
        ),
    ]
    return ExperimentResults({"summary": summary, "folds": folds}, tables)


def score_fold(dataset: Dataset, fold_index: int, settings: Settings) -> EvaluationResults:
    split, method = dataset.split_fold(fold_index, settings.experiments.fold_count), settings.balance.method
    synthetic = oversample_minorities(split, [method], settings.balance, settings.seed, CheckpointCache())
    synthetic_rows = collect_synthetic_rows(split, synthetic, method, settings.balance, settings.seed)
    return score_hybrid(split, synthetic_rows, method, settings.network, settings.seed, None)


def _test_normality(values: list[float]) -> dict[str, float | None]:
    if len(values) < 3 or len(set(values)) == 1:
        return {"shapiro_w": None, "shapiro_p": None}
    statistic, p_value = shapiro(values)
    return {"shapiro_w": float(statistic), "shapiro_p": float(p_value)}
