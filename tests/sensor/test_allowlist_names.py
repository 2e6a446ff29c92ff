"""Allowlist entries for devices, MACs, domains, signatures and port ranges."""

from ipaddress import ip_address

import msgspec
import pytest

from flowwarden.common.addresses import parse_mac
from flowwarden.common.errors import FlowwardenError
from flowwarden.detectors.port_scan import PORT_SCAN
from flowwarden.schema.findings import Endpoints, Finding
from flowwarden.settings.schema import AllowlistEntry, DetectionSettings, Settings
from flowwarden.settings.yaml_reader import parse_yaml
from flowwarden.site.allowlist import Allowlist
from flowwarden.site.home_networks import build_home_networks
from flowwarden.site.state import SiteState
from packets import build_rejected
from protocol_packets import build_dns_lookup, build_dns_response, set_macs
from sensor.inventory_attacks import GATEWAY, ROUTER_MAC, build_client, build_router
from sensor_runner import analyze_packets
from site_runner import split_batches

SCANNER_MAC, OTHER_MAC = "00:1b:63:00:00:01", "00:1b:63:00:00:02"
SCANNER, OTHER, SERVER = "192.168.90.10", "192.168.90.11", "203.0.113.20"


def build_scan():
    """A device takes a second lease, looks a server up, and scans its ports 8000 to 8199."""
    packets = build_router(0) + build_client(SCANNER_MAC, "192.168.90.9", 1, host_name="Auditor")
    packets += build_client(SCANNER_MAC, SCANNER, 600, host_name="Auditor")
    query, response = build_dns_lookup(602, SCANNER, GATEWAY, "lab.example.com", [SERVER], mac=ROUTER_MAC)
    packets += [(query[0], set_macs(query[1], SCANNER_MAC)), response]
    for index in range(200):
        (time, probe), (_, reply) = build_rejected(
            603 + index / 100, (SCANNER, 40000), (SERVER, 8000 + index)
        )
        packets += [(time, set_macs(probe, SCANNER_MAC)), (time + 0.001, set_macs(reply, ROUTER_MAC))]
    return packets


@pytest.mark.parametrize(
    ("entry", "is_allowed"),
    [
        ({"devices": ["auditor"]}, True),
        ({"devices": ["printer"]}, False),
        ({"source_devices": ["Auditor"], "families": ["scan"]}, True),
        ({"macs": ["00-1B-63-00-00-01"]}, True),
        ({"macs": [ROUTER_MAC]}, False),
        ({"domains": ["Example.com."]}, True),
        ({"domains": ["lab.example.com"]}, True),
        ({"domains": ["ample.com", "x.lab.example.com"]}, False),
        ({"ports": [22, "8000-8199"]}, True),
        ({"ports": ["8100-9000"]}, False),
    ],
    ids=str,
)
def test_entries_apply_before_events_are_counted(entry, is_allowed):
    result = analyze_packets(build_scan(), detection={"allowlist": [entry]})
    assert result.signatures == (set() if is_allowed else {"Port scan"})
    assert result.stats["detect"]["alerts_suppressed"] == 0


@pytest.mark.parametrize(
    ("first_id", "signature_id", "is_allowed"),
    [(1_900_000, 1_900_001, True), (1_900_000, 1, True), (1_900_000, 1_900_002, False), (5000, 5001, True)],
)
def test_a_signature_id_suppresses_its_findings(first_id, signature_id, is_allowed):
    detection = {"first_signature_id": first_id, "allowlist": [{"signatures": [signature_id]}]}
    assert analyze_packets(build_scan(), detection=detection).signatures == (
        set() if is_allowed else {"Port scan"}
    )


@pytest.fixture
def site():
    """Two devices that are both called "auditor". Nobody asked for the name of SERVER."""
    packets = build_client(SCANNER_MAC, SCANNER, 0, host_name="auditor")
    packets += build_client(OTHER_MAC, OTHER, 9, host_name="auditor")
    packets += [(20, build_dns_response(SCANNER, "198.51.100.53", "lab.example.com", [SERVER]))]
    site = SiteState()
    site.configure(build_home_networks(DetectionSettings(), ()))
    for batch in split_batches(packets):
        site.process_batch(batch)
    return site


