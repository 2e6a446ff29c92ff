"""Run the daemon under replayed load, and check that its memory does not grow and no alert is lost.

    sudo python benchmarks/soak.py [CAPTURE] [--minutes 15] [--rate 5000]

A new host scans every five seconds. Each minute the daemon is reloaded and its log is rotated.
"""

import argparse
import subprocess
import time
from pathlib import Path

import live_harness as harness

SCANS_PER_MINUTE = 12
MAX_MEMORY_GROWTH = 0.02


def run_soak_test(network, daemon, minutes):
    """Return the scanners, and the memory at the end of each minute."""
    scanners, memory, start_time = set(), [], time.monotonic()
    for minute in range(1, minutes + 1):
        for _ in range(SCANS_PER_MINUTE):
            source, packets = harness.build_scan(len(scanners))
            network.peer_host.send_packets(packets)
            scanners.add(source)
            time.sleep(max(start_time + len(scanners) * 60 / SCANS_PER_MINUTE - time.monotonic(), 0))
        memory.append(harness.get_memory_megabytes(daemon.process))
        stats = daemon.get_report().counters
        print(
            f"{minute:3} min {memory[-1]:6.1f} MB {harness.get_cpu_seconds(daemon.process):6.1f} s CPU "
            f"{stats['decoder']['pkts']:11,} packets {stats['flow']['active']:8,} active flows",
            flush=True,
        )
        daemon.log_path.rename(daemon.log_path.with_name(f"{minute}.rotated"))
        daemon.reload()
    return scanners, memory


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("capture", type=Path, nargs="?", help=harness.CAPTURE_HELP)
    parser.add_argument("--minutes", type=int, default=15)
    parser.add_argument("--rate", type=int, default=5000, help="packets per second")
    args = parser.parse_args()
    with harness.create_linked_hosts() as network:
        rate_options = f"--pps={args.rate}", "--pps-multi=50", "--timer=nano"
        replay_command = harness.build_replay_command(
            harness.prepare_capture(args.capture, network.directory), 60 * args.minutes, *rate_options
        )
        daemon = harness.start_daemon(network, "raspberry-pi")
        with subprocess.Popen(
            [*network.peer_host.command_prefix, *replay_command], stdout=subprocess.DEVNULL
        ):
            scanners, memory = run_soak_test(network, daemon, args.minutes)
        stats, sent_count = daemon.stop(), harness.get_sent_packet_count(network)
        alerts = [
            alert
            for path in (*daemon.log_path.parent.glob("*.rotated"), daemon.log_path)
            for alert in harness.read_records(path)
        ]
    detected_scanners, alert_count = (
        scanners & {alert["src_ip"] for alert in alerts},
        stats["detect"]["alert"],
    )
    received_count, memory_growth = stats["decoder"]["pkts"], memory[-1] / memory[len(memory) // 2] - 1
    print(
        f"{received_count:,} of {sent_count:,} packets received\n"
        f"{len(detected_scanners)} of {len(scanners)} scans detected\n"
        f"{len(alerts)} of {alert_count} alerts in the logs\n"
        f"memory {memory_growth:+.1%} over the second half"
    )
    return (
        detected_scanners != scanners
        or len(alerts) != alert_count
        or received_count != sent_count
        or memory_growth > MAX_MEMORY_GROWTH
    )


if __name__ == "__main__":
    raise SystemExit(main())
