"""One signature for each family that a model can predict, and two for other forms of password guessing."""

from flowwarden.schema.families import Family, Severity
from flowwarden.schema.signatures import GroupBy, Signature

_ESCALATION_COUNT = 100
_BY_HOST_PAIR = GroupBy.SOURCE | GroupBy.DESTINATION


def _define_signature(
    id_offset: int, family: Family, title: str, severity: Severity, group_by: GroupBy
) -> Signature:
    return Signature(
        id_offset=id_offset,
        title=title,
        family=family,
        severity=severity,
        group_by=group_by,
        count_label="suspect verdicts",
        escalation_count=None if family == "unknown" else _ESCALATION_COUNT,
    )


FAMILY_SIGNATURES = (
    _define_signature(30, "scan", "Flows like a scan", Severity.LOW, GroupBy.SOURCE),
    _define_signature(31, "flood", "Flood of requests", Severity.MEDIUM, GroupBy.DESTINATION),
    _define_signature(32, "slow-dos", "Slow requests", Severity.MEDIUM, GroupBy.DESTINATION),
    _define_signature(33, "brute-force", "Password guessing", Severity.MEDIUM, _BY_HOST_PAIR),
    _define_signature(34, "web-attack", "Web scanning or attack", Severity.MEDIUM, _BY_HOST_PAIR),
    _define_signature(35, "botnet", "Botnet traffic", Severity.MEDIUM, _BY_HOST_PAIR),
    _define_signature(36, "infiltration", "Infiltration", Severity.MEDIUM, _BY_HOST_PAIR),
    _define_signature(37, "unknown", "Unusual traffic, for review", Severity.LOW, _BY_HOST_PAIR),
)
FAMILIES = [signature.family for signature in FAMILY_SIGNATURES]

STEADY_RETRIES = Signature(
    id_offset=40,
    title="Repeated failed logins: a stale password, or slow password guessing",
    family="brute-force",
    severity=Severity.LOW,
    group_by=_BY_HOST_PAIR,
    count_label="logins",
)
DISTRIBUTED_GUESSING = Signature(
    id_offset=41,
    title="Password guessing from many sources",
    family="brute-force",
    severity=Severity.MEDIUM,
    group_by=GroupBy.DESTINATION,
    count_label="failed logins",
    escalation_count=_ESCALATION_COUNT,
    is_multi_source=True,
)
PASSWORD_GUESSING = FAMILY_SIGNATURES[FAMILIES.index("brute-force")]
SIGNATURES = (*FAMILY_SIGNATURES, STEADY_RETRIES, DISTRIBUTED_GUESSING)
