"""Cross-validate the hybrid model on stratified folds, with balancing inside each fold."""

from functools import partial

from flowwarden_trainer.cli import experiment

add_arguments = partial(experiment.add_experiment_arguments, name="crossval")
run = experiment.run