def build_finding(source=SCANNER, destination=SERVER, signature=PORT_SCAN, **fields):
    endpoints = Endpoints(ip_address(source), ip_address(destination), 40000, 443, 6)
    totals = dict.fromkeys(
        ["first_seen_us", "last_seen_us", "event_count", "packet_count", "payload_bytes"], 1
    )
    return Finding(signature=signature, endpoints=endpoints, **totals, **fields)


def is_allowed(site, finding, **entry):
    return Allowlist([AllowlistEntry(**entry)], [], site).matches_finding(finding)


def test_a_host_name_refers_to_the_first_device_that_sent_it(site):
    assert is_allowed(site, build_finding(), devices=["auditor"])
    assert not is_allowed(site, build_finding(OTHER), devices=["auditor"])


def test_ids_and_the_owners_names_apply_without_a_reload(site):
    scanner_id, other_id = (site.inventory.find_device(ip_address(each)).id for each in (SCANNER, OTHER))
    by_name, by_id = (Allowlist([AllowlistEntry(devices=[each])], [], site) for each in ("Lab PC", other_id))
    assert not (by_name.matches_finding(build_finding()) or by_id.matches_finding(build_finding()))
    site.inventory.rename_device(scanner_id, "lab pc")
    site.inventory.merge_devices(scanner_id, other_id)
    assert by_name.matches_finding(build_finding()) and by_id.matches_finding(build_finding())


def test_source_devices_does_not_match_the_victim(site):
    assert is_allowed(site, build_finding(OTHER, SCANNER), devices=["auditor"])
    assert not is_allowed(site, build_finding(OTHER, SCANNER), source_devices=["auditor"])


def test_a_link_layer_finding_matches_only_its_attacker(site):
    for attacker_mac in (OTHER_MAC, "0a:00:00:00:00:99"):
        finding = build_finding(SCANNER, SCANNER, source_mac=parse_mac(attacker_mac))
        assert is_allowed(site, finding, macs=[attacker_mac])
        assert not is_allowed(site, finding, macs=[SCANNER_MAC])
        assert not is_allowed(site, finding, devices=["auditor"])


def test_a_findings_domain_matches_but_an_unsolicited_answer_does_not(site):
    assert is_allowed(site, build_finding(domain="t.example.com"), domains=["example.com"])
    assert not is_allowed(site, build_finding(), domains=["example.com"])


def test_one_of_many_sources_does_not_suppress_their_finding(site):
    finding = build_finding(signature=msgspec.structs.replace(PORT_SCAN, is_multi_source=True))
    assert is_allowed(site, finding, signatures=[1], destinations=[SERVER])
    assert not is_allowed(site, finding, signatures=[1], sources=[SCANNER])


def parse_entry(text):
    return parse_yaml(
        f"detection:\n  allowlist:\n    - {text}".encode(), Settings, "file"
    ).detection.allowlist[0]


def test_yaml_reads_no_mac_or_id_as_a_number():
    entry = parse_entry(
        "{macs: [10:20:30:40:50:59, 001122334455], devices: [12345e67, 00112233], ports: [80, 8000-8100]}"
    )
    assert entry.macs == ["10:20:30:40:50:59", "001122334455"]
    assert (entry.devices, entry.ports) == (["12345e67", "00112233"], [80, "8000-8100"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("macs: 00:11:22:33:44", "macs: .* is not a MAC address"),
        ("ports: 9000-8000", "ports: .* ascending range"),
        ("ports: 8000:8100", "ports: .* ascending range"),
        ("ports: 1-65536", "ports: .* up to 65535"),
        ("ports: 65536", "ports cannot be"),
        ("ports: [[80]]", "ports takes one value"),
        ("domains: '*.example.com'", "write 'example.com'"),
        ("domains: https://example.com/", "domains: .* is not a domain name"),
        ("domains: 192.168.1.1", "domains: .* is not a domain name"),
        ("signatures: 2100001", "signatures: 2100001 is not from 1900000 to 1900999"),
        ("devices: ['']", "devices cannot be"),
        ("devices:", "devices cannot be empty"),
    ],
)
def test_an_invalid_value_names_its_key(text, message):
    with pytest.raises(FlowwardenError, match=f"file, line .*{message}"):
        parse_entry(text)
