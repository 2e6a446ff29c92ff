"""Print the CPU time and peak memory of each case, compared with other tools (peers). `make bench` runs it.

Each result is the median of `--runs` runs on a cached file. This process stays small, because a
child's peak memory starts from its parent's.
"""

import argparse
import json
import os
import resource
import shlex
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from statistics import median_high
from tempfile import TemporaryDirectory
from typing import NamedTuple

BENCHMARKS_DIRECTORY = Path(__file__).parent
FLOWWARDEN = Path(sys.executable).with_name("flowwarden")
MAX_CPU_SECONDS = 60
FORGED_KINDS = ("arp", "dhcp", "dns", "scanners")
NFSTREAM_SCRIPT = """import sys, nfstream
options = dict(statistical_analysis=True, n_dissections=0, n_meters=1)
nfstream.NFStreamer(source=sys.argv[1], **options).to_csv(sys.argv[2])"""
SURICATA_CONFIG = """%YAML 1.1
---
outputs: [{eve-log: {enabled: yes, filename: flows.json, types: [flow]}}]
"""


class Measurement(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float
    wall_seconds: float
    is_complete: bool


class BenchmarkRunner:
    def __init__(self, args, directory):
        self.args, self.directory, self.output_path = args, directory, directory / "output"
        root = args.peers.resolve() / "root"
        libraries = [*root.glob("usr/lib/*-gnu"), *root.glob("lib/*-gnu")]
        self.peer_environment = os.environ | {
            "PATH": f"{root}/usr/sbin:{root}/usr/bin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        }
        self.get_input = cache(self._generate_input)
        (directory / "suricata.yaml").write_text(SURICATA_CONFIG)

    def _generate_input(self, kind, packet_count, conversion=None):
        path = self.directory / f"{kind}-{packet_count}-{conversion}"
        if conversion:
            command = [
                BENCHMARKS_DIRECTORY / "convert_capture.py",
                conversion,
                self.get_input(kind, packet_count),
                path,
            ]
        elif kind in FORGED_KINDS:
            generator = BENCHMARKS_DIRECTORY / "forged_loads.py"
            command = [generator, kind, str(packet_count), path, "--seed", self.args.seed]
        else:
            command = [self.args.make_load, kind, str(packet_count), path, "--seed", self.args.seed, "--pad"]
        subprocess.run([sys.executable, *command], check=True)
        os.sync()  # or the first tool would be timed while the kernel writes the file out
        return path

    def measure_command(
        self, command, run_count=None, environment=None, stdin_path=os.devnull, expected_statuses=(0,)
    ):
        def limit_cpu_time():
            resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))

        measurements = []
        for _ in range(run_count or self.args.runs):
            for path in (stdin_path, *command[1:]):
                if isinstance(path, Path) and path.is_file():
                    subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)
            with self.output_path.open("wb") as output, Path(stdin_path).open("rb") as stdin:
                start = time.perf_counter()
                child = subprocess.Popen(
                    command,
                    stdin=stdin,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    preexec_fn=limit_cpu_time,
                )
                _, status, usage = os.wait4(child.pid, 0)
                wall_seconds, child.returncode = (
                    time.perf_counter() - start,
                    os.waitstatus_to_exitcode(status),
                )
            cpu_seconds = usage.ru_utime + usage.ru_stime
            if child.returncode not in expected_statuses and cpu_seconds < MAX_CPU_SECONDS - 1:
                sys.exit(f"{command} failed:\n{self.output_path.read_text(errors='replace')[-2000:]}")
            is_complete = child.returncode in expected_statuses
            measurements.append(
                Measurement(cpu_seconds, usage.ru_maxrss * 1024 / 1e6, wall_seconds, is_complete)
            )
        return median_high(measurements)

    def measure_flowwarden(self, title, *arguments, baseline=None, **options):
        measurement = self.measure_command([FLOWWARDEN, *arguments], **options)
        details = f"{measurement.cpu_seconds / baseline.cpu_seconds:.2f} of the baseline" if baseline else ""
        print_measurement(title, measurement, details)
        return measurement

    def run_peer(self, name, capture):
        output_path, python = self.directory / "peer-output", [sys.executable, "-S"]
        commands = {
            "softflowd": ["softflowd", "-d", "-6", "-m", "200000", "-r", capture],
            "argus": [*shlex.split("argus -X -P 0 -S 120 -J -Z -A -r"), capture, "-w", output_path],
            "Suricata": [
                *shlex.split("suricata --runmode single -S /dev/null -k none -r"),
                *(capture, "-c", self.directory / "suricata.yaml", "-l", self.directory),
            ],
            "nfstream": [*python, "-c", NFSTREAM_SCRIPT, capture, output_path],
            "cicflowmeter": [*python, "-m", "cicflowmeter.sniffer", "-f", capture, "-c", output_path],
        }
        environment = self.peer_environment | {"PYTHONPATH": str(self.args.peers / "python")}
        measurement = self.measure_command(commands[name], 1, environment)
        for path in (output_path, self.directory / "flows.json"):
            path.unlink(missing_ok=True)
        return measurement

    def measure_peer(self, name, capture, flowwarden_measurement):
        print_comparison(name, self.run_peer(name, capture), flowwarden_measurement)

    def compare_with_softflowd(self, kind, packet_count):
        """The runs alternate, so that a change in the machine's load affects both programs."""
        capture = self.get_input(kind, packet_count)
        command = [FLOWWARDEN, "analyze", "--json", capture]
        pairs = [
            (self.run_peer("softflowd", capture), self.measure_command(command, 1))
            for _ in range(self.args.runs)
        ]
        peer_measurement, measurement = map(median_high, zip(*pairs, strict=True))
        print_measurement(f"analyze, {kind} of {packet_count:,}", measurement)
        self.print_summary()
        print_comparison("softflowd", peer_measurement, measurement)
        return measurement

    def print_summary(self):
        *alerts, stats = map(json.loads, self.output_path.read_text().splitlines())
        signatures = sorted({alert["alert"]["signature"] for alert in alerts})
        counters = stats["stats"]["flowwarden"]
        print(
            f"  evicted {counters['flows_evicted']:,}, shed {counters['flows_shed']:,}, alerts {signatures}"
        )


