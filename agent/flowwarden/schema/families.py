"""Attack families and severities. Both are public: alerts, settings and bundles hold them."""

from enum import IntEnum
from typing import Literal

ModelFamily = Literal[
    "scan", "flood", "slow-dos", "brute-force", "web-attack", "botnet", "infiltration", "unknown"
]
"""The families that a classifier can learn."""
Family = Literal[ModelFamily, "spoofing", "tunnel", "beacon", "exfiltration", "inventory"]

CATEGORIES: dict[Family, str] = {
    "scan": "Detection of a Network Scan",
    "flood": "Attempted Denial of Service",
    "slow-dos": "Attempted Denial of Service",
    "brute-force": "Attempted User Privilege Gain",
    "web-attack": "Web Application Attack",
    "botnet": "Malware Command and Control Activity Detected",
    "infiltration": "Potentially Bad Traffic",
    "unknown": "Potentially Bad Traffic",
    "spoofing": "Potentially Bad Traffic",
    "tunnel": "Detection of a non-standard protocol or event",
    "beacon": "Malware Command and Control Activity Detected",
    "exfiltration": "Large Scale Information Leak",
    "inventory": "Misc activity",
}
"""Each family's description in Suricata's `classification.config`."""


class Severity(IntEnum):
    """As in Suricata, a lower number is more severe."""

    HIGH = 1
    MEDIUM = 2
    LOW = 3
    INFO = 4


SEVERITY_NAMES = {
    Severity.HIGH: "high",
    Severity.MEDIUM: "medium",
    Severity.LOW: "low",
    Severity.INFO: "info",
}
