"""Score flow records with the flow model."""

import numpy as np

from flowwarden.flows.cic_features import create_column_getter
from flowwarden.models.hybrid import HybridModel, Scores
from flowwarden.models.preprocessing import compute_flow_inputs, is_scorable
from flowwarden.schema.arrays import Column, Records, Values


def score_flows(
    model: HybridModel, flows: Records, mask: Column | bool = True
) -> tuple[Column, Values, Scores]:
    """Return the indexes of the scorable flows that `mask` selects, with their inputs and scores."""
    get_column = create_column_getter(flows)
    indexes = np.flatnonzero(is_scorable(get_column) & mask)
    values = compute_flow_inputs(get_column, model.spec.inputs, model.spec.normalize_lengths)
    values = values.T.take(indexes, axis=2).T
    return indexes, values, model.score_rows(values)
