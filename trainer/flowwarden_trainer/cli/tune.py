"""Random search over batch size, epochs and learning rate, with three-fold cross-validation."""

from functools import partial

from flowwarden_trainer.cli import experiment

add_arguments = partial(experiment.add_experiment_arguments, name="tune")
run = experiment.run
