"""Detect which flow meter wrote a table. Meters end flows differently, so their rows cannot be mixed."""

from collections.abc import Sequence

import numpy as np

from flowwarden.common.errors import FlowwardenError
from flowwarden.flows.cic_features import FEATURE_SCHEMA
from flowwarden.schema.arrays import ColumnGetter
from flowwarden_trainer.data.rows import FLAG_COLUMNS, Source

CICFLOWMETER_4, CICFLOWMETER_CORRECTED, CICFLOWMETER_PYPI = (
    "cicflowmeter-4",
    "cicflowmeter-corrected",
    "cicflowmeter-pypi",
)
_MAX_VIOLATION_RATE = 0.02
"""The fraction of corrupt rows that may violate the invariants of CICFlowMeter 3.0."""


def detect_feature_schema(header: Sequence[str], columns: ColumnGetter) -> str:
    names = {" ".join(name.lower().replace("_", " ").split()) for name in header}
    is_snake_case = any(name.strip() == "flow_duration" for name in header)
    if names & {"fwd rst flags", "icmp code", "total tcp flow time", "total connection flow time"}:
        return CICFLOWMETER_CORRECTED
    if "total fwd packet" in names:
        return CICFLOWMETER_4
    # The PyPI package counts headers into a packet's length, so none of its packets is empty.
    includes_headers = (columns("Pkt Len Min") >= 40).all() and (columns("Protocol") == 6).any()
    if is_snake_case and ("cwr flag count" in names or includes_headers):
        return CICFLOWMETER_PYPI
    violates_invariants = np.logical_or.reduce(
        [
            *(columns(flag) > 1 for flag in FLAG_COLUMNS),
            columns("Bwd PSH Flags") > 0,
            columns("Bwd Pkts/b Avg") > 0,
            np.abs(columns("Subflow Fwd Pkts") - columns("Tot Fwd Pkts")) > 0,
        ]
    )
    if violates_invariants.mean() <= _MAX_VIOLATION_RATE:
        return FEATURE_SCHEMA
    return CICFLOWMETER_PYPI if is_snake_case else CICFLOWMETER_4


def get_common_feature_schema(sources: Sequence[Source]) -> str:
    first = sources[0]
    for source in sources:
        if source.feature_schema != first.feature_schema:
            raise FlowwardenError(
                f"{first.name} has the feature schema {first.feature_schema}, "
                f"but {source.name} has {source.feature_schema}.\n"
                "Rows from different meters cannot be mixed; use each on its own."
            )
    return first.feature_schema
