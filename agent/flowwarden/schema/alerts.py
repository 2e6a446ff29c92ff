"""An alert, in the structure of a Suricata EVE record. docs/alerts.md describes the fields."""

from msgspec import Struct, field

from flowwarden.schema.families import Severity


class Measurement(float):
    """A number that may be fractional. `outputs.eve` encodes it as a decimal string."""


class _EveObject(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Reason(_EveObject, frozen=True, kw_only=True):
    """A count or, with the optional fields, a model input."""

    feature: str | None = None
    description: str = field(name="name")
    value: Measurement
    unit: str
    benign_median: Measurement | None = field(default=None, name="usual")
    contribution: Measurement | None = None


class IncidentCounts(_EveObject, frozen=True, kw_only=True):
    event_count: int = field(name="events")
    source_count: int = field(name="sources")
    destination_count: int | None = field(default=None, name="targets")


class AlertContext(_EveObject, frozen=True, kw_only=True):
    update_index: int = field(name="update")
    direction: str
    first_seen: str
    last_seen: str
    summary: str | None = None
    device: str | None = None
    """The display name of the local device: the source if that is one, and otherwise the destination."""
    device_id: str | None = None
    device_role: str | None = None
    """Whether the device is the `source` or the `target`."""
    target_device: str | None = None
    """This and its id are set if `device` is the source, and the destination is another local device."""
    target_device_id: str | None = None
    domain: str | None = None
    counts: IncidentCounts
    sources: tuple[str, ...] = ()
    destinations: tuple[str, ...] = field(default=(), name="targets")
    bundle_version: str = field(name="bundle")
    detector: str
    verdict: str
    confidence: Measurement | None
    anomaly_score: Measurement | None = field(name="anomaly")
    anomaly_threshold: Measurement | None = None
    explained_output: str | None = field(default=None, name="explained")
    score: Measurement | None = None
    baseline: Measurement | None = None
    reasons: list[Reason]
    other_contributions: Measurement | None = None


class AlertMetadata(_EveObject, frozen=True, kw_only=True):
    family: tuple[str]
    direction: tuple[str]


class AlertDetails(_EveObject, frozen=True, kw_only=True):
    action: str
    generator_id: int = field(name="gid")
    signature_id: int
    revision: int = field(name="rev")
    signature: str
    category: str
    severity: Severity
    metadata: AlertMetadata
    context: AlertContext


class FlowTotals(_EveObject, frozen=True, kw_only=True):
    start: str
    packets_to_server: int = field(name="pkts_toserver")
    bytes_to_server: int = field(name="bytes_toserver")
    packets_to_client: int | None = field(default=None, name="pkts_toclient")
    bytes_to_client: int | None = field(default=None, name="bytes_toclient")


class LinkAddresses(_EveObject, frozen=True, kw_only=True):
    source_mac: str = field(name="src_mac")


class Alert(_EveObject, frozen=True, kw_only=True):
    timestamp: str
    incident_id: int = field(name="flow_id")
    event_type: str
    host: str | None = None
    interface: str | None = field(default=None, name="in_iface")
    source: str = field(name="src_ip")
    destination: str = field(name="dest_ip")
    source_port: int | None = field(default=None, name="src_port")
    destination_port: int | None = field(default=None, name="dest_port")
    icmp_type: int | None = None
    icmp_code: int | None = None
    protocol: str = field(name="proto")
    community_id: str | None = None
    link: LinkAddresses | None = field(default=None, name="ether")
    details: AlertDetails = field(name="alert")
    flow: FlowTotals

    @property
    def family(self) -> str:
        return self.details.metadata.family[0]

    @property
    def severity(self) -> Severity:
        return self.details.severity

    @property
    def context(self) -> AlertContext:
        return self.details.context
