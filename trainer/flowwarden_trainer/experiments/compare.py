"""Compare each learner under each balancing method, on the same held-out test rows."""

from functools import partial
from itertools import product

from flowwarden_trainer.balancing.oversampling import collect_synthetic_rows, oversample_minorities
from flowwarden_trainer.checkpoints import CheckpointCache
from flowwarden_trainer.data.dataset import load_dataset
from flowwarden_trainer.data.sources import InputFiles
from flowwarden_trainer.experiments.learners import (
    METRICS,
    VALIDATION_METRIC,
    score_hybrid,
    score_trees,
    summarize_runs,
    train_shared_vae,
)
from flowwarden_trainer.reports.experiment_results import ExperimentResults, ResultTable, format_mean_and_std
from flowwarden_trainer.reports.metrics import EvaluationResults
from flowwarden_trainer.settings import BalancingMethod, Learner, Settings


def run_experiment(files: InputFiles, settings: Settings, cache: CheckpointCache) -> ExperimentResults:
    seeds = range(settings.seed, settings.seed + settings.experiments.seed_count)
    by_seed = [_compare_with_seed(files, settings, seed, cache) for seed in seeds]
    results: list[EvaluationResults] = []
    for learner, method in by_seed[0]:
        runs = [runs[learner, method] for runs in by_seed]
        results.append({"learner": learner, "balancing": method, **summarize_runs(runs), "runs": runs})
    class_names = list(results[0]["class_recall"])
    metrics = METRICS | {VALIDATION_METRIC: "Macro-F1, validation"}
    overall_table = ResultTable(
        "Learners and balancing",
        f"Mean and standard deviation over {len(seeds)} seeds. Each seed has its own split, "
        "whose test rows all learners share. The hybrid is quantized. "
        "Select by the validation score, in the last column.",
        ("Learner", "Balancing", *metrics.values()),
        [
            (
                result["learner"],
                result["balancing"],
                *(format_mean_and_std(result[metric]) for metric in metrics),
            )
            for result in results
        ],
    )
    recall_tables = [
        ResultTable(
            f"Recall of each class: {learner}",
            "The fraction of a class's test rows that are classified correctly, averaged over the seeds.",
            ("Class", *(result["balancing"] for result in results if result["learner"] == learner)),
            [
                (name, *(result["class_recall"][name] for result in results if result["learner"] == learner))
                for name in class_names
            ],
        )
        for learner in dict.fromkeys(settings.experiments.learners)
    ]
    return ExperimentResults({"results": results}, [overall_table, *recall_tables])


def _compare_with_seed(
    files: InputFiles, settings: Settings, seed: int, cache: CheckpointCache
) -> dict[tuple[Learner, BalancingMethod], EvaluationResults]:
    experiment_settings = settings.experiments
    split = load_dataset(files, settings.data, seed).split()
    synthetic = oversample_minorities(split, experiment_settings.methods, settings.balance, seed, cache)
    synthetic_rows = {
        method: collect_synthetic_rows(split, synthetic, method, settings.balance, seed)
        for method in experiment_settings.methods
    }
    vae = (
        cache.run_stage("VAE", train_shared_vae, split, settings.network, seed)
        if "hybrid" in experiment_settings.learners
        else None
    )
    calls = {
        (learner, method): partial(
            score_hybrid, split, synthetic_rows[method], method, settings.network, seed, vae
        )
        if learner == "hybrid"
        else partial(
            score_trees, split, synthetic_rows[method], method, learner, experiment_settings.tree_count, seed
        )
        for learner, method in product(experiment_settings.learners, experiment_settings.methods)
    }
    return cache.run_parallel(f"learners, seed {seed}", calls)
