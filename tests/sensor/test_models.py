from dataclasses import replace

import numpy as np
import pytest

from flowwarden.models.explanation import Prediction
from flowwarden.models.hybrid import Verdict, apply_hybrid_rule
from sensor_runner import load_default_bundle

for_each_model = pytest.mark.parametrize("name", ["flow", "conversation"])


def get_model_and_rows(name):
    bundle = load_default_bundle()
    return bundle.models[name], np.array(bundle.vectors[name].values, np.float32)


@pytest.mark.parametrize(
    ("is_attack", "is_confident", "is_anomalous", "expected_verdict"),
    [
        (True, True, True, Verdict.ATTACK),
        (True, True, False, Verdict.ATTACK),
        (True, False, True, Verdict.REINFORCED),
        (True, False, False, Verdict.WEAK),
        (False, False, True, Verdict.ESCALATED),
        (False, False, False, Verdict.BENIGN),
        (False, True, True, Verdict.BENIGN),
        (False, True, False, Verdict.BENIGN),
    ],
)
def test_the_hybrid_rule(is_attack, is_confident, is_anomalous, expected_verdict):
    assert apply_hybrid_rule(*np.array([[is_attack], [is_confident], [is_anomalous]])) == [expected_verdict]


@for_each_model
def test_a_row_scores_the_same_alone_in_a_batch_and_again(name):
    model, rows = get_model_and_rows(name)
    order = np.random.default_rng(0).integers(len(rows), size=700)
    single_row_scores = np.array([np.concatenate(model.score_rows(row[None])) for row in rows])
    for _ in range(2):
        assert np.array_equal(np.stack(model.score_rows(rows[order]), axis=1), single_row_scores[order])


@for_each_model
@pytest.mark.parametrize("value", [0, -1, 1e30])
def test_scores_stay_finite(name, value):
    model, rows = get_model_and_rows(name)
    assert np.isfinite(model.score_rows(np.full_like(rows, value))).all()


@for_each_model
def test_contributions_add_up_to_the_score_minus_its_baseline(name):
    model, rows = get_model_and_rows(name)
    scores, background = model.score_rows(rows), np.array(model.baselines.background, "f4")
    for row in (0, len(rows) - 1):
        prediction = Prediction.from_scores(model, rows, scores, row)
        explanation, class_index = prediction.build_explanation(), prediction.class_index
        baseline = (
            model.predict_probabilities(background)[:, class_index]
            if class_index
            else model.compute_anomaly(background)
        ).mean()
        total = sum(item.shapley_value for item in explanation.contributions) + explanation.remainder
        assert total == pytest.approx(
            (prediction.confidence if class_index else prediction.anomaly_score) - baseline, abs=1e-4
        )


def test_the_flow_model_scores_the_same_without_its_cache():
    model, rows = get_model_and_rows("flow")
    rng = np.random.default_rng(0)
    rows = rng.choice(rows, 4000) * rng.choice(np.array([1] * 50 + [0, 3, 1e9], "f4"), (4000, 1, 28))
    assert np.array_equal(model.score_rows(rows), replace(model, use_cache=False).score_rows(rows))
