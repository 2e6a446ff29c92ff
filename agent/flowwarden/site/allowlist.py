"""Decide which traffic the detectors ignore, and which findings the calibration suppresses."""

from collections.abc import Collection, Iterable

import cython
import numpy as np
from cython.cimports.flowwarden.schema.records import (
    FlowKey,
    MutableByteView,
    StridedFlowKeyView,
)
from cython.cimports.flowwarden.site.allowlist_rule import Rule, Subject

from flowwarden.common.addresses import split_address
from flowwarden.schema.arrays import Records
from flowwarden.schema.findings import Finding
from flowwarden.settings.schema import AllowlistEntry, DetectionSettings
from flowwarden.site.allowlist_rule import FAMILY_BITS as FAMILY_BITS
from flowwarden.site.calibration import ClientService, get_client_service
from flowwarden.site.state import SiteState

ALL_FAMILIES = cython.declare(cython.uint, sum(FAMILY_BITS.values()))
_DEFAULT_FIRST_SIGNATURE_ID = DetectionSettings().first_signature_id


@cython.final
@cython.cclass
class Allowlist:
    """Without `site`, no traffic has a device or a domain."""

    def __init__(
        self,
        entries: Iterable[AllowlistEntry],
        known_services: Collection[ClientService],
        site: SiteState | None = None,
        first_signature_id: int = _DEFAULT_FIRST_SIGNATURE_ID,
    ) -> None:
        entries = list(entries)
        self.rules = [Rule(entry, first_signature_id) for entry in entries]
        # An event has no signature yet.
        self.event_rules = [rule for rule in self.rules if not rule.signature_offsets]
        self.known_services, self.name_revision = set(known_services), -1
        for entry in entries:
            if site and (entry.devices or entry.source_devices or entry.macs or entry.domains):
                self.inventory, self.devices = site.inventory, site.inventory.index
            if site and entry.domains:
                self.domains = site.domains

    def remove_allowed(self, records: Records) -> Records:
        """Return `records` without those whose key is allowed for every family."""
        if not (self.event_rules and len(records)):
            return records
        keys: StridedFlowKeyView = records["key"]
        mask = np.empty(len(records), np.uint8)
        is_kept: MutableByteView = mask
        for i in range(len(keys)):
            is_kept[i] = self.get_allowed_families(cython.address(keys[i])) != ALL_FAMILIES
        return records if mask.all() else records.compress(mask)

    def matches_finding(self, finding: Finding) -> bool:
        """A model's family is known only after scoring, so findings are checked as well as events."""
        endpoints, signature = finding.endpoints, finding.signature
        # Traffic to a known service is not unusual, but it can still be a named attack.
        if signature.family == "unknown" and get_client_service(endpoints) in self.known_services:
            return True
        key, subject = cython.declare(FlowKey), cython.declare(Subject)
        # One of many sources says nothing of the others, so it is replaced by ::.
        key.source.high, key.source.low = (
            (0, 0) if signature.is_multi_source else split_address(endpoints.source)
        )
        key.destination.high, key.destination.low = split_address(endpoints.destination)
        key.destination_port = endpoints.destination_port
        self.fill_subject(cython.address(subject), cython.address(key))
        domain: bytes = (finding.domain or "").encode()
        if domain:
            subject.domain, subject.domain_length = domain, len(domain)
        if finding.source_mac:  # both addresses may be its victims'
            device = self.inventory and self.inventory.find_device_by_mac(finding.source_mac)
            subject.source_slot = self.inventory.find_slot_by_id(device.id) if device else -1
            subject.source_mac, subject.destination_slot = finding.source_mac, -1
        rule: Rule
        for rule in self.rules:
            offsets = rule.signature_offsets
            is_applicable = signature.id_offset in offsets if offsets else not signature.is_multi_source
            has_family = rule.families & FAMILY_BITS[signature.family]
            if is_applicable and has_family and rule.matches_subject(cython.address(subject)):
                return True
        return False

    @cython.cfunc
    @cython.exceptval(0, check=True)
    def get_allowed_families(self, key: cython.pointer[cython.const[FlowKey]]) -> cython.uint:
        if not self.event_rules:
            return 0
        subject = cython.declare(Subject)
        self.fill_subject(cython.address(subject), key)
        families: cython.uint = 0
        rule: Rule
        for rule in self.event_rules:
            if rule.matches_subject(cython.address(subject)):
                families |= rule.families
        return families

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def fill_subject(
        self, subject: cython.pointer[Subject], key: cython.pointer[cython.const[FlowKey]]
    ) -> cython.int:
        source, destination = cython.address(key.source), cython.address(key.destination)
        subject.key, subject.source_mac, subject.domain_length = key[0], 0, 0
        subject.source_slot = subject.destination_slot = -1
        if self.devices is None:
            return 0
        if self.name_revision != self.devices.name_revision:
            self.name_revision = self.devices.name_revision
            for rule in self.rules:
                rule.resolve_devices(self.inventory)
        subject.source_slot = self.devices.find_slot(source)
        subject.destination_slot = self.devices.find_slot(destination)
        if self.domains is not None:
            slot = self.domains.find_slot(destination, source)
            if not slot and subject.source_slot < 0:
                slot = self.domains.find_slot(source, destination)
            # Anybody can send a response that nobody asked for, and so give itself an allowed name.
            name = cython.address(self.domains.names[slot])
            subject.domain, subject.domain_length = name.text, name.length if name.is_solicited else 0
        return 0
