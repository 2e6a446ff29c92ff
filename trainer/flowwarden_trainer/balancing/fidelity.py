"""Measure the fidelity of synthetic rows against held-out real rows."""

import numpy as np
from scipy.linalg import qr
from scipy.stats import ks_2samp
from sklearn.decomposition import PCA

from flowwarden.models.preprocessing import signed_log
from flowwarden.schema.arrays import Values
from flowwarden_trainer.balancing.constraints import is_valid_flow
from flowwarden_trainer.balancing.oversampling import SyntheticData
from flowwarden_trainer.data.dataset import Split
from flowwarden_trainer.data.rows import LabelledRows
from flowwarden_trainer.reports.metrics import EvaluationResults
from flowwarden_trainer.samples import sample_indices

_MAX_COMPARED_ROWS, _MAX_PLOTTED_ROWS, _HISTOGRAM_COUNT, _BIN_COUNT = 2000, 150, 3, 24


def measure_fidelity(split: Split, synthetic: SyntheticData) -> dict[str, EvaluationResults]:
    """Each distance is also computed for the real training rows, as a baseline of sampling noise."""

    def to_log_features(table: Values) -> Values:
        return signed_log(
            split.schema.to_samples(LabelledRows(table, np.zeros(len(table), np.intp))).values[:, 0]
        )

    fidelity = {}
    for label in sorted({label for by_label in synthetic.by_stage.values() for label in by_label}):
        train = to_log_features(split.train.table[split.train.labels == label])
        held_out = to_log_features(
            np.vstack([part.table[part.labels == label] for part in (split.validation, split.test)])
        )
        row_sets, statistics = (
            {"held-out": held_out},
            {"training rows": _compute_distances(train, held_out, split.schema.inputs)},
        )
        for stage, by_label in synthetic.by_stage.items():
            if generated := by_label.get(label):
                row_sets[stage] = rows = to_log_features(generated.table)
                statistics[stage] = {
                    "treatment": generated.method,
                    "rows": len(rows),
                    "rejected": generated.rejection_rate,
                    # Repeated rows are real rows, which keep any errors of their files.
                    "impossible": None
                    if generated.method == "repeated"
                    else int(np.sum(~is_valid_flow(generated.table))),
                    "copies": _compute_copy_rate(rows, train),
                    **_compute_distances(rows, held_out, split.schema.inputs),
                }
        statistics["training rows"]["rows"] = len(train)
        plotted = {
            name: rows[sample_indices(len(rows), _MAX_COMPARED_ROWS)]
            for name, rows in row_sets.items()
            if len(rows)
        }
        plot_data = (
            _compute_plot_data(plotted, train, split.schema.inputs) if np.ptp(train, axis=0).any() else {}
        )
        fidelity[split.schema.classes[label]] = {"kinds": statistics, **plot_data}
    return fidelity


def _compute_copy_rate(rows: Values, train: Values) -> float:
    train_rows = {row.tobytes() for row in train.round(4)}
    return sum(row.tobytes() in train_rows for row in rows.round(4)) / max(len(rows), 1)


def _compute_distances(rows: Values, real: Values, inputs: tuple[str, ...]) -> EvaluationResults:
    if min(len(rows), len(real)) < 2:
        return {}
    # Rounding keeps the last bit of a float32 from counting as a different value.
    rows, real = (table[sample_indices(len(table), _MAX_COMPARED_ROWS)].round(4) for table in (rows, real))
    with np.errstate(all="ignore"):
        distances = ks_2samp(rows, real, method="asymp").statistic
    varies_in_either = np.ptp(np.vstack([rows, real]), axis=0) > 0
    varies_in_both = (np.ptp(rows, axis=0) > 0) & (np.ptp(real, axis=0) > 0)
    correlation_errors = (
        np.abs(np.corrcoef(rows[:, varies_in_both].T) - np.corrcoef(real[:, varies_in_both].T))
        if varies_in_both.sum() > 1
        else None
    )
    return {
        "mean_distance": float(distances[varies_in_either].mean()) if varies_in_either.any() else 0.0,
        "furthest_feature": inputs[distances.argmax()],
        "correlation_gap": None
        if correlation_errors is None
        else float(correlation_errors[np.triu_indices(len(correlation_errors), 1)].mean()),
        "distances": {
            name: round(float(distance), 3) for name, distance in zip(inputs, distances, strict=True)
        },
    }


def _compute_plot_data(
    row_sets: dict[str, Values], train: Values, inputs: tuple[str, ...]
) -> EvaluationResults:
    pooled = np.vstack(list(row_sets.values()) or [train])
    projection = PCA(min(2, len(inputs)), random_state=0).fit(train.astype(float))
    densities = {}
    for column in _select_informative_features(train):
        edges = np.histogram_bin_edges(pooled[:, column].astype(float), _BIN_COUNT)
        frequencies = {
            name: np.histogram(rows[:, column], edges)[0] / len(rows) for name, rows in row_sets.items()
        }
        densities[inputs[column]] = {
            "edges": edges.round(3).tolist(),
            "shares": {name: frequency.round(3).tolist() for name, frequency in frequencies.items()},
        }
    overlay = {
        name: projection.transform(rows[sample_indices(len(rows), _MAX_PLOTTED_ROWS)].astype(float))
        .round(2)
        .tolist()
        for name, rows in row_sets.items()
    }
    return {"pca": overlay, "densities": densities}


def _select_informative_features(rows: Values) -> list[int]:
    """Return the features with the highest residual variance, by QR decomposition with pivoting."""
    order = qr(rows - rows.mean(axis=0), mode="r", pivoting=True)[1]
    return list(order[:_HISTOGRAM_COUNT])
