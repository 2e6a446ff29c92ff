"""Compare Random Forest, XGBoost and the hybrid model under each balancing method, over several seeds."""

from functools import partial

from flowwarden_trainer.cli import experiment

add_arguments = partial(experiment.add_experiment_arguments, name="compare")
run = experiment.run
