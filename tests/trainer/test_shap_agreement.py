import numpy as np
import pytest

from flowwarden.models.explanation import Prediction
from flowwarden_trainer.export.baselines import compute_shap_values
from sensor_runner import load_default_bundle


@pytest.mark.parametrize("name", ["flow", "conversation"])
def test_the_sensors_contributions_agree_with_the_shap_library(name):
    bundle = load_default_bundle()
    model, rows = bundle.models[name], np.array(bundle.vectors[name].values, "f4")
    scores = model.score_rows(rows)
    attack_indices = np.flatnonzero(scores.class_index)[::6]
    actual = [
        Prediction.from_scores(model, rows, scores, row).compute_attribution().contributions
        for row in attack_indices
    ]
    background = np.array(model.baselines.background, "f4")
    expected = compute_shap_values(
        model.predict_probabilities, rows[attack_indices], background, samples_per_input=256
    )
    expected = expected[np.arange(len(attack_indices)), :, scores.class_index[attack_indices]]
    assert np.corrcoef(np.ravel(actual), expected.ravel())[0, 1] >= 0.9
