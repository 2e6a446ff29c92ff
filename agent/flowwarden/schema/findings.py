"""The output of the detectors."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

from msgspec import Struct

from flowwarden.common.addresses import IPAddress, join_address
from flowwarden.schema.families import Severity
from flowwarden.schema.signatures import Signature


class Endpoints(NamedTuple):
    source: IPAddress
    destination: IPAddress
    source_port: int
    """For ICMP, the type times 256, plus the code."""
    destination_port: int
    protocol: int

    @classmethod
    def from_key(cls, key: Any) -> Self:
        """Convert a `FlowKey`, given as a NumPy record or as the dictionary that Cython makes of it."""
        source, destination = (
            join_address(int(key[name]["high"]), int(key[name]["low"])) for name in ("source", "destination")
        )
        return cls(
            source, destination, int(key["source_port"]), int(key["destination_port"]), int(key["protocol"])
        )


class FeatureContribution(Struct, frozen=True, kw_only=True):
    feature: str
    description: str
    unit: str
    value: float
    benign_median: float
    shapley_value: float


class Explanation(Struct, frozen=True, kw_only=True):
    """The Shapley values of `contributions`, plus `remainder`, add up to `score - baseline`."""

    explained_output: str
    score: float
    baseline: float
    contributions: list[FeatureContribution]
    remainder: float


class ModelEvidence(Struct, frozen=True, kw_only=True):
    """The prediction that raised a finding."""

    model_label: str
    verdict: str
    is_weak: bool
    confidence: float | None
    anomaly_score: float
    anomaly_threshold: float
    explain: Callable[[], Explanation]
    """Takes milliseconds, so it is called only for the finding that opens an incident."""


class Evidence(NamedTuple):
    """A measured value that supports a finding."""

    description: str
    value: float
    unit: str = ""


class Finding(Struct, frozen=True, kw_only=True):
    """A detector's threshold is exceeded. The totals cover the events since its previous finding."""

    signature: Signature
    endpoints: Endpoints
    first_seen_us: int
    last_seen_us: int
    event_count: int
    packet_count: int
    payload_bytes: int
    """This and `packet_count` are from source to destination."""
    reply_packet_count: int = 0
    reply_bytes: int = 0
    new_source_count: int = 0
    """Set by detectors that count distributed sources."""
    sampled_addresses: tuple[IPAddress, ...] = ()
    """Some of the events' sources if the signature `is_multi_source`, and otherwise their destinations."""
    model_evidence: ModelEvidence | None = None
    evidence: tuple[Evidence, ...] = ()
    summary: str | None = None
    """One sentence for the owner. It may hold names from the wire."""
    source_mac: int = 0
    """The link-layer attacker, whose IP address may be forged."""
    domain: str | None = None
    """By default, an alert has the domain that DNS gave for its peer."""
    severity: Severity | None = None
    """Overrides the signature's. A later finding can make its incident more severe."""
    group_key: str | None = None
    """Identifies the incident within its signature, instead of the addresses and the service."""
