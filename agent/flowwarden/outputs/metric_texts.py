"""The help text of each Prometheus metric, by its name without `flowwarden_` and `_total`."""

GAUGE_TEXTS = {
    "uptime": "Seconds since the sensor started.",
    "blind": "1 while attacks would go unreported; `flowwarden status` names the cause.",
    "one_way_capture": "1 while only one direction of the connections is captured.",
    "flow_active": "Flows in the flow table.",
    "flow_spare": "Free entries in the flow table.",
    "episodes_open": "Open incidents.",
    "alerts_waiting": "Alerts buffered while the log is not writable.",
    "devices": "Devices in the inventory.",
    "devices_learning": "Devices whose baseline is still learning.",
    "domains_cached": "Addresses whose domain is known from DNS.",
    "store_healthy": "1 while the store is writable.",
    "store_bytes": "Size of the store's files.",
    "incidents": "Stored incidents that are neither acknowledged nor muted.",
    "info": "Always 1. The labels have the versions of the sensor and of its model bundle.",
}

COUNTER_TEXTS = {
    "capture_kernel_packets": "Packets that the kernel passed to the capture.",
    "capture_kernel_drops": "Packets that the kernel dropped because the capture buffer was full.",
    "capture_kernel_ifdrops": "Packets that the interfaces dropped.",
    "capture_errors": "Errors in reading an interface.",
    "decoder_pkts": "Packets decoded.",
    "decoder_bytes": "Bytes of the decoded packets.",
    "decoder_invalid": "Invalid packets.",
    **{
        f"decoder_{protocol.lower()}": f"{protocol} packets decoded."
        for protocol in ("ARP", "IPv4", "IPv6", "TCP", "UDP", "ICMPv4", "ICMPv6")
    },
    "packets_metered": "Packets added to a flow.",
    "packets_duplicate": "Copies of a packet that was already seen on another interface.",
    "packets_skipped_not_ip": "Packets added to no flow because they are not IP.",
    "packets_skipped_truncated": "Packets added to no flow because their headers were cut off.",
    "packets_skipped_malformed": "Packets added to no flow because their headers are malformed.",
    "packets_skipped_unsupported_link": "Packets added to no flow because their link type is not supported.",
    "messages_truncated": "Protocol messages that the snap length or fragmentation cut off.",
    "messages_malformed": "Invalid protocol messages.",
    "messages_dropped": "Packets whose protocol events were lost while they waited for a slower interface.",
    "baseline_records_scored": "Connection records that were compared with their device's baseline.",
    "flow": "Flows opened.",
    "flows_evicted": "Flows closed early because the table was full.",
    "flows_scored": "Flows that the flow model scored.",
    "flows_shed": "Flows that were not scored because the sensor was overloaded.",
    "conversations_scored": "Connection sequences that the conversation model scored.",
    "conversations_evicted": "Connection histories discarded because their table was full.",
    "explanations_shed": "Explanations skipped because the sensor was overloaded.",
    "counters_evicted": "Detector counters discarded because their table was full.",
    "events_allowlisted": "Events that the allowlist excluded before they were counted.",
    "detect_alert": "Alerts raised.",
    "detect_alerts_suppressed": "Findings that the allowlist or the calibration suppressed.",
    "alerts_lost": "Alerts discarded while the log was not writable.",
    "alerts_rotated_out": "Alerts that log rotation discarded.",
    "incidents_evicted": "Incidents closed early because too many were open.",
    "incidents_unsaved": "Incident updates discarded while the store was not writable.",
    "devices_refused": "New devices that were not added because the inventory was full.",
    "bindings_deferred": "Address changes whose review a rate limit put off.",
    "store_errors": "Failed attempts to use the store.",
    "journal_errors": "Alerts that the journal did not accept.",
    "clock_steps": "Steps of the system clock.",
}


def get_help_text(name: str) -> str | None:
    """Every bounded table counts its evictions in the same way, so it needs no text of its own."""
    text = GAUGE_TEXTS.get(name) or COUNTER_TEXTS.get(name)
    if not text and name.endswith("_evicted"):
        table = name.removesuffix("_evicted").replace("_", " ")
        return f"Entries discarded because the table of {table} was full."
    return text
