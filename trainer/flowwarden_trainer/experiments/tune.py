"""Random search over batch size, epochs and learning rate. The test rows are not used."""

import random
from functools import partial
from itertools import product

from msgspec.structs import replace

from flowwarden_trainer.balancing.oversampling import collect_synthetic_rows, oversample_minorities
from flowwarden_trainer.checkpoints import CheckpointCache
from flowwarden_trainer.data.dataset import load_dataset
from flowwarden_trainer.data.sources import InputFiles
from flowwarden_trainer.experiments.learners import METRICS, score_hybrid, summarize_runs, train_shared_vae
from flowwarden_trainer.reports.experiment_results import ExperimentResults, ResultTable, format_mean_and_std
from flowwarden_trainer.reports.metrics import EvaluationResults
from flowwarden_trainer.settings import Settings

FOLD_COUNT = 3
_HYPERPARAMETERS = ("batch_size", "epochs", "learning_rate")


def run_experiment(files: InputFiles, settings: Settings, cache: CheckpointCache) -> ExperimentResults:
    search_space, seed, method = settings.experiments, settings.seed, settings.balance.method
    grid = sorted(
        set(
            product(
                search_space.batch_sizes,
                search_space.epochs,
                search_space.learning_rates,
            )
        )
    )
    # The whole grid is shuffled once, so that raising `trials` reuses the finished ones.
    random.Random(seed).shuffle(grid)
    trials = [dict(zip(_HYPERPARAMETERS, point, strict=True)) for point in grid[: search_space.trial_count]]

    dataset = load_dataset(files, settings.data, seed)
    splits = [dataset.split_fold(fold, FOLD_COUNT, exclude_test_rows=True) for fold in range(FOLD_COUNT)]
    balance = settings.balance
    synthetic_rows = [
        collect_synthetic_rows(
            split, oversample_minorities(split, [method], balance, seed, cache), method, balance, seed
        )
        for split in splits
    ]
    vaes = cache.run_parallel(
        "VAE",
        {fold: partial(train_shared_vae, splits[fold], settings.network, seed) for fold in range(FOLD_COUNT)},
    )
    calls = {
        (trial_index, fold): partial(
            score_hybrid,
            splits[fold],
            synthetic_rows[fold],
            method,
            replace(settings.network, **trial),
            seed,
            vaes[fold],
        )
        for trial_index, trial in enumerate(trials)
        for fold in range(FOLD_COUNT)
    }
    runs = cache.run_parallel("trials", calls)
    results: list[EvaluationResults] = [
        {"network": trial, **summarize_runs([runs[trial_index, fold] for fold in range(FOLD_COUNT)])}
        for trial_index, trial in enumerate(trials)
    ]
    results.sort(key=lambda result: -result["macro_f1"]["mean"])
    table = ResultTable(
        "Trials, best first",
        f"Mean and standard deviation over {FOLD_COUNT} folds of the training and validation rows, "
        "ranked by macro-F1. Put the best values under `network` in a settings file.",
        (*_HYPERPARAMETERS, *METRICS.values()),
        [
            (
                *map(str, result["network"].values()),
                *(format_mean_and_std(result[metric]) for metric in METRICS),
            )
            for result in results
        ],
    )
    return ExperimentResults({"best": results[0]["network"], "trials": results}, [table])
