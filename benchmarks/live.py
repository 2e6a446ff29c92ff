"""Capture tcpreplay at its maximum rate over a veth pair, with Flowwarden and then with Suricata.

    sudo python benchmarks/live.py [CAPTURE] [--seconds 60] [--profile mirror-port]

Suricata has no rules, one worker and a flow log, and is skipped unless `suricata` is on PATH. CPU time
is that of the capturing process, after start-up. The copy into the ring buffer counts for the sender.
"""

import argparse
import json
import re
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import live_harness as harness
import yaml

from flowwarden.install.profiles import list_profiles


class Measurement(NamedTuple):
    seconds: float
    sent_count: int
    cpu_seconds: float
    peak_megabytes: float
    received_count: int = 0
    details: str = ""

    @property
    def microseconds_per_packet(self):
        return self.cpu_seconds / self.received_count * 1e6


def measure_under_load(network, process, capture, seconds):
    sent_count, cpu_seconds = harness.get_sent_packet_count(network), harness.get_cpu_seconds(process)
    replay_process = network.peer_host.run_command(
        *harness.build_replay_command(capture, seconds, "--topspeed", "--preload-pcap"), timeout=seconds + 300
    )
    # tcpreplay completes its last loop, so it can exceed the requested duration.
    seconds = float(re.search(r"sent in ([\d.]+) seconds", replay_process.stdout)[1])
    time.sleep(2)  # for the ring buffer to drain
    sent_count, cpu_seconds = (
        harness.get_sent_packet_count(network) - sent_count,
        harness.get_cpu_seconds(process) - cpu_seconds,
    )
    return Measurement(seconds, sent_count, cpu_seconds, harness.get_memory_megabytes(process, "VmHWM"))


def measure_flowwarden(network, capture, seconds, profile):
    daemon = harness.start_daemon(network, profile)
    result = measure_under_load(network, daemon.process, capture, seconds)
    stats = daemon.stop()
    loss_counts = {
        name: stats["flowwarden"][name] for name in ("flows_shed", "explanations_shed", "flows_evicted")
    }
    details = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in loss_counts.items())
    return result._replace(received_count=stats["decoder"]["pkts"], details=details)


def measure_suricata(network, capture, seconds):
    settings = {
        "af-packet": [
            {
                "interface": "eth0",
                "threads": 1,
                "cluster-id": 1,
                "tpacket-v3": True,
                "ring-size": 80_000,
                "block-size": 2**18,
            }
        ],
        "stats": {"enabled": True},
        "outputs": [
            {"eve-log": {"enabled": True, "filename": "flows.json", "types": ["flow"]}},
            {"eve-log": {"enabled": True, "filename": "stats.json", "types": ["stats"]}},
        ],
    }
    config_path, log_path = network.directory / "suricata.yaml", network.directory / "suricata.log"
    config_path.write_text("%YAML 1.1\n---\n" + yaml.safe_dump(settings, sort_keys=False))
    command = [
        "suricata",
        "-c",
        config_path,
        "-l",
        network.directory,
        "--af-packet=eth0",
        "--runmode=workers",
    ]
    with ExitStack() as stack:
        log = stack.enter_context(log_path.open("w"))
        command = [*network.sensor_host.command_prefix, *command, "-S", "/dev/null", "-k", "none"]
        process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        stack.callback(process.terminate)
        harness.wait_until(lambda: "Engine started" in log_path.read_text() or process.poll() is not None)
        if process.poll() is not None:
            raise SystemExit(log_path.read_text())
        result = measure_under_load(network, process, capture, seconds)
    stats = json.loads((network.directory / "stats.json").read_text().splitlines()[-1])["stats"]
    return result._replace(received_count=stats["decoder"]["pkts"])


def print_measurement(name, result):
    print(
        f"{name:11} {result.seconds:7.1f} {result.sent_count / result.seconds:10,.0f} "
        f"{result.sent_count - result.received_count:11,} {result.cpu_seconds:7.1f} "
        f"{result.microseconds_per_packet:12.3f} {result.peak_megabytes:8.0f} ",
        result.details,
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("capture", type=Path, nargs="?", help=harness.CAPTURE_HELP)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--profile", choices=list_profiles(), default="mirror-port")
    args = parser.parse_args()
    with harness.create_linked_hosts() as network:
        capture = harness.prepare_capture(args.capture, network.directory)
        print(f"{'':11} seconds  packets/s     dropped   CPU s    µs/packet  peak MB")
        flowwarden = measure_flowwarden(network, capture, args.seconds, args.profile)
        print_measurement("Flowwarden", flowwarden)
        if not shutil.which("suricata"):
            print("Suricata is not on PATH.")
            return
        suricata = measure_suricata(network, capture, args.seconds)
        print_measurement("Suricata", suricata)
        total_ratio = flowwarden.cpu_seconds / suricata.cpu_seconds
        packet_ratio = flowwarden.microseconds_per_packet / suricata.microseconds_per_packet
        print(f"CPU ratio: {total_ratio:.2f} in total, {packet_ratio:.2f} per received packet")


if __name__ == "__main__":
    main()