def print_measurement(title, measurement, details=""):
    cpu_text = f"{'' if measurement.is_complete else '>'}{measurement.cpu_seconds:.2f}"
    print(
        f"{title:44}{cpu_text:>8}{measurement.wall_seconds:8.2f}{measurement.peak_megabytes:9.0f}  {details}",
        flush=True,
    )


def print_comparison(name, peer_measurement, flowwarden_measurement):
    ratio = flowwarden_measurement.cpu_seconds / peer_measurement.cpu_seconds
    relation = "=" if peer_measurement.is_complete else "<"
    print_measurement(f"  {name}", peer_measurement, f"Flowwarden / {name} {relation} {ratio:.3f}")


def run_analyze_case(runner):
    for kind in ("mix", "site"):
        runner.compare_with_softflowd(kind, 5_000_000)
    baseline = runner.compare_with_softflowd("flood", 2_000_000)
    inputs = {"the flood, with two attacks in it": ("flood", 2_000_000, "attacks")}
    inputs |= {f"{kind}, 2,000,000 forged packets": (kind, 2_000_000) for kind in FORGED_KINDS}
    for title, arguments in inputs.items():
        runner.measure_flowwarden(title, "analyze", "--json", runner.get_input(*arguments), baseline=baseline)
        runner.print_summary()


def run_meters_case(runner):
    for kind, packet_count in (("mix", 5_000_000), ("flood", 2_000_000)):
        capture = runner.get_input(kind, packet_count)
        flowwarden_measurement = runner.measure_flowwarden(
            f"analyze, {kind} of {packet_count:,}", "analyze", "--json", capture
        )
        for peer in ("argus", "Suricata"):
            runner.measure_peer(peer, capture, flowwarden_measurement)


def run_flows_case(runner):
    csv_path = runner.directory / "flows.csv"
    for peer, size in (("nfstream", (1_000_000,)), ("cicflowmeter", (500_000, "truncated"))):
        capture = runner.get_input("mix", *size)
        flowwarden_measurement = runner.measure_flowwarden(
            f"flows, {capture.stat().st_size / 1e6:,.0f} MB of mix", "flows", capture, "-o", csv_path
        )
        runner.measure_peer(peer, capture, flowwarden_measurement)


