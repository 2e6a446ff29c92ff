"""The anomaly score of a connection: its distance to the nearest exemplar of its own device."""

import numpy as np

from flowwarden.models.connection_features import CONNECTION_FEATURES, unpack_inputs
from flowwarden.models.encoder import Encoder
from flowwarden.models.shapley import compute_shapley_values
from flowwarden.schema.arrays import PackedInputs, Values
from flowwarden.schema.findings import Explanation, FeatureContribution

MAX_DISTANCE = 100.0
"""The score if the device has no exemplars."""
_BACKGROUND_COUNT = 16
_SHAPLEY_ROUNDS = 4
_MAX_CONTRIBUTIONS = 5


def compute_distance(encoder: Encoder, exemplars: PackedInputs, inputs: PackedInputs) -> float:
    """The exemplars are encoded each time, so a baseline needs no change when the model does."""
    if not len(exemplars):
        return MAX_DISTANCE
    latents = encoder.encode(np.concatenate([inputs[None], exemplars]))
    return float(np.sqrt(np.square(latents[1:] - latents[0]).sum(axis=1).min()))


def explain_distance(encoder: Encoder, exemplars: PackedInputs, inputs: PackedInputs) -> Explanation:
    """Attribute the distance to the inputs. Exemplars are the background, so the baseline score is 0."""
    latents = encoder.encode(exemplars)

    def compute_scores(rows: Values) -> Values:
        points = encoder.encode(rows[:, 0].astype(np.uint8))
        return np.array(
            [np.sqrt(np.square(latents - point).sum(axis=1).min()) for point in points], np.float32
        )

    # The nearest exemplars show what the device would have done instead.
    nearest = np.square(latents - encoder.encode(inputs[None])).sum(axis=1).argsort(kind="stable")
    background = exemplars[nearest[:_BACKGROUND_COUNT]]
    score, baseline, contributions = compute_shapley_values(
        compute_scores,
        inputs[None].astype(np.float32),
        background[:, None].astype(np.float32),
        _SHAPLEY_ROUNDS,
    )
    values, usual_values = (
        unpack_inputs(inputs),
        unpack_inputs(np.sort(background, axis=0)[len(background) // 2]),
    )
    features = list(CONNECTION_FEATURES.items())
    largest = np.argsort(-np.abs(contributions), kind="stable")[:_MAX_CONTRIBUTIONS]
    return Explanation(
        explained_output="anomaly",
        score=round(score, 4),
        baseline=round(baseline, 4),
        contributions=[
            FeatureContribution(
                feature=features[index][0],
                description=features[index][1].description,
                unit=features[index][1].unit,
                value=float(f"{values[index]:.2g}"),
                benign_median=float(f"{usual_values[index]:.2g}"),
                shapley_value=round(float(contributions[index]), 4),
            )
            for index in largest
        ],
        remainder=round(float(contributions.sum() - contributions[largest].sum()), 4),
    )
