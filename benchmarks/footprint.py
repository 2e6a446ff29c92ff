"""Measure the daemon's start-up time, CPU and memory with each profile, and its alert latency.

    sudo python benchmarks/footprint.py [--idle-seconds 20]

Full memory is the peak after more flows than the flow table holds, and a reload.
"""

import argparse
import time

import live_harness as harness

from flowwarden.install.profiles import list_profiles

FLOWS_PER_BATCH = 1000


def fill_tables(network, daemon):
    flow_count = daemon.get_report().counters["flow"]["spare"] * 5 // 4
    for start in range(0, flow_count, FLOWS_PER_BATCH):
        endpoint_pairs = [
            ((harness.get_loopback_address(index // 8), 2000 + index % 8), ("127.0.0.2", 53))
            for index in range(start, start + FLOWS_PER_BATCH)
        ]
        network.peer_host.send_packets(
            [(0, harness.build_udp(*pair[::step], 40)) for pair in endpoint_pairs for step in (1, -1)]
        )
    source, packets = harness.build_scan(0)
    network.peer_host.send_packets(packets)
    daemon.wait_for_alert(source)
    daemon.reload()


def measure_profile(network, profile, idle_seconds):
    start_time = time.monotonic()
    daemon = harness.start_daemon(network, profile)
    startup_seconds, start_cpu = time.monotonic() - start_time, harness.get_cpu_seconds(daemon.process)
    time.sleep(idle_seconds)
    cpu_utilization = (harness.get_cpu_seconds(daemon.process) - start_cpu) / idle_seconds
    idle_megabytes = harness.get_memory_megabytes(daemon.process)
    fill_tables(network, daemon)
    peak_megabytes = harness.get_memory_megabytes(daemon.process, "VmHWM")
    print(
        f"{profile:13} {startup_seconds:7.2f} {cpu_utilization:9.2%} {idle_megabytes:8.0f} "
        f"{peak_megabytes:8.0f}"
    )


def measure_alert_latency(network):
    daemon = harness.start_daemon(network, "raspberry-pi")
    flood = [
        (0, harness.build_tcp((harness.get_loopback_address(index), 50000), ("127.0.0.2", 80), harness.SYN))
        for index in range(5000)
    ]
    attacks = {
        "scan": lambda: network.peer_host.run_command("nmap", "-n", "-Pn", harness.SENSOR_ADDRESS),
        "flood": lambda: network.peer_host.send_packets(flood),
    }
    for family, run_attack in attacks.items():
        start_time = time.monotonic()
        run_attack()
        harness.wait_until(lambda family=family: f'"family":["{family}"]' in daemon.log_path.read_text())
        print(f"From the start of a {family} to its alert: {time.monotonic() - start_time:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--idle-seconds", type=float, default=20)
    args = parser.parse_args()
    print(f"{'':13} ready s  idle CPU  idle MB  full MB")
    for profile in list_profiles():
        with harness.create_linked_hosts() as network:
            measure_profile(network, profile, args.idle_seconds)
    with harness.create_linked_hosts() as network:
        measure_alert_latency(network)


if __name__ == "__main__":
    main()
