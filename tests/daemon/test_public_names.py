"""Users' tools read these names. A release may add names, but must not rename or remove one."""

import json

from namespaces import read_records

COUNTER_KEYS = {
    "decoder": "pkts bytes invalid ipv4 ipv6 tcp udp icmpv4 icmpv6",
    "flow": "total active spare",
    "detect": "alert alerts_suppressed",
    "capture": "kernel_packets kernel_drops kernel_ifdrops errors",
    "flowwarden": """
        bundle packets_metered packets_skipped packets_duplicate flows_evicted flows_scored flows_shed
        conversations_scored explanations_shed episodes_open alerts_waiting alerts_lost journal_errors
        clock_steps one_way_capture events_allowlisted counters_evicted incidents_evicted alerts_rotated_out
        conversations_evicted devices devices_learning devices_evicted devices_refused baselines_evicted
        domains_cached domains_evicted store_healthy store_bytes store_errors incidents_unsaved
    """,
}
SKIPPED_PACKET_KEYS = "not_ip truncated malformed unsupported_link"
STATS_RECORD_KEYS = "timestamp event_type host in_iface stats"
STATUS_KEYS = """
    state version pid interfaces packet_rate flow_rate calibration log blind warnings incidents stats sync
"""
GAUGE_METRICS = """
    uptime flow_active flow_spare episodes_open alerts_waiting one_way_capture blind info incidents
    store_healthy store_bytes devices devices_learning domains_cached
"""
COUNTER_METRICS = """
    decoder_pkts decoder_bytes decoder_invalid decoder_ipv4 decoder_ipv6 decoder_tcp decoder_udp
    decoder_icmpv4 decoder_icmpv6 flow detect_alert detect_alerts_suppressed packets_metered
    packets_skipped_not_ip packets_skipped_truncated packets_skipped_malformed
    packets_skipped_unsupported_link packets_duplicate flows_evicted flows_scored flows_shed
    conversations_scored explanations_shed alerts_lost journal_errors clock_steps capture_kernel_packets
    capture_kernel_drops capture_kernel_ifdrops capture_errors events_allowlisted counters_evicted
    incidents_evicted alerts_rotated_out conversations_evicted devices_evicted devices_refused
    baselines_evicted domains_evicted store_errors incidents_unsaved
"""


def assert_keys(mapping, expected_keys):
    assert mapping.keys() >= set(expected_keys.split())


def assert_counter_keys(counters):
    assert counters.keys() == {"uptime", *COUNTER_KEYS}
    for section, expected_keys in COUNTER_KEYS.items():
        assert_keys(counters[section], expected_keys)
    assert_keys(counters["flowwarden"]["packets_skipped"], SKIPPED_PACKET_KEYS)


def test_status_and_stats_records_keep_their_keys(network, flowwarden):
    daemon = network.start_daemon()
    command = "status", "--json", "--config", daemon.settings_path
    status = json.loads(flowwarden(*command).stdout)
    assert_keys(status, STATUS_KEYS)
    assert_counter_keys(status["stats"])
    assert status["state"] == "watching"

    assert_counter_keys(daemon.stop())
    assert_keys(read_records(daemon.stats_path)[-1], STATS_RECORD_KEYS)
    status = json.loads(flowwarden(*command).stdout)
    assert_keys(status, "state cause sync")
    assert status["state"] == "down"


def test_metrics_keep_their_names_and_types(network, tmp_path):
    metrics_path = tmp_path / "flowwarden.prom"
    daemon = network.start_daemon(health={"prometheus_file": str(metrics_path)})
    lines, report = metrics_path.read_text().splitlines(), daemon.get_report()
    assert set(lines) >= {
        *(f"# TYPE flowwarden_{name} gauge" for name in GAUGE_METRICS.split()),
        *(f"# TYPE flowwarden_{name}_total counter" for name in COUNTER_METRICS.split()),
    }
    bundle_version = report.counters["flowwarden"]["bundle"]
    assert lines[-1] == f'flowwarden_info{{version="{report.version}",bundle="{bundle_version}"}} 1'
