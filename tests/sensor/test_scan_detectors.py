"""Port scans, host sweeps and the summary of background scanning."""

import pytest

from packets import ACK, FIN, PSH, SYN, URG, build_ping, build_tcp, build_udp
from sensor.attacks import for_each_ip_version, get_seconds_to_alert
from sensor_runner import analyze_packets
from traffic import build_background_scan, build_port_scan, build_sweep

pytestmark = for_each_ip_version


@pytest.mark.parametrize("answered", [True, False])
@pytest.mark.parametrize(
    "flags", [SYN, ACK, FIN, 0, FIN | PSH | URG, None], ids=["syn", "ack", "fin", "null", "xmas", "udp"]
)
def test_a_port_scan_is_one_incident_within_seconds(hosts, flags, answered):
    result = analyze_packets(build_port_scan(hosts, flags, gap=0.05, answered=answered))
    assert result.incidents == [("scan", hosts.attacker, hosts.victim)]
    assert get_seconds_to_alert(result) < 5
    assert result.alerts[-1]["alert"]["context"]["counts"]["events"] == 200


def test_a_scan_of_every_port_raises_two_alerts_and_no_flood(hosts):
    result = analyze_packets(build_port_scan(hosts, ports=range(1, 65536), gap=1e-5))
    assert result.signatures == {"Port scan"} and len(result.alerts) == 2
    assert [alert["alert"]["severity"] for alert in result.alerts] == [3, 2]


def test_a_scan_that_retransmits_each_rejected_syn_is_not_a_flood(hosts):
    scan = build_port_scan(hosts, ports=range(1, 3001), gap=0.002)
    result = analyze_packets([(time + retry * 0.5, frame) for retry in range(3) for time, frame in scan])
    assert result.signatures == {"Port scan"}


@pytest.mark.parametrize(
    "build_probe",
    [
        build_ping,
        lambda source, destination: build_tcp((source, 50000), (destination, 445), SYN),
        lambda source, destination: build_udp((source, 50000), (destination, 161), 40),
    ],
    ids=["ping", "tcp", "udp"],
)
def test_a_sweep_reports_its_latest_destination(hosts, build_probe):
    assert analyze_packets(build_sweep(hosts, build_probe)).incidents == [
        ("scan", hosts.attacker, hosts.get_neighbor(99))
    ]


def test_a_worm_probing_random_addresses_is_a_scan(hosts):
    result = analyze_packets(
        [
            (n * 0.1, build_tcp((hosts.attacker, 50000), (hosts.get_external_address(n), 23), SYN))
            for n in range(500)
        ]
    )
    assert result.signatures == {"Sweep across networks"}
    assert result.alerts[0]["alert"]["context"]["direction"] == "outbound"


def test_background_scanning_is_summarized_but_a_port_scan_alerts(hosts):
    public = hosts._replace(attacker=hosts.get_external_address(900), victim=hosts.get_external_address(901))
    settings = {"home_networks": [public.victim], "digest_hours": 1}
    scan = [(time + 5000, frame) for time, frame in build_port_scan(public)]
    result = analyze_packets(build_background_scan(hosts, public.victim) + scan, detection=settings)
    summaries = [alert for alert in result.alerts if alert["alert"]["severity"] == 4]
    assert len(summaries) == 3 and all(
        alert["alert"]["context"]["counts"]["events"] > 500 for alert in summaries
    )
    other_alerts = {
        (a["src_ip"], a["alert"]["context"]["direction"]) for a in result.alerts if a not in summaries
    }
    assert other_alerts == {(public.attacker, "inbound")}