def run_startup_case(runner):
    runner.measure_flowwarden("analyze, 13,000 packets (the demo)", "demo")
    runner.measure_flowwarden("--help", "--help")
    runner.measure_flowwarden(
        "status, with no sensor", "status", "--state-dir", runner.directory, expected_statuses=(3,)
    )
    for size in ("100", "1000"):
        log = runner.get_input("mix", 500_000, f"log-{size}")
        runner.measure_flowwarden(f"tail, {size} MB log", "tail", "--log", log)
        runner.measure_flowwarden(
            "  filtered, with no match", "tail", "--log", log, "--host", "192.0.2.1", run_count=1
        )
        log.unlink()
    subprocess.run([sys.executable, BENCHMARKS_DIRECTORY / "explanations.py"], check=True)


def run_scaling_case(runner):
    for kind, packet_count in (("mix", 500_000), ("flood", 200_000)):
        baseline = runner.measure_flowwarden(
            f"analyze, {kind} of {packet_count:,}", "analyze", "--json", runner.get_input(kind, packet_count)
        )
        runner.measure_flowwarden(
            "  ten times as many",
            "analyze",
            "--json",
            runner.get_input(kind, 10 * packet_count),
            baseline=baseline,
        )
    baseline = runner.measure_flowwarden(
        "the flood over IPv6", "analyze", "--json", runner.get_input("flood", 2_000_000, "ipv6")
    )
    runner.measure_flowwarden(
        "  colliding keys",
        "analyze",
        "--json",
        runner.get_input("flood", 2_000_000, "colliding"),
        baseline=baseline,
    )


def run_formats_case(runner):
    capture, csv_path = runner.get_input("mix", 1_000_000), runner.directory / "flows.csv"
    baseline = runner.measure_flowwarden("analyze, mix of 1,000,000", "analyze", "--json", capture)
    runner.measure_flowwarden(
        "  from standard input", "analyze", "--json", "-", stdin_path=capture, baseline=baseline
    )
    for conversion in ("pcapng", "gzip", "ipv6", "vxlan"):
        runner.measure_flowwarden(
            f"  as {conversion}",
            "analyze",
            "--json",
            runner.get_input("mix", 1_000_000, conversion),
            baseline=baseline,
        )
    files = sorted(runner.get_input("mix", 1_000_000, "files").iterdir())
    runner.measure_flowwarden(
        f"  as {len(files):,} files", "analyze", "--json", *map(str, files), baseline=baseline
    )
    runner.measure_flowwarden("  flows", "flows", capture, "-o", csv_path, baseline=baseline)
    runner.measure_flowwarden(
        "  flows --score", "flows", "--score", capture, "-o", csv_path, baseline=baseline
    )
    runner.measure_flowwarden(
        "calibrate, mix of 5,000,000",
        "calibrate",
        runner.get_input("mix", 5_000_000),
        "--state-dir",
        runner.directory,
    )


def run_live_case(runner):
    if os.geteuid():
        print("The live case needs root, to create network namespaces.")
    else:
        command = [sys.executable, BENCHMARKS_DIRECTORY / "live.py", runner.get_input("mix", 1_000_000)]
        subprocess.run(command, env=runner.peer_environment, check=True)


CASES = {
    "analyze": run_analyze_case,
    "meters": run_meters_case,
    "flows": run_flows_case,
    "start": run_startup_case,
    "growth": run_scaling_case,
    "paths": run_formats_case,
    "live": run_live_case,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--make-load", type=Path, required=True, help="the load generator")
    parser.add_argument("--peers", type=Path, required=True, help="the directory that fetch_peers created")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seed", default="7")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    if not args.make_load.is_file():
        sys.exit(f"--make-load {args.make_load} is not a file; see docs/performance.md")
    print(f"{'':44}   CPU s  wall s  peak MB")
    with TemporaryDirectory(prefix="flowwarden-bench-") as directory:
        runner = BenchmarkRunner(args, Path(directory))
        for name in args.cases:
            CASES[name](runner)


if __name__ == "__main__":
    main()
