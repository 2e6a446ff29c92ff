"""One allowlist entry, in the form in which events are compared with it."""

from typing import get_args

import cython
from cython.cimports.flowwarden.schema.records import BytePointer
from cython.cimports.flowwarden.site.allowlist_rule import Subject
from cython.cimports.flowwarden.site.network_set import NetworkSet
from cython.cimports.libc.string import memcmp

from flowwarden.common.addresses import format_mac, parse_mac
from flowwarden.schema.families import Family
from flowwarden.settings.schema import (
    AllowlistEntry,
    parse_allowlist_networks,
    parse_domain,
    parse_port_range,
)
from flowwarden.site.inventory.inventory import Inventory

FAMILY_BITS = {family: 1 << index for index, family in enumerate(get_args(Family))}
DOT = cython.declare(cython.int, 46)


@cython.final
@cython.cclass
class Rule:
    """An attribute is None if the entry lacks its key."""

    def __init__(self, entry: AllowlistEntry, first_signature_id: int) -> None:
        self.entry = entry
        self.hosts, self.sources, self.destinations = [
            NetworkSet(parse_allowlist_networks(texts)) if texts else None
            for texts in (entry.hosts, entry.sources, entry.destinations)
        ]
        self.port_bits = _build_port_bits(entry.ports) if entry.ports else None
        self.domains = [parse_domain(text).encode() for text in entry.domains] or None
        self.macs = set(map(parse_mac, entry.macs))
        self.families = sum({FAMILY_BITS[family] for family in entry.families or FAMILY_BITS})
        self.signature_offsets = {
            each - first_signature_id if each >= first_signature_id else each for each in entry.signatures
        }
        self.device_slots, self.source_device_slots, self.mac_slots = [
            set[int]() if texts else None for texts in (entry.devices, entry.source_devices, entry.macs)
        ]

    def resolve_devices(self, inventory: Inventory) -> None:
        entry = self.entry
        if entry.devices:
            self.device_slots = inventory.find_slots(entry.devices, ())
        if entry.source_devices:
            self.source_device_slots = inventory.find_slots(entry.source_devices, ())
        if entry.macs:
            self.mac_slots = inventory.find_slots((), map(format_mac, self.macs))

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def matches_subject(self, subject: cython.pointer[cython.const[Subject]]) -> cython.bint:
        source, destination = cython.address(subject.key.source), cython.address(subject.key.destination)
        hosts, port_bits = self.hosts, self.port_bits
        port: cython.int = subject.key.destination_port
        return bool(
            (hosts is None or hosts.contains_address(source) or hosts.contains_address(destination))
            and (self.sources is None or self.sources.contains_address(source))
            and (self.destinations is None or self.destinations.contains_address(destination))
            and (port_bits is None or port_bits[port >> 3] >> (port & 7) & 1)
            and (self.domains is None or self.matches_domain(subject.domain, subject.domain_length))
            and (self.device_slots is None or has_either_end(self.device_slots, subject))
            and (self.source_device_slots is None or subject.source_slot in self.source_device_slots)
            and (
                self.mac_slots is None
                or has_either_end(self.mac_slots, subject)
                or (subject.source_mac and subject.source_mac in self.macs)
            )
        )

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def matches_domain(self, name: BytePointer, length: cython.int) -> cython.bint:
        domain: bytes
        for domain in self.domains or ():
            offset: cython.int = length - len(domain)
            is_label_start: cython.bint = offset == 0 or (offset > 0 and name[offset - 1] == DOT)
            if is_label_start and not memcmp(name + offset, cython.cast(cython.p_char, domain), len(domain)):
                return True
        return False


@cython.cfunc
@cython.exceptval(-1, check=False)
def has_either_end(slots: set[int], subject: cython.pointer[cython.const[Subject]]) -> cython.bint:
    return subject.source_slot in slots or subject.destination_slot in slots


def _build_port_bits(ports: list[int | str]) -> bytes:
    bits: object = 0  # a Python integer, of 65,536 bits
    for first, last in set(map(parse_port_range, ports)):
        bits |= (2 << last) - (1 << first)  # type: ignore[operator]
    return int.to_bytes(bits, 8192, "little")  # type: ignore[arg-type]
