"""The public data sets' labels, and the attack group and family of each."""

import re
import unicodedata
from collections.abc import Mapping
from typing import NamedTuple, get_args

from flowwarden.common.errors import FlowwardenError
from flowwarden.schema.families import ModelFamily
from flowwarden_trainer.settings import DataSettings

BENIGN = "benign"
_BENIGN_GROUP = "Normal Traffic"

# Attack group (`data.classes: groups`), the sensor's family, and the labels that belong to both.
_TAXONOMY = (
    (_BENIGN_GROUP, BENIGN, "Benign, Normal, Normal Traffic"),
    ("Port Scanning", "scan", "PortScan, Port Scanning, Infiltration-Portscan, Infiltration-NMAP Portscan"),
    ("DDoS", "flood", "DDoS, DDoS-HOIC, DDoS-LOIC-HTTP, DDoS-LOIC-UDP, WebDDoS, Syn, TFTP, UDP, UDP-lag"),
    ("DDoS", "flood", "DNS, LDAP, MSSQL, NetBIOS, NTP, Portmap, SNMP, SSDP"),
    ("DoS", "flood", "DoS, DoS GoldenEye, DoS Hulk"),
    ("DoS", "slow-dos", "DoS Slowhttptest, DoS Slowloris"),
    ("Brute Force", "brute-force", "FTP-Patator, SSH-Patator, FTP-BruteForce, SSH-BruteForce"),
    ("Web Attacks", "web-attack", "Web Attack-Brute Force, Web Attack-XSS, Web Attack-SQL Injection"),
    ("Web Attacks", "web-attack", "Web Attacks, Web Attack-SQL, Brute Force-Web, Brute Force-XSS"),
    ("Web Attacks", "web-attack", "SQL Injection"),
    ("Bots", "botnet", "Bot, Bots, Botnet Ares"),
    ("Infiltration", "infiltration", "Infilteration, Infiltration-Dropbox Download"),
    ("Infiltration", "infiltration", "Infiltration-Communication Victim Attacker"),
    ("Heartbleed", "infiltration", "Heartbleed"),
)
_PLACEHOLDERS = ("", "cic", "nolabel", "needmanuallabel")
"""The labels that flow meters write for an unlabelled flow."""


class LabelInfo(NamedTuple):
    """A label's class name under each value of `data.classes`."""

    label: str
    group: str
    family: str


def repair_label(label: str) -> str:
    """Repair the dash in web-attack labels, which each copy of CIC-IDS2017 mis-encodes differently."""
    return re.sub(r"(?i)^(web attack)\s*[^a-z]+?\s*(?=[a-z])", r"\1 - ", " ".join(label.split()))


def normalize_label(label: str) -> str:
    label = unicodedata.normalize("NFKC", re.sub(r"(?i)^(web attack)[^a-z]+", r"\1", label))
    letters = re.sub(r"[\W_]", "", label.casefold())
    return re.sub(r"^(d?dos)attacks?", r"\1", letters).removeprefix("drdos")


_KNOWN_LABELS = {normalize_label(family): (family, family) for family in get_args(ModelFamily)} | {
    normalize_label(label): (group, family)
    for group, family, labels in _TAXONOMY
    for label in labels.split(", ")
}
_KNOWN_LABELS |= {normalize_label(family): (group, family) for group, family, _ in reversed(_TAXONOMY)}


def is_placeholder(label: str) -> bool:
    return normalize_label(label) in _PLACEHOLDERS


def resolve_label(label: str, file_name: str, custom_labels: Mapping[str, str]) -> LabelInfo:
    """`custom_labels` maps a user's labels to families."""
    families = {normalize_label(name): family for name, family in custom_labels.items()}
    if family := families.get(normalize_label(label)):
        return LabelInfo(
            repair_label(label), _BENIGN_GROUP if family == BENIGN else repair_label(label), family
        )
    if normalize_label(label) in _KNOWN_LABELS:
        return LabelInfo(repair_label(label), *_KNOWN_LABELS[normalize_label(label)])
    # The corrected data sets label attack flows without payload "Attempted", and treat them as benign.
    if normalize_label(label).endswith("attempted"):
        return LabelInfo(BENIGN, _BENIGN_GROUP, BENIGN)
    if not label:
        raise FlowwardenError(f"{file_name} has rows with an empty label; label or remove them")
    raise FlowwardenError(
        f"{file_name} has the unknown label {label[:80]!r}; give its family (or benign) under data.labels "
        "in a settings file, and pass that with --config"
    )


class ClassEncoder:
    """Assigns class indices. Labels that differ only in spelling share a class, named by the first."""

    def __init__(self, settings: DataSettings, known_names: tuple[str, ...] = ()) -> None:
        self._settings = settings
        self.names = list(known_names) or [""]
        self.families = [BENIGN] * len(self.names)

    def get_or_add_index(self, label: str, file_name: str) -> int:
        info = resolve_label(label, file_name, self._settings.labels)
        name = {"labels": info.label, "groups": info.group, "families": info.family}[self._settings.classes]
        if info.family == BENIGN:
            self.names[0] = self.names[0] or name
            return 0
        keys = list(map(normalize_label, self.names))
        if normalize_label(name) in keys:
            return keys.index(normalize_label(name))
        self.names.append(name)
        self.families.append(_KNOWN_LABELS[normalize_label(name)][1] if self._is_group(info) else info.family)
        return len(keys)

    def _is_group(self, info: LabelInfo) -> bool:
        """A group can span two families; it then gets the family that its own name resolves to."""
        return self._settings.classes == "groups" and info.group != info.label
