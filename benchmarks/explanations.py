"""Time the sensor's explanations, and with --compare correlate them with the `shap` library's values.

The rows are the flows and connection sequences of the demo's lab runs, on which no model was trained.
"""

import argparse
import os
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np

from flowwarden.bundles.loader import load_bundle
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.detectors.classifier.connection_history import ConnectionHistory, select_first_records
from flowwarden.models.explanation import Prediction
from flowwarden.models.flow_scoring import score_flows
from flowwarden.models.sequence_features import compute_sequence_inputs
from flowwarden.pipeline.batch_reader import read_batches

LAB_RUNS = Path(__file__).parents[1] / "recordings/demo/lab-runs.pcap.gz"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--compare", action="store_true", help="needs the trainer")
args = parser.parse_args()

models, (batch,) = load_bundle(DEFAULT_BUNDLE).models, read_batches(LAB_RUNS)
rows = {
    "flow": score_flows(models["flow"], batch.flows)[1],
    "conversation": compute_sequence_inputs(
        ConnectionHistory(64).add_records(select_first_records(batch.connection_records))[1],
        models["conversation"].spec.inputs,
    ),
}
for name, model in models.items():
    scores = model.score_rows(rows[name])
    attack_indices = np.flatnonzero(scores.class_index)
    attack_indices = attack_indices[:: max(len(attack_indices) // 20, 1)]
    start = time.process_time()
    actual = [
        Prediction.from_scores(model, rows[name], scores, index).compute_attribution().contributions
        for index in attack_indices
    ]
    print(f"one explanation, {name} model: {(time.process_time() - start) / len(actual) * 1000:.1f} ms")
    if args.compare:
        from flowwarden_trainer.export.baselines import compute_shap_values

        background = np.array(model.baselines.background, "f4")
        expected = compute_shap_values(
            model.predict_probabilities, rows[name][attack_indices], background, samples_per_input=256
        )
        expected = expected[np.arange(len(attack_indices)), :, scores.class_index[attack_indices]]
        correlations = [np.corrcoef(pair)[0, 1] for pair in zip(actual, expected, strict=True)]
        print(
            f"  correlation with shap on {len(correlations)} rows: "
            f"mean {np.mean(correlations):.3f}, minimum {min(correlations):.3f}"
        )
